"""The long run, for hack/chaos: rounds on both databases, side by side."""

import argparse
import pickle
import shutil
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from tests.chaos.ledger import violations
from tests.chaos.run import run_round


def one_round(seed):
    database = ("sqlite", "postgresql")[seed % 2]
    folder, began = Path(tempfile.mkdtemp(prefix=f"chaos-{seed}-")), time.monotonic()
    evidence, tally = run_round(folder, database, seed, faults=100, tasks=10_000, frames=250)
    found = list(violations(evidence))
    took = time.monotonic() - began
    summary = f"{tally['faults']} faults, {tally['tasks']} tasks, {len(found)} violations, {took:.0f} s"
    print(f"seed {seed}, {database}: {summary}", *found[:20], sep="\n  ", flush=True)
    if found:
        (folder / "evidence.pickle").write_bytes(pickle.dumps(evidence))
        print(f"  The ledger and the logs are in {folder}", flush=True)
    else:
        shutil.rmtree(folder)
    return tally + Counter(violations=len(found))


if __name__ == "__main__":
    parser = argparse.ArgumentParser("hack/chaos", description="Each round has 100 faults and 10,000 tasks, or more.")
    parser.add_argument("--seed", type=int, default=1, help="the first round's; odd ones use PostgreSQL")
    parser.add_argument("--rounds", type=int, default=10)
    options = parser.parse_args()
    with ProcessPoolExecutor(2) as pool:
        total = sum(pool.map(one_round, range(options.seed, options.seed + options.rounds)), Counter())
    for name in sorted({*total, "violations"}):
        print(f"{total[name]:>9,}  {name}")
    raise SystemExit(bool(total["violations"]))
