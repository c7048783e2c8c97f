"""Regular expressions that users supply. RE2 runs in linear time, so no pattern can stall the farm."""

import re
from typing import Any

from harrow.caching import TextCache
from harrow.errors import Invalid

MAX_COMPILED_BYTES = 2**19  # a few repeats within repeats can ask for megabytes, and take long to compile
# RE2 stops every other thread while it compiles, and these two can make that take most of a second.
MAX_UNICODE_CLASSES = 100
MAX_OPTIONAL_REPEATS = 5000

_INSTRUCTION_BYTES = 12
_ESCAPE = re.compile(r"\\(.)", re.DOTALL)
_REPEAT = re.compile(r"\{([0-9]{1,4}),([0-9]{1,4})\}")


def check_pattern(pattern: str) -> None:
    """Refuse a new pattern that is wrong or slow to compile. One that is already stored is only compiled."""
    if sum(letter in "pP" for letter in _ESCAPE.findall(pattern)) > MAX_UNICODE_CLASSES:
        raise Invalid(f"a pattern may have at most {MAX_UNICODE_CLASSES} Unicode classes, such as \\pL")
    if sum(max(0, int(most) - int(least)) for least, most in _REPEAT.findall(pattern)) > MAX_OPTIONAL_REPEATS:
        raise Invalid(f"a pattern may have at most {MAX_OPTIONAL_REPEATS:,} optional repeats; write * for {{0,1000}}")
    compile_pattern(pattern)


def compile_pattern(pattern: str) -> Any:
    return _compiled(pattern)


def _compile(pattern: str) -> Any:
    import re2  # a native library, which most programs that submit jobs never need

    options = re2.Options()
    options.log_errors, options.max_mem = False, MAX_COMPILED_BYTES
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        raise Invalid(f"{pattern!r} is not a regular expression in RE2 syntax: {error.args[0].decode()}") from None


_compiled = TextCache(_compile, lambda compiled: 2000 + _INSTRUCTION_BYTES * compiled.programsize, 64 * 2**20)
