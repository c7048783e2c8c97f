"""Regular expressions that users supply. RE2 runs in linear time, so no pattern can stall the farm."""

from functools import lru_cache
from typing import Any

from harrow.errors import Invalid

MAX_COMPILED_BYTES = 2**19  # a few repeats within repeats can ask for megabytes, and take long to compile


@lru_cache(maxsize=1024)
def compile_pattern(pattern: str) -> Any:
    import re2  # a native library, which most programs that submit jobs never need

    options = re2.Options()
    options.log_errors, options.max_mem = False, MAX_COMPILED_BYTES
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        raise Invalid(f"{pattern!r} is not a regular expression in RE2 syntax: {error.args[0].decode()}") from None
