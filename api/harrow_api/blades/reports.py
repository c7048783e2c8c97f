"""What a blade says, checked: a blade runs users' commands, and nothing it sends may harm the store."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from harrow.resources.common import Count, Text
from harrow_blade.messages import Cause
from harrow_engine.farm.failures import Result
from harrow_engine.identity import Placement, Principal
from harrow_engine.state.blade import BladeFacts
from harrow_engine.state.capacity import Capacity

MALFORMED = (ValueError, LookupError, TypeError, ArithmeticError)  # what reading a bad message can raise
MEMORY_GRAIN = 256 * 2**20

Amount = Annotated[int, Field(ge=0, le=2**62)]
Word = Annotated[Text, Field(max_length=253)]
Words = Annotated[tuple[Word, ...], Field(max_length=1024, fail_fast=True)]
Key = tuple[Word, Count, Count]


class _Report(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)


class Heartbeat(_Report):
    metrics: Annotated[dict[Word, float], Field(max_length=64, fail_fast=True)]


class Hello(Heartbeat):
    name: Annotated[str, Field(pattern=r"^[^\x00-\x20/\x7f]+$", max_length=253)]
    instance: Word
    slots: Annotated[int, Field(ge=1, le=65536)]
    provides: Words
    pools: Words
    excluded_pools: Words
    millicores: Amount
    memory: Amount
    gpus: Count
    bucket: tuple[Word, Word] = ("", "")
    draining: bool
    attempts: Annotated[tuple[tuple[Key, Count], ...], Field(fail_fast=True)]

    def facts(self, who: Principal, address: str) -> BladeFacts:
        place = who.placement or Placement(self.name, self.name, *self.bucket)
        # Machines of one make differ by a few pages, which would keep each from being matched together with the rest.
        coarse = not place.pool and self.memory > 16 * MEMORY_GRAIN
        memory = self.memory // MEMORY_GRAIN * MEMORY_GRAIN if coarse else self.memory
        return BladeFacts(
            place.name,
            place.host,
            Capacity(self.slots, self.millicores, memory, self.gpus),
            self.provides,
            self.pools,
            self.excluded_pools,
            place.pool,
            place.size,
            address,
            who.credential,
            self.instance,
        )


class Expansion(_Report):
    key: Key
    number: Count
    siblings: bool
    script: bytes


class _Ending(_Report):
    key: Key
    code: Annotated[int, AfterValidator(lambda code: max(-(2**31), min(code, 2**31 - 1)))]
    seconds: float
    cpu_seconds: float
    peak_memory: Amount
    output_size: Amount
    cause: Cause | Literal[""] = ""
    message: Annotated[str, AfterValidator(lambda text: text[:2000].replace("\0", " "))] = ""


def read_result(report: Any, longest_log: int) -> tuple[Key, Result]:
    end = _Ending.model_validate(report)
    output_size = min(end.output_size, longest_log)
    return end.key, Result(end.code, end.cause, end.message, end.seconds, end.cpu_seconds, end.peak_memory, output_size)
