"""Warnings for whoever made the present request, from wherever in the farm they arise."""

from contextvars import ContextVar

for_caller: ContextVar[list[str]] = ContextVar("for_caller")


def warn_caller(text: str) -> None:
    for_caller.get([]).append(text)
