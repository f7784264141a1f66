"""What both servers share: the socket, the guard, the static files and the form of an error."""

import errno
import json
import socket
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import uvicorn
from fastapi import FastAPI, HTTPException, Request
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import FileResponse, JSONResponse

from .. import __version__
from ..errors import StackfoldError
from .guard import Guard, as_origin

_STATIC = {path.name: path for path in Path(__file__).with_name("static").iterdir()}
# Named here, since Windows takes them from its registry, where they are often wrong.
_MEDIA_TYPES = {
    ".css": "text/css",
    ".html": "text/html",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
# Beyond this, a request gets a 503. That bounds the uploads that wait on disk.
_MOST_CONNECTIONS = 256


class Json(JSONResponse):
    """In ASCII, since a file's name need not be valid Unicode."""

    def render(self, content: Any) -> bytes:
        return json.dumps(content, allow_nan=False, separators=(",", ":")).encode()


def static_file(name: str) -> FileResponse:
    if name not in _STATIC:
        raise HTTPException(404)
    return FileResponse(_STATIC[name], media_type=_MEDIA_TYPES.get(_STATIC[name].suffix))


def new_app(
    title: str,
    names: Collection[str],
    close: Callable[[], None],
    origins: Collection[str] = (),
    with_schema: bool = False,
) -> FastAPI:
    """A guarded application without routes. `close` is called when it stops."""

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        try:
            yield
        finally:
            close()

    def refused(request: Request, error: Exception) -> Json:
        return Json({"detail": str(error)}, 409 if isinstance(error, StackfoldError) else 500)

    app = FastAPI(
        title=title,
        version=__version__,
        lifespan=lifespan,
        openapi_url="/openapi.json" if with_schema else None,
        # FastAPI's own pages load their scripts from the network.
        docs_url=None,
        redoc_url=None,
    )
    if origins := {as_origin(site) for site in origins}:
        app.add_middleware(
            CORSMiddleware, allow_origins=list(origins), allow_methods=["*"], allow_headers=["*"]
        )
    app.add_middleware(Guard, names=names, origins=origins)
    app.add_exception_handler(StackfoldError, refused)
    app.add_exception_handler(OSError, refused)
    app.get("/static/{name}", include_in_schema=False)(static_file)
    return app


def listen(host: str, port: int) -> socket.socket:
    """With port 0, the system picks a free one."""
    if not 0 <= port < 2**16:
        raise StackfoldError("--port is a number from 0 to 65535.")
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise StackfoldError(
                f"Port {port} is in use. Pass another --port, or --port 0 for any free one."
            ) from error
        raise StackfoldError(
            f"Cannot listen on --host {host} and --port {port}: {error.strerror}."
        ) from error
    # Otherwise a response's body waits 40 ms for its headers to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def server_for(app: FastAPI) -> uvicorn.Server:
    config = uvicorn.Config(
        app,
        log_config=None,  # Its own would close the streams of every other log in the process.
        log_level="warning",
        ws="none",
        server_header=False,
        limit_concurrency=_MOST_CONNECTIONS,
        timeout_graceful_shutdown=5,
    )
    return uvicorn.Server(config)


def serve_until_stopped(app: FastAPI, listener: socket.socket) -> None:
    with suppress(KeyboardInterrupt):
        server_for(app).run([listener])
