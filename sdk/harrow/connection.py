"""HTTP to one farm, with the standard library alone, so that it works inside any program's own Python."""

import http.client
import json
import logging
import selectors
import ssl
import time
from typing import Any, NamedTuple
from urllib.parse import urlencode, urlsplit

from harrow import errors

CONNECT_SECONDS = 10
REPLY_SECONDS = 60
KEEP_SECONDS = 2  # well under the time after which servers close an idle connection

_REFUSALS: dict[int, type[errors.HarrowError]] = {
    **{error.status: error for error in errors.HarrowError.__subclasses__()},
    400: errors.Invalid,
    502: errors.Unavailable,
    504: errors.Unavailable,
}


class Unanswered(errors.HarrowError):
    """A change was sent and no answer came, so it may or may not have been made. Look before sending it again."""


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes


class Connection:
    """Safe to share between threads. Only a read is ever sent a second time."""

    def __init__(self, url: str, token: str, ca_file: str) -> None:
        try:
            address = urlsplit(url)
            self._host, self._port, self._prefix = address.hostname or "", address.port, address.path.rstrip("/")
            usable = address.scheme in ("http", "https") and self._host and not address.username and " " not in url
        except ValueError:
            usable = False
        if not usable:
            found = f"it is {url!r}" if url else "it is not set"
            raise errors.Invalid(f"set HARROW_URL to the farm's address, such as http://farm:8080 ({found})")
        if not (token.isascii() and token.isprintable()):
            raise errors.Invalid("the token holds a line break or another character that no token has; copy it again")
        try:
            self._tls = ssl.create_default_context(cafile=ca_file or None) if address.scheme == "https" else None
        except OSError as error:
            raise errors.Invalid(f"cannot read certificates from {ca_file}: {error.strerror}") from None
        self.url = url.rstrip("/")
        self.has_answered = False
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._idle: list[tuple[http.client.HTTPConnection, float]] = []

    def close(self) -> None:
        while link := self._kept():
            link.close()

    def request(
        self,
        method: str,
        path: str,
        query: dict[str, Any] | None = None,
        body: Any = None,
        headers: dict[str, str] | None = None,
        extra_seconds: float = 0,
    ) -> Reply:
        """A `body` that is not bytes goes as JSON. A refusal is raised as the error that the server raised."""
        headers = self._headers | (headers or {})
        if body is not None and not isinstance(body, bytes):
            body, headers = json.dumps(body).encode(), headers | {"Content-Type": "application/json"}
        given = {name: value for name, value in (query or {}).items() if value is not None}
        target = self._prefix + path + (f"?{urlencode(given, doseq=True, errors='replace')}" if given else "")
        while True:
            kept = self._kept()
            link = kept or self._connect()
            link.sock.settimeout(REPLY_SECONDS + extra_seconds)
            try:
                reply = _exchange(link, method, target, body, headers)
            except (OSError, http.client.HTTPException) as error:
                if method != "GET":
                    raise self._unanswered(repr(error)) from None
                if kept and isinstance(error, ConnectionError):
                    continue
                raise errors.Unavailable(f"the farm at {self.url} did not answer: {error!r}") from None
            if link.sock:
                self._idle.append((link, time.monotonic()))
            if reply.status >= 300 and reply.status != 416:  # 416 only says that a log has nothing new
                raise self._refusal(method, reply)
            self.has_answered = True
            for warning in reply.headers.get_all("Warning", ()):
                logging.getLogger("harrow").warning("Warning: %s", warning.removeprefix("299 - ").strip('"'))
            return reply

    def _kept(self) -> http.client.HTTPConnection | None:
        while True:
            try:
                link, since = self._idle.pop()
            except IndexError:
                return None
            with selectors.DefaultSelector() as selector:
                selector.register(link.sock, selectors.EVENT_READ)
                if time.monotonic() - since < KEEP_SECONDS and not selector.select(0):  # readable means closed
                    return link
            link.close()

    def _connect(self) -> http.client.HTTPConnection:
        link = (
            http.client.HTTPSConnection(self._host, self._port or 443, timeout=CONNECT_SECONDS, context=self._tls)
            if self._tls
            else http.client.HTTPConnection(self._host, self._port or 80, timeout=CONNECT_SECONDS)
        )
        try:
            link.connect()
        except ssl.SSLCertVerificationError as error:
            raise errors.HarrowError(
                f"the certificate of {self.url} is not trusted ({error.verify_message}); "
                "if the site has its own authority, name its file in HARROW_CA_FILE"
            ) from None
        except (OSError, UnicodeError) as error:
            raise errors.Unavailable(
                f"cannot reach the farm at {self.url} ({error}); check HARROW_URL, and that the server runs"
            ) from None
        return link

    def _unanswered(self, cause: str) -> Unanswered:
        return Unanswered(
            f"the farm at {self.url} did not answer ({cause}), so this may or may not have been done; "
            "look with `harrow get` before you repeat it"
        )

    def _refusal(self, method: str, reply: Reply) -> errors.HarrowError:
        if method != "GET" and reply.status in (502, 504):  # a proxy passed it on, and heard nothing
            return self._unanswered(f"HTTP {reply.status}")
        if reply.status == 400 and reply.headers.get("Content-Type", "").startswith("text/plain"):
            return errors.HarrowError(f"{self.url} answered HTTP 400: {reply.body[:200].decode(errors='replace')}")
        try:
            message = str(json.loads(reply.body)["detail"])
        except (ValueError, KeyError, TypeError):
            moved = f" and points to {reply.headers['Location']}" if "Location" in reply.headers else ""
            advice = "see the server's log" if reply.status >= 500 else "check HARROW_URL"
            message = f"{self.url} answered HTTP {reply.status}{moved}; {advice}"
        return _REFUSALS.get(reply.status, errors.HarrowError)(message)


def _exchange(
    link: http.client.HTTPConnection, method: str, target: str, body: bytes | None, headers: dict[str, str]
) -> Reply:
    try:
        try:
            link.request(method, target, body, headers)
        except ConnectionError:
            if not body:  # otherwise the server may have refused a large body early, and said why
                raise
        response = link.getresponse()
        return Reply(response.status, response.headers, response.read())
    except BaseException:
        link.close()
        raise
