"""The folder's images, which are read in the background."""

import threading
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..errors import first_line
from ..utils.hashing import file_digest
from .catalog import Item

# Small, so that the first images come soon, and so does a stop.
_BLOCK_IMAGES = 32


class Reading(NamedTuple):
    """What a network makes of an image."""

    embedding: np.ndarray
    #: These come only from a trained model.
    probabilities: np.ndarray | None = None
    unfamiliar: bool | None = None


#: From files by their digests to the reading of each, or to the reason why it has none.
Reader = Callable[[Mapping[str, Path]], Mapping[str, Reading | str]]


def digest_of(path: Path) -> str:
    """The file is read again only once it has changed."""
    status = path.stat()
    return _digest(path, status.st_size, status.st_mtime_ns)


@lru_cache(maxsize=2**20)
def _digest(path: Path, size: int, changed: int) -> str:
    return file_digest(path)


class Pool:
    """It can be used while it is still being read.

    Args:
        read: is called with one block of files at a time.
        refused: the reason why a file is not to be offered, by its digest.
    """

    def __init__(self, read: Reader, refused: Mapping[str, str]) -> None:
        self._read, self._refused = read, refused
        self._by_digest: dict[str, Reading | str] = {}
        #: By the images' keys.
        self.readings: dict[str, Reading] = {}
        #: Why an image is not offered, by its key.
        self.refusals: dict[str, str] = {}
        self.n_files = self.n_read = 0
        #: What it is doing, if anything.
        self.task: str | None = None
        self.error: str | None = None
        self._job: object = None
        self._working, self._reading = threading.Lock(), threading.Lock()

    def start(self, listing: Callable[[], Sequence[Item]]) -> None:
        """Go through the images of `listing`, which may be slow, in place of earlier work."""
        self._job = job = object()
        self.task, self.error = self.task or "Looking through the folder", None
        threading.Thread(target=self._work, args=[job, listing], daemon=True).start()

    def stop(self) -> None:
        self._job = None
        with self._reading:
            self.task = None

    def _work(self, job: object, listing: Callable[[], Sequence[Item]]) -> None:
        with self._working:
            try:
                items = listing() if job is self._job else []
                first_with: dict[str, Item] = {}
                for start in range(0, len(items), _BLOCK_IMAGES):
                    with self._reading:
                        if job is not self._job:
                            return
                        self.task, self.n_files, self.n_read = "Reading images", len(items), start
                        self._read_block(items[start : start + _BLOCK_IMAGES], first_with)
            except Exception as error:  # Nobody else would hear of it, and the page would wait on.
                self.error = first_line(error)
            if job is self._job:
                self.task, self.n_read = None, self.n_files

    def _read_block(self, items: Sequence[Item], first_with: dict[str, Item]) -> None:
        digests, found = {}, dict[Item, Reading | str]()
        for item in items:
            try:
                digest = digest_of(Path(item.path))
            except OSError as error:
                found[item] = error.strerror or "it cannot be read"
                continue
            if reason := item.refusal or self._refused.get(digest):
                found[item] = reason
            elif (first := first_with.setdefault(digest, item)) is not item:
                found[item] = f"it is identical to {first.id}"
            else:
                digests[item] = digest
        if new := {d: Path(item.path) for item, d in digests.items() if d not in self._by_digest}:
            self._by_digest |= self._read(new)
        found |= {item: self._by_digest[digest] for item, digest in digests.items()}
        for item, outcome in found.items():
            if isinstance(outcome, str):
                self.refusals[item.key] = outcome
                self.readings.pop(item.key, None)
            else:
                self.readings[item.key] = outcome
                self.refusals.pop(item.key, None)
