"""Whether a request may go by its address alone.

A browser on a trusted network sends whatever a page tells it to, and a proxy there sends what anyone does.
"""

import re

from starlette.requests import HTTPConnection

from harrow_api.sign_on import comes_from
from harrow_engine.settings import Settings

_PROXY_HEADERS = (
    "forwarded",
    "x-forwarded",
    "x-original-",
    "via",
    "x-real-ip",
    "x-client-ip",
    "x-cluster-client-ip",
    "true-client-ip",
    "cf-connecting-ip",
    "x-envoy-",
)
# For an image over plain HTTP a browser may send none of the first three. It always sends the last, and says Mozilla.
_BROWSER_HEADERS = ("origin", "referer", "sec-fetch-", "accept-language")
# Addresses, and names that nobody can register.
_OWN_NAME = re.compile(r"[0-9.]+|\[[0-9a-f:.]+\]|[^.]*|.*\.(svc|cluster\.local|internal)")


def address_of(connection: HTTPConnection) -> str:
    return connection.client.host.removeprefix("::ffff:") if connection.client else ""


def distrust(connection: HTTPConnection, settings: Settings) -> str:
    """Why the request needs credentials, or "" if it does not."""
    address, header = address_of(connection), _header_among(connection, _PROXY_HEADERS)
    if header or comes_from(connection, settings.access.sign_on.proxies):
        sign = f"it has the header {header}" if header else f"{address} is in access.signOn.proxies"
        return (
            f"this came through a proxy ({sign}), so tractor.trustedNetworks does not apply; "
            "connect directly, or send a bearer token"
        )
    if not comes_from(connection, settings.tractor.trusted_networks):
        return (
            f"{address} sent no bearer token and is not on a trusted network; to admit it, an admin adds "
            "that address or its network to the setting tractor.trustedNetworks (harrow serve --trust CIDR)"
        )
    return from_a_page(connection, settings) or _foreign_name(connection, settings)


def from_a_page(connection: HTTPConnection, settings: Settings) -> str:
    origin = connection.headers.get("origin")
    if origin in settings.access.origins and origin not in ("*", "null"):
        return ""
    agent = connection.headers.get("user-agent", "")
    sign = _header_among(connection, _BROWSER_HEADERS) or ("user-agent" if agent.startswith("Mozilla/") else "")
    return sign and (
        f"by its header {sign}, this came from a web browser, which needs a bearer token "
        "unless access.origins names the page's origin"
    )


def _header_among(connection: HTTPConnection, starts: tuple[str, ...]) -> str:
    return next((name for name in connection.headers if name.startswith(starts)), "")


def _foreign_name(connection: HTTPConnection, settings: Settings) -> str:
    """A page whose own name has been pointed at the farm could read the replies. No browser speaks HTTP/1.0."""
    headers = connection.headers
    agent = headers.get("user-agent", "").lower()
    if connection.scope["http_version"] == "1.0" and ("x-tractor-blade" in headers or "tractor" in agent):
        return ""
    name = re.sub(r":[0-9]*$", "", headers.get("host", "").lower())
    allowed = {it.lower().removesuffix(".") for it in settings.tractor.allowed_hosts}
    if _OWN_NAME.fullmatch(name) or name.removesuffix(".") in allowed:
        return ""
    return f"the farm was called {name[:253]}; if that is one of its names, an admin adds it to tractor.allowedHosts"
