"""Single sign-on: a listed proxy signs people in, and names them in a header."""

from collections.abc import Iterable
from ipaddress import IPv6Address, ip_address, ip_network

from starlette.requests import HTTPConnection

from harrow.errors import Forbidden, Unauthenticated
from harrow.resources.job import check_owner
from harrow_engine.identity import Principal, Role
from harrow_engine.settings.server import AccessSettings


def comes_from(connection: HTTPConnection, networks: Iterable[str]) -> bool:
    """By the socket's own peer, never by a header."""
    if not connection.client:
        return False
    peer = ip_address(connection.client.host)
    peer = (isinstance(peer, IPv6Address) and peer.ipv4_mapped) or peer
    return any(peer in ip_network(network, strict=False) for network in networks)


def signed_on(connection: HTTPConnection, access: AccessSettings) -> Principal | None:
    settings, headers = access.sign_on, connection.headers
    if not (settings.proxies and (names := headers.getlist(settings.user_header))):
        return None
    if not comes_from(connection, settings.proxies):
        return None
    try:
        [name] = (_text(name).strip() for name in names)
        check_owner(name)
        groups = {group.strip() for group in _text(",".join(headers.getlist(settings.groups_header))).split(",")}
    except ValueError as error:
        raise Unauthenticated(f"the proxy must name exactly one user in {settings.user_header}: {error}") from None
    # The browser sends the proxy's cookie with a request from any site's page.
    origin, host = headers.get("origin"), headers.get("x-forwarded-host", headers.get("host"))
    if origin and origin not in access.origins and origin.partition("://")[2] != host:
        raise Forbidden(f"a page from {origin} may not act for {name}; the setting access.origins would allow it")
    role: Role = "user"
    if groups.intersection(settings.admin_groups):
        role = "admin"
    elif groups.intersection(settings.wrangler_groups):
        role = "wrangler"
    return Principal(name, role, "sign-on")


def _text(header: str) -> str:
    """Starlette reads headers as Latin-1, and proxies write UTF-8."""
    return header.encode("latin-1").decode()
