"""What every request must pass before its body is read, and the headers of every answer."""

import hmac
import ipaddress
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Self

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from poisson_fem.errors import Error, InputError
from poisson_fem.service.http.refusals import STATUSES, ForeignError, TokenError, refusal_document

_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data: blob:; "
        "connect-src 'self'; font-src 'self'; frame-src 'self' blob:; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'"
    ),
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "cross-origin-opener-policy": "same-origin",
    "cache-control": "no-store",
}
_PRIVATE = ("/v1", "/openapi.json")
_AUTHORITY = re.compile(r"(?:\[([0-9a-f:.]+)\]|([0-9a-z._-]+))(?::[0-9]{1,5})?")
_PROXY = re.compile(rf"(?:(https?)://)?({_AUTHORITY.pattern})(?:/.*)?")
_PORTS = {"http": ":80", "https": ":443"}  # which a browser leaves out of an Origin


def is_loopback(name: str) -> bool:
    try:
        return ipaddress.ip_address(name).is_loopback
    except ValueError:
        return name == "localhost"


def refused(error: Error) -> JSONResponse:
    status = STATUSES.get(type(error), 422)
    headers = {401: {"www-authenticate": "Bearer"}, 429: {"retry-after": "1"}}.get(status)
    return JSONResponse(refusal_document(error), status, headers)


@dataclass(frozen=True, repr=False)
class Access:
    """A server on loopback trusts whoever can reach it, so it must not be reached through a browser by
    another site: under that site's name (DNS rebinding), or from its pages. `hosts` are further names of its
    own, and `origins` those of its page behind a proxy, which may pass on another Host. Elsewhere the token
    does that job, since no browser adds it unasked.
    """

    token: str | None
    on_loopback: bool
    hosts: Collection[str] = ()
    origins: Collection[str] = ()

    @classmethod
    def of(cls, token: str | None, own_name: str, proxies: Iterable[str]) -> Self:
        """A proxy is NAME or NAME:PORT, or the address of the page there. Another port is another site."""
        hosts, origins = [own_name.lower()], []
        for proxy in proxies:
            if not (match := _PROXY.fullmatch(proxy.strip().lower())):
                raise InputError(
                    f"--allow-host {proxy[:100]!r} is no name. Give NAME or NAME:PORT.",
                    "allow_host",
                )
            hosts.append(match[3] or match[4])
            for scheme in [match[1]] if match[1] else _PORTS:
                origins.append(f"{scheme}://{match[2].removesuffix(_PORTS[scheme])}")
        return cls(token, True, hosts, origins)

    def require(self, path: str, headers: Headers) -> None:
        if self.on_loopback:
            self._require_own_site(headers.get("host", "").lower(), headers.get("origin"))
        if self.token and path.startswith(_PRIVATE):
            scheme, _, given = headers.get("authorization", "").partition(" ")
            if not (scheme.lower() == "bearer" and hmac.compare_digest(given.encode(), self.token.encode())):
                raise TokenError("This server needs its token. Send `Authorization: Bearer TOKEN`.", "token")

    def _require_own_site(self, host: str, origin: str | None) -> None:
        match = _AUTHORITY.fullmatch(host)
        name = (match[1] or match[2]) if match else ""
        if not (is_loopback(name) or name in self.hosts):
            raise ForeignError(
                "The Host header is not a name of this server. Use localhost, or start the server with "
                "--allow-host.",
                "Host",
            )
        if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}", *self.origins):
            raise ForeignError(
                "The Origin is another site. Use this server's own page. Behind a proxy, start the server "
                "with --allow-host NAME:PORT, as the browser's address has them.",
                "Origin",
            )


class Guard:
    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app, self._access = app, access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        answer = self._app
        try:
            self._access.require(scope["path"], Headers(scope=scope))
        except Error as refusal:
            answer = refused(refusal)
        await answer(scope, receive, send_with_headers)
