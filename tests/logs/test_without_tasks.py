"""An attempt can outlive its job's task graph."""

from harrow_engine.logs import Logs
from tests.support.virtual import VirtualFarm


def test_an_attempt_whose_job_has_no_usable_tasks_still_gets_its_whole_log(tmp_path):
    farm, logs = VirtualFarm(), Logs(tmp_path, "%j/%t")
    job = farm.submit(tasks=1)
    farm.blade()
    [attempt] = farm.dispatch()
    farm.finish(attempt, code=3)
    del job.tasks
    logs.add(attempt, 0, b"oops")
    logs.end(attempt)
    logs.write(logs.pending)
    header, _, said, reason, footer = (tmp_path / "1/1").read_text().splitlines()
    assert "/J1/T1/C1.1/" in header and said == "oops"
    assert reason.endswith('rc=3 ["true"]]') and "exit code: 3" in footer
