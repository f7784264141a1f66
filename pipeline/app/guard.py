"""Keeps other sites that are open in the same browser away from a local server."""

import re
from collections.abc import Collection
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ..errors import StackfoldError

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
#: They hold no data, so a link on another site may lead to them.
_PAGES = ("/", "/docs")


def as_origin(site: str) -> str:
    """A site's address, as a browser sends it in the header `Origin`."""
    if not (match := re.fullmatch(r"(https?://[\w.:\[\]-]+)(/.*)?", site.lower(), re.ASCII)):
        raise StackfoldError(
            f"--allow-origin takes one site's address, such as https://example.org, not '{site}'."
        )
    return match[1].removesuffix(":443" if match[1].startswith("https") else ":80")


class Guard:
    """Refuses requests that another site made, and tells browsers to share no response.

    Args:
        app: what is guarded.
        names: the host names by which it may be called, besides `localhost` and any IP address.
        origins: the other sites whose pages may call it.
    """

    def __init__(
        self, app: ASGIApp, names: Collection[str] = (), origins: Collection[str] = ()
    ) -> None:
        self._app, self._origins = app, origins
        self._names = {"localhost", *(name.lower() for name in names)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        refusal = self._refusal(scope) if scope["type"] == "http" else None
        app = JSONResponse({"detail": refusal}, 403) if refusal else self._app
        await app(scope, receive, with_headers)

    def _refusal(self, scope: Scope) -> str | None:
        headers = Headers(scope=scope)
        host = headers.get("host", "")
        if not self._is_own(host):
            return "This server does not go by that host name. To let it, pass --allow-host NAME."
        if headers.get("origin") in self._origins:
            return None
        is_link = (
            scope["method"] == "GET"
            and scope["path"] in _PAGES
            and headers.get("sec-fetch-dest") == "document"
        )
        # Programs other than browsers send neither header.
        is_foreign = headers.get("sec-fetch-site", "none") not in ("none", "same-origin") or (
            headers.get("origin") not in (None, f"http://{host}", f"https://{host}")
        )
        return "Requests from other sites are refused." if is_foreign and not is_link else None

    def _is_own(self, host: str) -> bool:
        """In DNS rebinding, a site points its own name here. It cannot do that with an address."""
        try:
            name = urlsplit(f"//{host}").hostname or ""
            return name in self._names or bool(ip_address(name))
        except ValueError:
            return False
