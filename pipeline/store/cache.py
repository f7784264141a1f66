"""The cache that all runs share. Everything in it can be computed again."""

import os
import shutil
import threading
import time
import uuid
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import platformdirs
import safetensors

from ..errors import StackfoldError
from ..utils.hashing import fingerprint
from .files import DRAFT_SUFFIX, DamagedFile, reading
from .tensors import Arrays, TensorFile

# The root may be a folder of the user's, so only these are ever counted or removed.
_ACTIVATIONS = "stackfold-activations"
_IMAGES = "stackfold-images"
_MODELS = "stackfold-models"
_PARTS = (_ACTIVATIONS, _IMAGES, _MODELS)
_SPARE_BYTES = 100 * 10**6
_DRAFT_LIFETIME_SECONDS = 24 * 3600
_DIGESTS = "digests"


def readable_size(n_bytes: int) -> str:
    return f"{n_bytes / 1e9:.1f} GB" if n_bytes >= 1e9 else f"{n_bytes / 1e6:.1f} MB"


@dataclass(frozen=True)
class Cache:
    root: Path

    @classmethod
    def default(cls) -> Self:
        chosen = os.environ.get("STACKFOLD_CACHE")
        usual = platformdirs.user_cache_path("stackfold")
        return cls(Path(chosen).expanduser().resolve() if chosen else usual)

    @property
    def unpacked_images(self) -> Path:
        return self.root / _IMAGES

    def activations(self, key: Mapping[str, Any]) -> "ActivationCache":
        return ActivationCache(self.root / _ACTIVATIONS / fingerprint(key))

    def model_file(self, origin: str, code: str) -> TensorFile:
        """Converted weights or a compiled graph, as made by the version `code` of the code."""
        return TensorFile(
            self.root / _MODELS / f"{fingerprint([origin, code])}.safetensors", origin
        )

    def digests(self, data: str) -> TensorFile:
        """The hashes of the files of one data set."""
        return TensorFile(self.root / _ACTIVATIONS / f"{fingerprint(data)}.safetensors")

    def upgraded_copy(self, key: str) -> Path:
        """A place for the current form of an old model that must stay as it is."""
        return self.root / _MODELS / key

    def size(self) -> int:
        files = (path for part in _PARTS for path in (self.root / part).rglob("*"))
        return sum(path.stat().st_size for path in files if path.is_file())

    def clear(self) -> None:
        for part in _PARTS:
            if (self.root / part).exists():
                shutil.rmtree(self.root / part)

    def make_room(self, n_bytes: int) -> None:
        """Sweep up after killed processes, and refuse work that would fill the disk."""
        self.root.mkdir(parents=True, exist_ok=True)
        for folder in (f"{_ACTIVATIONS}/*", _MODELS):
            for draft in self.root.glob(f"{folder}/.*{DRAFT_SUFFIX}"):
                with suppress(FileNotFoundError):  # A live draft can be renamed at any moment.
                    if draft.stat().st_mtime < time.time() - _DRAFT_LIFETIME_SECONDS:
                        draft.unlink()
        free, needed = shutil.disk_usage(self.root).free, n_bytes + _SPARE_BYTES
        if free < needed:
            raise StackfoldError(
                f"The cache needs {readable_size(needed)} free in {self.root}, and there is "
                f"{readable_size(free)}. Run 'stackfold cache clear', or set STACKFOLD_CACHE to a "
                "folder on a larger disk."
            )


class ActivationCache:
    """Named arrays for each image, found by the hash of the image's file.

    They are stored in chunks that never change, so processes can add them side by side. A chunk's
    checksum is verified before its first use, and a damaged one is computed again.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        #: Each image's chunk, and its row in that.
        self._places: dict[str, tuple[Path, int]] = {}
        self._unverified: dict[Path, list[str]] = {}
        self._listed: set[str] = set()
        self._lock = threading.Lock()

    def missing(self, digests: Iterable[str]) -> list[str]:
        with self._lock:
            wanted = dict.fromkeys(digest for digest in digests if digest not in self._places)
            if wanted:
                self._list_new_chunks()
            for chunk, held in list(self._unverified.items()):
                if any(digest in wanted and digest not in self._places for digest in held):
                    del self._unverified[chunk]
                    if self._file(chunk).is_whole():
                        self._place(chunk, held)
                    else:
                        chunk.unlink(missing_ok=True)
            return [digest for digest in wanted if digest not in self._places]

    def add(self, digests: Sequence[str], arrays: Arrays) -> None:
        chunk = self._folder / f"{uuid.uuid4().hex}.safetensors"
        names = np.frombuffer(" ".join(digests).encode(), np.uint8)
        self._file(chunk).write({**arrays, _DIGESTS: names}, sync=False)
        with self._lock:
            self._listed.add(chunk.name)
            self._place(chunk, digests)

    def read(self, digests: Sequence[str], names: Sequence[str] | None = None) -> Arrays:
        """All arrays of these images, or those among `names`."""
        if self.missing(digests):
            raise self._vanished()
        wanted = defaultdict(list)
        for row, digest in enumerate(digests):
            chunk, position = self._places[digest]
            wanted[chunk].append((row, position))
        result: Arrays = {}
        for chunk, pairs in wanted.items():
            if not chunk.exists():
                raise self._vanished()
            # Only the wanted rows are read, so memory stays flat however large the cache.
            with safetensors.safe_open(chunk, "np") as file:
                for name in set(names or file.keys()).intersection(file.keys()) - {_DIGESTS}:
                    stored = file.get_slice(name)
                    for row, position in pairs:
                        values = stored[position]
                        if name not in result:
                            result[name] = np.empty((len(digests), *values.shape), values.dtype)
                        result[name][row] = values
        return result

    def _list_new_chunks(self) -> None:
        names = os.listdir(self._folder) if self._folder.is_dir() else []  # noqa: PTH208 (faster)
        for name in sorted({n for n in names if n.endswith(".safetensors")} - self._listed):
            self._listed.add(name)
            chunk = self._folder / name
            with suppress(DamagedFile), reading(chunk), safetensors.safe_open(chunk, "np") as file:
                self._unverified[chunk] = file.get_tensor(_DIGESTS).tobytes().decode().split()

    def _place(self, chunk: Path, digests: Sequence[str]) -> None:
        self._places |= {digest: (chunk, row) for row, digest in enumerate(digests)}

    def _file(self, chunk: Path) -> TensorFile:
        return TensorFile(chunk, self._folder.name)

    def _vanished(self) -> StackfoldError:
        return StackfoldError(
            f"Part of the cache in {self._folder.parent} is gone. If it was cleared, run the "
            "command again. On a Ray cluster, STACKFOLD_CACHE must be on shared storage."
        )
