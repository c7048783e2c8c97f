"""The values of an Iterate."""

from collections.abc import Iterator
from decimal import Decimal

from harrow.errors import Invalid
from harrow_api.tractor.script.values import Values

RANGE = ("-from", "-to", "-by")


def progression(values: Values) -> tuple[int, Iterator[str]]:
    """How many there are, and each."""
    written = {option: values.word(option) for option in RANGE}
    if not written["-from"] or not written["-to"]:
        raise Invalid("Iterate needs -from and -to")
    if written["-by"] in ("", "binary"):  # coarse to fine covers the same frames
        written["-by"] = "1"
    start, end, step = (Decimal(str(Values("", written, False).number(option))) for option in RANGE)
    if not step:
        raise Invalid("-by may not be 0")
    steps = (end - start) / step
    if steps < 0:
        raise Invalid(f"counting from {written['-from']} by {written['-by']} never gets to {written['-to']}")
    count = int(steps) + 1
    if start == int(start) and step == int(step):
        return count, map(str, range(int(start), int(start) + int(step) * count, int(step)))
    return count, (f"{(start + step * number).normalize():f}" for number in range(count))
