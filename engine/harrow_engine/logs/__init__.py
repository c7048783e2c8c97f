"""Task logs: one file for each task, to which every attempt appends, in Tractor's layout.

Logs never hold up a commit, and never take the store's room. `volume` says how much they may take, `attempt_log` cuts
what does not fit, `backlog` outlasts a mount that hangs, `losses` words what was lost, and `watch` warns the farm.
"""

from harrow_engine.logs.attempt_log import TAIL_BYTES
from harrow_engine.logs.backlog import Writing
from harrow_engine.logs.logs import Logs, fill_template

__all__ = ["TAIL_BYTES", "Logs", "Writing", "fill_template"]
