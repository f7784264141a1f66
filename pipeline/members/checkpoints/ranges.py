"""Reads some of the tensors of a remote safetensors file, by HTTP range requests.

Such a file is the length of its header in 8 bytes, the header as JSON, and then the tensors.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from http import HTTPStatus

_LENGTH_BYTES = 8
_MAX_HEADER_BYTES = 100_000_000  # The format's own limit.
_REQUEST_BYTES = 32 * 2**20


class _NoRangeRequests(OSError):
    """The server answers with the whole file."""


@dataclass(frozen=True)
class Part:
    """A smaller safetensors file, made of a new header and (start, stop) spans of a remote one."""

    url: str
    header: bytes
    spans: list[tuple[int, int]]

    @property
    def n_bytes(self) -> int:
        return sum(stop - start for start, stop in self.spans)

    def chunks(self) -> Iterator[bytes]:
        yield len(self.header).to_bytes(_LENGTH_BYTES, "little") + self.header
        for start, stop in self.spans:
            for offset in range(start, stop, _REQUEST_BYTES):
                yield _read(self.url, offset, min(offset + _REQUEST_BYTES, stop))


def select(url: str, unused: tuple[str, ...]) -> Part | None:
    """All but the tensors that start with `unused`. `None` if that saves nothing, or cannot be."""
    try:
        length = int.from_bytes(_read(url, 0, _LENGTH_BYTES), "little")
    except _NoRangeRequests:
        return None
    if not 0 < length <= _MAX_HEADER_BYTES:
        raise OSError("The file is not in the safetensors format.")
    data_start = _LENGTH_BYTES + length
    entries = json.loads(_read(url, _LENGTH_BYTES, data_start))
    entries.pop("__metadata__", None)
    kept = {name: entry for name, entry in entries.items() if not name.startswith(unused)}
    if len(kept) == len(entries):
        return None

    spans: list[tuple[int, int]] = []
    position = 0
    for entry in sorted(kept.values(), key=lambda entry: entry["data_offsets"]):
        start, stop = (data_start + offset for offset in entry["data_offsets"])
        entry["data_offsets"] = [position, position + stop - start]
        position += stop - start
        if spans and spans[-1][1] == start:  # Neighbours share their requests.
            start = spans.pop()[0]
        spans.append((start, stop))
    header = json.dumps(kept).encode()
    return Part(url, header + b" " * (-len(header) % _LENGTH_BYTES), spans)


def _read(url: str, start: int, stop: int) -> bytes:
    from huggingface_hub import constants, hf_raise_for_status
    from huggingface_hub.utils import (  # type: ignore[attr-defined]
        build_hf_headers,
        http_stream_backoff,
    )

    wanted = {"Range": f"bytes={start}-{stop - 1}", "Accept-Encoding": "identity"}
    with http_stream_backoff(
        "GET",
        url,
        headers=build_hf_headers() | wanted,
        timeout=constants.HF_HUB_DOWNLOAD_TIMEOUT,
        follow_redirects=True,
        max_retries=2,
    ) as response:
        hf_raise_for_status(response)
        if response.status_code != HTTPStatus.PARTIAL_CONTENT:
            raise _NoRangeRequests("The server stopped answering range requests.")
        content = response.read()
    if len(content) != stop - start:
        raise OSError("The download was cut short.")
    return content
