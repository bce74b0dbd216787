"""What every request must pass before its body is read, and the headers of every answer."""

import hmac
import ipaddress
import re
from collections.abc import Collection
from dataclasses import dataclass

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from poisson_fem.errors import Error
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
    another site: under that site's name (DNS rebinding), or from its pages. `hosts` are further names of
    its own. Elsewhere the token does that job, since no browser adds it unasked.
    """

    token: str | None
    on_loopback: bool
    hosts: Collection[str] = ()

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
        if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}"):
            raise ForeignError("The Origin is another site. Use this server's own page.", "Origin")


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
