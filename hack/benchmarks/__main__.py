"""Runs the named benchmarks, or all of them, and prints a Markdown table."""

import importlib
import pkgutil
import sys
from pathlib import Path

if __name__ == "__main__":
    folder = Path(__file__).parent
    known = [
        it.name for it in pkgutil.iter_modules([folder]) if "\ndef measure(" in (folder / f"{it.name}.py").read_text()
    ]
    if unknown := set(sys.argv[1:]) - set(known):
        sys.exit(f"there is no benchmark {min(unknown)}; there are {', '.join(known)}")
    print("| Work | Measured | Target | Met |\n|---|---|---|---|")
    for name in sys.argv[1:] or known:
        for row in importlib.import_module(f"hack.benchmarks.{name}").measure():
            met = "" if row.met is None else "yes" if row.met else "**no**"
            print(f"| {row.work} | {row.figures} | {row.target} | {met} |", flush=True)
