"""The entry point of the `harrow` command."""

import gc
import io
import sys


def main() -> None:
    if sys.argv[1:2] == ["blade"]:
        # A blade stays in memory beside every render, so it loads none of the command line's libraries.
        from harrow_blade.main import main as blade

        sys.exit(blade(sys.argv[2:]))

    # Libraries, and then a farm, are millions of objects that stay. Walking them slows the start and stalls dispatch.
    gc.set_threshold(50_000, 20, 100)

    from harrow_cli.group import harrow

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a title may hold what the terminal's encoding lacks
    harrow(prog_name="harrow")
