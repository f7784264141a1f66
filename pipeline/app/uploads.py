"""Takes an image from a request's body, with memory that does not grow with the clients."""

import asyncio
import base64
import json
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

from fastapi import HTTPException, Request
from python_multipart.multipart import File, parse_form
from starlette.requests import ClientDisconnect

from ..data.images.decode import UnreadableImage
from ..utils.threads import n_cores

Result = TypeVar("Result")

# Readers go by content. Only DICOM without a preamble also needs its suffix.
_NAME = "upload.dcm"
_MOST_AT_ONCE = 4
_DISCARD_SECONDS = 3


class Uploads:
    """Bodies wait on disk, and only a few are decoded at a time."""

    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self.limit = f"{max_bytes / 10**6:g} MB"
        self._workers = ThreadPoolExecutor(min(n_cores(), _MOST_AT_ONCE))

    async def process(self, request: Request, work: Callable[[Path], Result]) -> Result:
        """Call `work` on a file of the body, which is deleted afterwards."""
        with TemporaryDirectory(prefix="stackfold-") as folder:
            await self._save(request, path := Path(folder, _NAME))
            kind = request.headers.get("content-type", "")
            try:
                job = self._workers.submit(lambda: work(_unwrapped(path, kind)))
                return await asyncio.wrap_future(job)
            except UnreadableImage as error:
                reason = error.reason.replace(str(path), "the body")
                reason = reason.removesuffix(", or leave it out with --exclude")
                raise HTTPException(400, f"The image cannot be read: {reason}.") from error

    def close(self) -> None:
        self._workers.shutdown(cancel_futures=True)

    async def _save(self, request: Request, path: Path) -> None:
        chunks, size = request.stream(), int(request.headers.get("content-length", 0))
        with path.open("wb") as file:
            try:
                while size <= self.max_bytes and (chunk := await anext(chunks, b"")):
                    size = max(size, file.tell() + len(chunk))
                    file.write(chunk)
            except ClientDisconnect as error:
                raise HTTPException(400, "The body was cut short.") from error
        if not size:
            raise HTTPException(400, "The body is empty. Send the image's file as the body.")
        if size > self.max_bytes:
            # Closing while the client still sends would reset it before it reads the answer.
            if request.headers.get("connection", "").lower() == "close":
                await _discard(chunks)
            raise HTTPException(
                413, f"The image is over the limit of {self.limit}, which --max-upload sets."
            )


def _unwrapped(path: Path, content_type: str) -> Path:
    """Replaces a form or JSON by the image in it. The content decides, as clients' types vary."""
    with path.open("rb") as body:
        start = body.read(64).lstrip()
    if start.startswith(b"--") and content_type.lower().startswith("multipart/"):
        path.write_bytes(_file_in_form(path, content_type))
    elif start.startswith(b"{"):
        try:
            # A browser's data URL begins as in 'data:image/png;base64,'.
            text = json.loads(path.read_bytes())["image"].rpartition(",")[2]
            path.write_bytes(base64.urlsafe_b64decode(text + "=="))
        except (ValueError, KeyError, AttributeError, RecursionError) as error:
            raise HTTPException(400, 'JSON must hold the file as {"image": "BASE64"}.') from error
    return path


def _file_in_form(path: Path, content_type: str) -> bytes:
    files: list[File] = []
    with path.open("rb") as body, suppress(ValueError):
        parse_form({"Content-Type": content_type.encode("latin-1")}, body, None, files.append)
    with ExitStack() as opened:
        contents = [opened.enter_context(file.file_object) for file in files]
        if len(contents) != 1:
            raise HTTPException(400, f"A form must hold one file, and this has {len(contents)}.")
        contents[0].seek(0)
        return contents[0].read()


async def _discard(chunks: AsyncIterator[bytes]) -> None:
    with suppress(TimeoutError, ClientDisconnect):
        async with asyncio.timeout(_DISCARD_SECONDS):
            async for _ in chunks:
                pass
