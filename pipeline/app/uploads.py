"""Takes an image from a request's body, with memory that does not grow with the clients."""

import asyncio
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

from fastapi import HTTPException, Request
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
            try:
                return await asyncio.wrap_future(self._workers.submit(work, path))
            except UnreadableImage as error:
                reason = error.reason.replace(str(path), "the body")
                reason = reason.removesuffix(", or leave it out with --exclude")
                if request.headers.get("content-type", "").startswith("multipart/"):
                    reason += ". Send the file itself as the body, and not a form"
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


async def _discard(chunks: AsyncIterator[bytes]) -> None:
    with suppress(TimeoutError, ClientDisconnect):
        async with asyncio.timeout(_DISCARD_SECONDS):
            async for _ in chunks:
                pass
