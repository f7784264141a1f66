"""Reads a remote file over a connection that may drop.

The hub's client cannot fetch part of a file, and starts again when a command is run again. So its
session, with the user's token and proxy, is used for range requests here.
"""

import time
from collections.abc import Iterator
from http import HTTPStatus
from typing import TYPE_CHECKING

from ...errors import first_line
from ...utils.log import logger

if TYPE_CHECKING:
    from huggingface_hub import HfFileMetadata

#: Seconds to wait after each failure in a row. Any progress starts the list again.
PAUSES = (1, 2, 4, 8, 15, 30)


def metadata(url: str) -> "HfFileMetadata":
    """A file's size and hash. With no connection at all, this gives up quickly."""
    from huggingface_hub import get_hf_file_metadata

    pauses = iter(PAUSES[:2])
    while True:
        try:
            return get_hf_file_metadata(url)
        except Exception as error:
            _pause_or_raise(error, next(pauses, None))


def read(url: str, start: int, stop: int) -> Iterator[bytes]:
    """The bytes from `start` up to `stop`, in chunks."""
    pauses = iter(PAUSES)
    while start < stop:
        try:
            for chunk in _request(url, start, stop):
                start, pauses = start + len(chunk), iter(PAUSES)
                yield chunk
        except Exception as error:
            _pause_or_raise(error, next(pauses, None))


def _request(url: str, start: int, stop: int) -> Iterator[bytes]:
    from huggingface_hub import constants, get_session, hf_raise_for_status
    from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

    wanted = {"Range": f"bytes={start}-{stop - 1}", "Accept-Encoding": "identity"}
    with get_session().stream(
        "GET",
        url,
        headers=build_hf_headers() | wanted,
        timeout=constants.HF_HUB_DOWNLOAD_TIMEOUT,
        follow_redirects=True,
    ) as response:
        hf_raise_for_status(response)
        # Some mirrors ignore the range, and send the whole file.
        position = start if response.status_code == HTTPStatus.PARTIAL_CONTENT else 0
        for chunk in response.iter_bytes():
            if useful := chunk[max(start - position, 0) : stop - position]:
                yield useful
            position += len(chunk)
            if position >= stop:
                return
    raise EOFError("The answer was cut short.")


def _pause_or_raise(error: Exception, pause: float | None) -> None:
    # A refusal and offline mode are OSErrors. The failures of a connection are not.
    status = getattr(getattr(error, "response", None), "status_code", HTTPStatus.OK)
    is_busy = status == HTTPStatus.TOO_MANY_REQUESTS or status >= HTTPStatus.INTERNAL_SERVER_ERROR
    if pause is None or (isinstance(error, OSError) and not is_busy):
        raise error
    logger.info(f"The connection failed ({first_line(error)}). Trying again in {pause} s")
    time.sleep(pause)
