"""One request to the facade: who sent it, and its parameters."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from harrow.errors import Invalid, NotFound
from harrow_api.services import Services, services_of
from harrow_engine.farm.farm import Farm
from harrow_engine.identity import Principal
from harrow_engine.state.blade import Blade

Answer = dict[str, Any] | Response  # a dict gains "rc": 0


@dataclass
class Call:
    request: Request
    who: Principal
    given: dict[str, str]

    @property
    def services(self) -> Services:
        return services_of(self.request)

    @property
    def farm(self) -> Farm:
        return self.services.farm

    def text(self, name: str) -> str:
        if not (text := self.given.get(name, "").strip()):
            raise Invalid(f"this needs the parameter {name}")
        return text

    def numbers(self, name: str) -> list[int]:
        words = self.text(name).replace(",", " ").split()
        if not (words and all(re.fullmatch("[0-9]{1,18}", word) for word in words)):
            raise Invalid(f"{name} needs whole numbers with commas between, not {self.given[name][:40]!r}")
        return list(dict.fromkeys(map(int, words)))

    def number(self, name: str) -> int:
        first, *others = self.numbers(name)
        if others:
            raise Invalid(f"{name} needs one number here, not a list")
        return first

    def blade(self, *names: str) -> Blade:
        """From NAME or NAME/IP, in the first of these parameters that is given."""
        wanted = self.text(next((name for name in names if name in self.given), names[0])).partition("/")[0]
        if blade := self.farm.blades.get(wanted):
            return blade
        raise NotFound(f"there is no blade {wanted[:253]}")


Handler = Callable[[Call], Awaitable[Answer]]
