"""Short tasks on one machine, from submission until the client sees the end."""

from contextlib import ExitStack
from functools import partial

from hack.benchmarks import Row, duration, medians_in_turn, peers, running_farm
from harrow import Client
from tests.support.postgres import Postgres
from tests.support.processes import job

TRUE, ECHO, SLEEP = ["/bin/true"], ["/bin/echo", "one line of output"], ["/bin/sleep", "0.25"]


def with_blade(farm):
    farm.blade(slots=peers.SLOTS)
    farm.python = Client(farm.url, farm.token)
    farm.clients.append(farm.python)
    return farm


def through_api(farm, argv, count, chain=False):
    needs = [[{"step": str(number - 1)}] if number else [] for number in range(count if chain else 0)]
    steps = [{"name": str(number), "command": argv, "needs": need} for number, need in enumerate(needs)]
    submitted = farm.python.submit(job(*argv, frames=f"1-{count}", steps=steps))
    assert farm.python.wait(submitted["status"]["jid"])["status"]["tasks"]["done"] == count


def through_tractor(farm, argv, count, chain=False):
    script = "Job -subtasks {\n" + f"Task t -cmds {{RemoteCmd {{{' '.join(argv)}}}}}\n" * count + "}\n"
    headers = {"Content-Type": "application/tractor-spool"}
    reply = farm.api.post(f"{farm.url}/Tractor/spool?jobOwner=admin", content=script, headers=headers)
    assert farm.wait(reply.raise_for_status().json()["jid"])["tasks"]["done"] == count


def compare(work, harrows, rivals, repeats, *arguments):
    """`harrows` maps the words for each way into Harrow to its runner and the factor by which it should lead."""
    contenders = {words: runner for words, (runner, _) in harrows.items()} | rivals | {"spawn loop": peers.spawn_loop}
    times = medians_in_turn({name: partial(run, *arguments) for name, run in contenders.items()}, repeats)
    others = ", ".join(f"{name} {duration(times[name])}" for name in (*rivals, "spawn loop"))
    for words, (_, target) in harrows.items():
        lead = min(times[name] for name in rivals) / times[words]
        yield Row(work + words, f"**{duration(times[words])}**, {lead:.2f}x; {others}", f"{target:g}x", lead >= target)


def measure():
    with ExitStack() as stack:
        stack.callback((postgres := Postgres()).close)
        farm = with_blade(stack.enter_context(running_farm()))
        on_postgres = with_blade(stack.enter_context(running_farm("--database", postgres.new_database())))
        rivals = {"Dask": stack.enter_context(peers.dask()), "HyperQueue": stack.enter_context(peers.hyperqueue())}
        harrow = partial(through_api, farm)
        doors = {
            "": (harrow, 2),
            ", through `/Tractor/spool`": (partial(through_tractor, farm), 1.5),
            ", on PostgreSQL": (partial(through_api, on_postgres), 1.5),
        }
        for warm_up in *rivals.values(), *(runner for runner, _ in doors.values()):
            warm_up(TRUE, 50)
        for count, repeats in (2000, 7), (20_000, 1):
            yield from compare(f"{count:,} `/bin/true` tasks, 8 slots", doors, rivals, repeats, TRUE, count)
            yield from compare("The same with a line of output each", {"": (harrow, 1.5)}, rivals, repeats, ECHO, count)
        yield from compare("A chain of 50 tasks", {"": (harrow, 2)}, rivals, 7, TRUE, 50, True)
        yield from compare("One task on an idle farm", {"": (harrow, 1)}, rivals, 101, TRUE, 1)
        sleepers = {"Harrow": harrow, **rivals, "spawn loop": peers.spawn_loop}
        times = medians_in_turn({name: partial(run, SLEEP, 400) for name, run in sleepers.items()}, 1)
        figures = ", ".join(f"{name} {duration(took)} ({12.5 / took:.1%})" for name, took in times.items())
        yield Row("400 x `sleep 0.25`, 8 slots", figures, "99% of ideal", times["Harrow"] <= 12.5 / 0.99)
