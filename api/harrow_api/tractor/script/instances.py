"""Instances turn the tree of tasks into a graph. They may point forward, so they are linked after the walk."""

from collections import Counter
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import Any

from harrow_api.tractor.script.statements import Fault, Notes, Place
from harrow_engine.graph.nodes import Node

Instance = tuple[int, str, Place]  # the tid of the task that waits, and the name that it gave


def link_instances(
    nodes: list[Node], first_tid: int, ids: dict[str, int], instances: list[Instance], notes: Notes, regroup: bool
) -> None:
    """Replace the names among the nodes' needs with tids. An id beats a title, and the last of equals wins."""
    tids: dict[Any, int] = {node[0]: tid for tid, node in enumerate(nodes, first_tid)} | ids
    awaited: dict[int, dict[int, Place]] = {}
    for tid, name, place in instances:
        if name not in tids:
            notes.add(f"Instance {name!r} names no task, and is ignored")
        elif tid >= first_tid:
            awaited.setdefault(tid, {})[tids[name]] = place
    for index, (title, parent, needs, commands, attributes) in enumerate(nodes):
        if str in map(type, needs):
            linked = dict.fromkeys(need if type(need) is int else tids.get(need, 0) for need in needs)
            if ants := awaited.get(first_tid + index):
                attributes = (attributes or {}) | {"ants": list(ants)}
            nodes[index] = title, parent, tuple(filter(None, linked)), commands, attributes
    _refuse_cycles(nodes, first_tid, awaited, instances[0][2])
    if regroup:
        _show_under_referrer(nodes, first_tid, awaited)


def _refuse_cycles(nodes: list[Node], first_tid: int, awaited: dict[int, dict[int, Place]], place: Place) -> None:
    try:
        TopologicalSorter({tid: node[2] for tid, node in enumerate(nodes, first_tid) if node[2]}).prepare()
    except CycleError as error:
        cycle = error.args[1][::-1]
        for tid, need in pairwise(cycle):
            place = awaited.get(tid, {}).get(need, place)
        titles = " waits for ".join(repr(nodes[tid - first_tid][0][:40]) for tid in cycle[:12])
        raise Fault(place, f"an Instance closes a cycle: {titles}") from None


def _show_under_referrer(nodes: list[Node], first_tid: int, awaited: dict[int, dict[int, Place]]) -> None:
    referrers = Counter(target for targets in awaited.values() for target in targets)
    for tid, targets in awaited.items():
        for target in targets:
            title, parent, needs, commands, attributes = nodes[target - first_tid]
            if referrers[target] == 1 and parent < first_tid:
                nodes[target - first_tid] = title, tid, needs, commands, attributes
