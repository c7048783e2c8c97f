"""Start a blade: a supervisor, and under it the agent."""

from collections.abc import Sequence

from harrow_blade.family import Family
from harrow_blade.settings import parse
from harrow_blade.supervisor import Lifeline, supervise


def main(argv: Sequence[str] | None = None) -> int:
    """Forks, so call it from the main thread, before any other is started."""
    settings = parse(argv)

    def run_agent(family: Family, lifeline: Lifeline) -> int:
        from harrow_blade.agent import Agent  # after the fork, which keeps the supervisor small

        return Agent(settings, family, lifeline).run()

    return supervise(settings, run_agent)
