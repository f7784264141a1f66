"""The activation cache, which all runs share."""

import os
import uuid
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs

from stackfold.data.dataset import fingerprint
from stackfold.store.files import read_array, read_json, write_array, write_json


def cache_root() -> Path:
    chosen = os.environ.get("STACKFOLD_CACHE")
    return (
        Path(chosen).expanduser().resolve() if chosen else platformdirs.user_cache_path("stackfold")
    )


def unpacked_images_folder() -> Path:
    return cache_root() / "stackfold-images"


class ActivationCache:
    """One array per image, found by the image's content and by `key`: all else that shapes it.

    A chunk is an `.npy` file and a list of its images. The list is written last, so a chunk
    counts only once it is whole.
    """

    def __init__(self, root: Path, key: Mapping[str, Any]) -> None:
        self._folder = root / "stackfold-activations" / fingerprint(key)
        self._places: dict[str, tuple[Path, int]] = {}

    def __contains__(self, digest: str) -> bool:
        return digest in self._places

    def missing(self, digests: Iterable[str]) -> list[str]:
        """Look at what is on disk now, and list the images that are not."""
        self._places = {
            digest: (chunk, position)
            for index in sorted(self._folder.glob("*.json"))
            if (chunk := index.with_suffix(".npy")).exists()
            for position, digest in enumerate(read_json(index))
        }
        return [digest for digest in dict.fromkeys(digests) if digest not in self._places]

    def add(self, digests: Sequence[str], values: np.ndarray) -> None:
        chunk = self._folder / f"{uuid.uuid4().hex}.npy"
        write_array(chunk, values)
        write_json(chunk.with_suffix(".json"), list(digests))
        self._places |= {digest: (chunk, position) for position, digest in enumerate(digests)}

    def read(self, digests: Sequence[str]) -> np.ndarray:
        wanted: dict[Path, list[tuple[int, int]]] = {}
        for row, digest in enumerate(digests):
            chunk, position = self._places[digest]
            wanted.setdefault(chunk, []).append((row, position))
        result = np.empty(0)
        for chunk, pairs in wanted.items():
            # Mapping a chunk only while it is read keeps memory flat, however large the cache.
            values = read_array(chunk, mapped=True)
            if not len(result):
                result = np.empty((len(digests), *values.shape[1:]), values.dtype)
            rows, positions = np.array(pairs).T
            result[rows] = values[positions]
        return result
