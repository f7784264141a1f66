"""The cache that all runs share. Everything in it can be computed again."""

import os
import shutil
import time
import uuid
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs

from ..errors import StackfoldError
from ..utils.hashing import fingerprint
from .files import DRAFT_SUFFIX, read_array, read_json, write_array, write_json

# The root may be a folder of the user's, so only these two are ever counted or removed.
_ACTIVATIONS = "stackfold-activations"
_IMAGES = "stackfold-images"
_SPARE_BYTES = 100 * 10**6
_DRAFT_LIFETIME_SECONDS = 24 * 3600


def cache_root() -> Path:
    chosen = os.environ.get("STACKFOLD_CACHE")
    return (
        Path(chosen).expanduser().resolve() if chosen else platformdirs.user_cache_path("stackfold")
    )


def unpacked_images_folder() -> Path:
    return cache_root() / _IMAGES


def size(root: Path) -> int:
    files = (path for part in (_ACTIVATIONS, _IMAGES) for path in (root / part).rglob("*"))
    return sum(path.stat().st_size for path in files if path.is_file())


def readable_size(n_bytes: int) -> str:
    return f"{n_bytes / 1e9:.1f} GB" if n_bytes >= 1e9 else f"{n_bytes / 1e6:.1f} MB"


def clear(root: Path) -> None:
    for part in (_ACTIVATIONS, _IMAGES):
        if (root / part).exists():
            shutil.rmtree(root / part)


def make_room(root: Path, n_bytes: int) -> None:
    """Sweep up after killed processes, and refuse work that would fill the disk."""
    root.mkdir(parents=True, exist_ok=True)
    for draft in root.glob(f"{_ACTIVATIONS}/*/.*{DRAFT_SUFFIX}"):
        with suppress(FileNotFoundError):  # A live draft can be renamed at any moment.
            if draft.stat().st_mtime < time.time() - _DRAFT_LIFETIME_SECONDS:
                draft.unlink()
    free = shutil.disk_usage(root).free
    if free < n_bytes + _SPARE_BYTES:
        raise StackfoldError(
            f"The trunk cache needs {readable_size(n_bytes + _SPARE_BYTES)} free in {root}, "
            f"and there is {readable_size(free)}. Run 'stackfold cache clear', or set "
            "STACKFOLD_CACHE to a folder on a larger disk."
        )


class ActivationCache:
    """One array per image, found by the image's content and by `key`: all else that shapes it.

    A chunk is an `.npy` file and a list of its images. The list is written last, so a chunk
    counts only once it is whole. Chunks never change, so processes can add them side by side.
    """

    def __init__(self, root: Path, key: Mapping[str, Any]) -> None:
        self._folder = root / _ACTIVATIONS / fingerprint(key)
        self._places: dict[str, tuple[Path, int]] = {}
        self._seen: set[str] = set()

    def missing(self, digests: Iterable[str]) -> list[str]:
        names = os.listdir(self._folder) if self._folder.is_dir() else []  # noqa: PTH208 (faster)
        for name in sorted({name for name in names if name.endswith(".json")} - self._seen):
            self._seen.add(name)
            chunk = (self._folder / name).with_suffix(".npy")
            with suppress(StackfoldError):  # A damaged chunk is simply computed again.
                read_array(chunk, mapped=True)
                listed = read_json(self._folder / name)
                self._places |= {digest: (chunk, row) for row, digest in enumerate(listed)}
        return [digest for digest in dict.fromkeys(digests) if digest not in self._places]

    def add(self, digests: Sequence[str], values: np.ndarray) -> None:
        chunk = self._folder / f"{uuid.uuid4().hex}.npy"
        write_array(chunk, values)
        write_json(chunk.with_suffix(".json"), list(digests))

    def read(self, digests: Sequence[str]) -> np.ndarray:
        if any(digest not in self._places for digest in digests) and self.missing(digests):
            raise self._vanished()
        wanted: dict[Path, list[tuple[int, int]]] = {}
        for row, digest in enumerate(digests):
            chunk, position = self._places[digest]
            wanted.setdefault(chunk, []).append((row, position))
        result = np.empty(0)
        for chunk, pairs in wanted.items():
            if not chunk.exists():
                raise self._vanished()
            # Mapping a chunk only while it is read keeps memory flat, however large the cache.
            values = read_array(chunk, mapped=True)
            if not len(result):
                result = np.empty((len(digests), *values.shape[1:]), values.dtype)
            rows, positions = np.array(pairs).T
            result[rows] = values[positions]
        return result

    def _vanished(self) -> StackfoldError:
        return StackfoldError(
            f"Part of the cache in {self._folder.parent} is gone. If it was cleared, run the "
            "command again. On a Ray cluster, STACKFOLD_CACHE must be on shared storage."
        )
