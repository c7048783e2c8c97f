"""Logging in and out. Tractor's scheme hides a password from a glance, and from nothing more."""

import asyncio
import re
import secrets
import time
from pathlib import Path

from harrow.errors import Forbidden, Invalid
from harrow.resources.job import check_owner
from harrow_api.tractor.admission import passwords, sessions, trust
from harrow_api.tractor.admission.crews import crews_of, role_of
from harrow_api.tractor.control.calls import Answer, Call
from harrow_api.tractor.control.config import ENGINE

CHALLENGE_SECONDS = 300  # the client may ask its user for the password in between
MAX_CHALLENGES = 10_000
MAX_FAILURES = 10  # for one address in a minute


class Logins:
    def __init__(self) -> None:
        self._challenges: dict[str, float] = {}  # when each lapses, oldest first
        self._failures: dict[str, int] = {}
        self._minute = 0
        self._hashing = asyncio.Lock()  # a hash takes a core, and guesses must not take them all

    async def scheme(self, call: Call) -> Answer:
        return {"validation": "internal:harrow" if call.farm.settings.tractor.password_file else ""}

    async def challenge(self, call: Call) -> Answer:
        if len(self._challenges) >= MAX_CHALLENGES:
            del self._challenges[next(iter(self._challenges))]
        challenge = secrets.token_hex(passwords.MAX_LENGTH // 2)
        self._challenges[challenge] = time.monotonic() + CHALLENGE_SECONDS
        return {"challenge": challenge}

    async def login(self, call: Call) -> Answer:
        """A refusal is a 200, since the client reports any other status as an engine that cannot be reached."""
        farm = call.farm
        try:
            user, proof, basis = await self._prove(call)
        except (Forbidden, Invalid) as error:
            return {"rc": 1, "login": "denied", "tsid": None, "msg": str(error)}
        call.services.engine.check_store()
        tsid = sessions.begin(farm, user, proof, basis)
        await call.services.engine.commit()
        return {
            "login": "ok",
            "host": trust.address_of(call.request),
            "user": user,
            "tsid": tsid,
            "crews": crews_of(farm.settings.tractor.crews, user),
            "access": {"jnotes": 0, "bnotes": 0},
            "engine": ENGINE,
            "protocol": "sv-1.6",
        }

    async def logout(self, call: Call) -> Answer:
        sessions.end(call.farm, call.given.get("tsid", ""))
        call.services.engine.check_store()
        await call.services.engine.commit()
        return {"msg": "logged out"}

    async def _prove(self, call: Call) -> tuple[str, sessions.Proof, str]:
        settings, user = call.farm.settings.tractor, call.text("user")
        check_owner(user)
        if not settings.password_file:
            role_of(settings.crews, user)
            return user, "none", ""
        password = self._password(call.given.get("c", ""))
        token = call.services.tokens.principal(password)
        if token and token.role != "blade":
            return token.name, "token", token.credential.removeprefix("token ")
        stored = await self._check(trust.address_of(call.request), Path(settings.password_file), user, password)
        role_of(settings.crews, user)
        return user, "password", sessions.digest(stored)

    def _password(self, answer: str) -> str:
        """The answer is hex for the challenge, "|1", and hex for the password XOR the challenge."""
        try:
            challenge, _, masked = bytes.fromhex(answer).decode("ascii").partition("|")
        except ValueError:
            challenge = masked = ""
        if not re.fullmatch("1([0-9a-fA-F]{2})+", masked):
            raise Forbidden("logging in to this farm takes a password")
        if self._challenges.pop(challenge, 0) < time.monotonic():
            raise Forbidden("the challenge has lapsed or has been used; ask for another")
        return "".join(chr(code ^ ord(key)) for code, key in zip(bytes.fromhex(masked[1:]), challenge, strict=False))

    async def _check(self, address: str, file: Path, user: str, password: str) -> str:
        async with self._hashing:
            if self._minute != (minute := int(time.monotonic() // 60)):
                self._minute, self._failures = minute, {}
            if self._failures.get(address, 0) >= MAX_FAILURES:
                raise Forbidden(f"too many wrong passwords from {address}; wait a minute")
            stored = await asyncio.to_thread(passwords.stored_hash, file, user)
            if await asyncio.to_thread(passwords.matches, password, stored):
                return stored
            self._failures[address] = self._failures.get(address, 0) + 1
        raise Forbidden("the user or the password is wrong")
