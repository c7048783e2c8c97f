"""The engine may die after any commit. What it loads must be what it had."""

from contextlib import closing
from dataclasses import asdict

import pytest

from harrow_engine.farm import blades, resources, turn
from harrow_engine.farm.changes import Changes
from harrow_engine.farm.farm import Farm
from harrow_engine.state.job import History
from harrow_engine.store import loading, saving
from harrow_engine.store.tables import ScriptRow
from tests.scheduling import invariants
from tests.scheduling.events import Events
from tests.scheduling.test_against_reference import SEEDS
from tests.support.store import open_store
from tests.support.virtual import VirtualFarm, step


class StoredFarm(VirtualFarm):
    def __init__(self, database):
        super().__init__()
        self.database = database

    def submit(self, script=None, **spec):
        if script:
            spec["spooled"] = {"graph": f"graph{self.farm.last_jid}"}
            row = {"name": spec["spooled"]["graph"], "created": self.time, "fragment": script.pack()}
            with self.database.transaction() as connection:
                connection.execute(ScriptRow.__table__.insert(), row)
        return super().submit(script=script, **spec)

    def commit(self):
        changes, self.farm.changes = self.farm.changes, Changes()
        assert not self.database.commit(saving.batch_of(self.farm, changes))

    def load(self):
        """As the engine does when it starts."""
        farm = Farm(self.farm.settings, self.farm.now)
        with self.database.reader() as connection:
            loading.load_farm(farm, loading.read_farm(connection))
        resources.configure(farm, farm.settings)
        for blade in list(farm.blades.values()):
            blades.join(farm, blade.facts, {key: attempt.taken.slots for key, attempt in blade.attempts.items()})
        turn.run_timers(farm)
        farm.index.refresh()
        return farm


def picture(farm):
    facts = {}
    for job in farm.jobs_by_uid.values():
        of_job = {
            "phase": (job.phase, job.started, job.ended, job.deleted),
            "spec": job.spec,
            "memo": asdict(job.memo),
            "states": list(job.tasks.states),
            "counts": list(job.counts),
            "tries": list(job.tasks.attempts),
            "delayed": job.delayed,
            "histories": {
                tid: kept for tid, it in job.histories.items() if (kept := lasting(it)) != lasting(History())
            },
            "attempts": {
                tid: (it.number, it.command.cid, it.blade.name, it.taken, it.limits, it.stopping)
                for tid, it in job.attempts.items()
            },
            "ready": sum(lane.count for lane in job.lanes.values()),
        }
        facts |= {f"job {job.jid} {name}": value for name, value in of_job.items()}
    for name, blade in farm.blades.items():
        facts[name] = blade.free, blade.closed, blade.pools, blade.host.closed, blade.host.benched_until
    for path, branch in farm.index.tree.branches.items():
        facts[path] = branch.spec, branch.jobs, branch.running_tasks, branch.running_slots
    return facts | {name: dict(limit.tally().hosts) for name, limit in farm.index.limits.items() if limit.tallies}


def lasting(history):
    """The blade that a task follows is worked out again from the job's marks."""
    return asdict(history) | {"blade": ""}


def play(database, seed):
    virtual = StoredFarm(database)
    events = Events(virtual, seed, scripts=True)
    for _ in range(40):
        for _ in range(events.pick(1, 3, 6)):
            events.happen()
        virtual.dispatch()
        virtual.commit()
        loaded = virtual.load()
        had, got = picture(virtual.farm), picture(loaded)
        assert not {fact: (had.get(fact), got.get(fact)) for fact in had | got if had.get(fact) != got.get(fact)}
        invariants.check_every_wait_has_a_reason(loaded)
        if events.random.random() < 0.2:
            virtual.farm = loaded
    events.wind_down()
    invariants.check_all_is_done_and_given_back(virtual.farm)


@pytest.mark.parametrize("seed", SEEDS[: len(SEEDS) // 8])
def test_a_farm_loaded_after_any_commit_is_the_farm_that_never_stopped(tmp_path, seed):
    with closing(open_store(tmp_path)) as database:
        play(database, seed)


def test_that_holds_on_either_database(tmp_path, database_url):
    with closing(open_store(tmp_path, database_url)) as database:
        play(database, "either")


@pytest.mark.parametrize("committed", [True, False])
def test_a_job_whose_last_tasks_end_just_before_a_crash_completes_and_its_dependants_start(tmp_path, committed):
    with closing(open_store(tmp_path)) as database:
        virtual = StoredFarm(database)
        virtual.submit(name="sim", steps=[step(frames="1-2")])
        virtual.submit(name="render", afterJobs=["sim"])
        virtual.blade("blade", slots=2)
        last = virtual.dispatch()
        virtual.commit()
        for attempt in last:
            virtual.finish(attempt)
        if committed:
            virtual.commit()
        virtual.farm = virtual.load()
        for attempt in () if committed else virtual.running():  # the blade sends unacknowledged results again
            virtual.finish(attempt)
        assert virtual.farm.find_job("sim").phase == "Succeeded"
        assert [attempt.job.name for attempt in virtual.dispatch()] == ["render", "render"]
