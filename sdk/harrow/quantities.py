"""Amounts of CPU and memory, spelled as in Kubernetes, and of other things."""

import math
import re
from decimal import Decimal

from harrow.errors import Invalid

_QUANTITY = re.compile(r"([0-9]{1,18}(?:\.[0-9]{1,9})?|\.[0-9]{1,9})([A-Za-z]*)")
_CPU_UNITS = {"": 1000, "m": 1}
_MEMORY_UNITS = {"": 1, "k": 10**3, "M": 10**6, "G": 10**9, "T": 10**12} | {
    f"{prefix}i": 1024**power for power, prefix in enumerate("KMGT", 1)
}


def _scaled(text: str, units: dict[str, int], hint: str) -> int:
    found = _QUANTITY.fullmatch(text)
    if not found or found[2] not in units:
        raise Invalid(f"cannot read {text!r}; {hint}")
    return math.ceil(Decimal(found[1]) * units[found[2]])


def millicores(text: str) -> int:
    return _scaled(text, _CPU_UNITS, "write cores as 4, 0.5 or 500m")


def memory_bytes(text: str) -> int:
    amount = _scaled(text, _MEMORY_UNITS, "write memory as 512Mi or 16Gi")
    if 0 < amount < 10**6:
        raise Invalid(f"{text!r} is only {amount} bytes; write memory as 512Mi or 16Gi")
    return amount


def describe_memory(amount: int) -> str:
    return f"{amount / 2**30:.4g}Gi" if amount >= 2**30 else f"{amount / 2**20:.4g}Mi"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
