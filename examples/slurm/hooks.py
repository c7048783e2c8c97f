"""Hooks for a Slurm site. Name this file in the setting `elastic.hooks`."""

import subprocess

PARTITION = "render"


def process_bucket(bucket):
    return {"submit_args": [f"--partition={PARTITION}"], "message": f"queued in partition {PARTITION}"}


def adjust_launch_count(bucket, count):
    """Queue nothing in a partition that is down."""
    command = ["sinfo", "--noheader", f"--partition={PARTITION}", "--format=%a"]
    if subprocess.run(command, capture_output=True, text=True, check=True).stdout.split() != ["up"]:
        return {"count": 0, "reason": f"partition {PARTITION} is not up"}
    return count
