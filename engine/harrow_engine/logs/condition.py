"""What to tell people about the volume of the logs."""

from enum import IntEnum
from typing import NamedTuple

from harrow_engine.logs.volume import BLOCK_BYTES, Room

WARNING_MARGIN = 1.1  # a warning ends only with this much more room than it began with
_ADVICE = "Enlarge it, or lower storage.keepFinishedDays and storage.keepDeletedDays"


class Level(IntEnum):
    FINE = 0
    LOW = 1  # nothing is cut yet
    CUTTING = 2
    LOSING = 3


class Condition(NamedTuple):
    level: Level
    trouble: str
    room: Room


def assess(room: Room, refusal: str, was_warned: bool) -> Condition:
    """`refusal` is a recent error that no measurement shows, such as a quota."""
    margin = WARNING_MARGIN if was_warned else 1
    free = f"{_amount(room.free)} of {_amount(room.size)} free"
    if room.error or refusal:
        level, trouble = Level.LOSING, f"Logs cannot be written, so output is being lost: {room.error or refusal}"
    elif room.files <= 0:
        level, trouble = Level.LOSING, f"New logs are being lost, since their volume is out of inodes. {_ADVICE}"
    elif room.left < BLOCK_BYTES:
        level, trouble = Level.LOSING, f"New logs are being lost, since their volume has only {free}. {_ADVICE}"
    elif room.left < room.low * 1.02:  # a loud task stops at the mark, not below it
        level = Level.CUTTING
        trouble = f"Logs longer than {_amount(room.allowance)} are being cut, since their volume has only {free}. "
        trouble += _ADVICE
    elif room.left < margin * max(2 * room.low, room.size // 50):
        level, mark = Level.LOW, _amount(room.free - room.left + room.low)
        trouble = f"The volume of the logs has only {free}, and long logs will be cut below {mark}. {_ADVICE}"
    elif room.files < margin * room.low_files:
        level, trouble = Level.LOW, f"The volume of the logs has inodes for only {room.files} more logs. {_ADVICE}"
    else:
        level, trouble = Level.FINE, ""
    return Condition(level, trouble, room)


def _amount(size: int) -> str:
    unit, name = next((it for it in ((2**40, "TiB"), (2**30, "GiB"), (2**20, "MiB")) if size >= it[0]), (2**10, "KiB"))
    return f"{size / unit:.1f} {name}"
