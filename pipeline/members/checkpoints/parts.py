"""Finds the bytes that hold some of the tensors of a remote safetensors file.

Such a file is the length of its header in 8 bytes, the header as JSON, and then the tensors.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass

from . import transfer

_LENGTH_BYTES = 8
_MAX_HEADER_BYTES = 100_000_000  # The format's own limit.


@dataclass(frozen=True)
class Part:
    """A file made of a new header and (start, stop) spans of a remote one."""

    url: str
    header: bytes
    spans: list[tuple[int, int]]

    @property
    def n_bytes(self) -> int:
        return len(self.header) + sum(stop - start for start, stop in self.spans)

    def chunks(self, offset: int) -> Iterator[bytes]:
        """The content from `offset` on."""
        yield self.header[offset:]
        offset -= len(self.header)
        for start, stop in self.spans:
            yield from transfer.read(self.url, start + max(offset, 0), stop)
            offset -= stop - start


def select(url: str, unused: tuple[str, ...]) -> Part:
    """A safetensors file without the tensors whose names start with `unused`.

    Its hash is pinned, so its bytes must stay as they are, down to the header's spacing.
    """
    length = int.from_bytes(b"".join(transfer.read(url, 0, _LENGTH_BYTES)), "little")
    if not 0 < length <= _MAX_HEADER_BYTES:
        raise OSError("The file is not in the safetensors format.")
    data_start = _LENGTH_BYTES + length
    entries = json.loads(b"".join(transfer.read(url, _LENGTH_BYTES, data_start)))
    entries.pop("__metadata__", None)
    kept = {name: entry for name, entry in entries.items() if not name.startswith(unused)}

    spans: list[tuple[int, int]] = []
    position = 0
    for entry in sorted(kept.values(), key=lambda entry: entry["data_offsets"]):
        start, stop = (data_start + offset for offset in entry["data_offsets"])
        entry["data_offsets"] = [position, position + stop - start]
        position += stop - start
        if spans and spans[-1][1] == start:  # Neighbours share a request.
            start = spans.pop()[0]
        spans.append((start, stop))
    header = json.dumps(kept).encode()
    header += b" " * (-len(header) % _LENGTH_BYTES)
    return Part(url, len(header).to_bytes(_LENGTH_BYTES, "little") + header, spans)
