"""Safetensors files that carry their own checksum, so that damage is noticed on reading."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.numpy
import xxhash

from .files import DamagedFile, atomic, reading

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class TensorFile:
    """Named arrays on disk.

    `origin` is a fingerprint of what they were made from. It is part of the checksum, so a sound
    file from another model is refused like a damaged one.
    """

    path: Path
    origin: str = ""

    def write(self, arrays: Mapping[str, np.ndarray], sync: bool = True) -> None:
        arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
        checksum = self._checksum(arrays, arrays.__getitem__)
        with atomic(self.path, sync) as file:
            file.write(safetensors.numpy.save(arrays, {"checksum": checksum}))

    def read(self) -> Arrays:
        with reading(self.path):
            arrays = safetensors.numpy.load_file(self.path)
        if self._checksum(arrays, arrays.__getitem__) != self.stated_checksum():
            raise DamagedFile(self.path)
        return arrays

    def read_bytes(self, name: str) -> bytes:
        """A file's only array, of bytes. Through `read` they would be copied twice more."""
        stated = self.stated_checksum()
        with self.path.open("rb", buffering=0) as file:
            file.seek(int.from_bytes(file.read(8), "little"), os.SEEK_CUR)  # Past the header.
            content = file.readall()
        if self._checksum([name], lambda _: as_array(content)) != stated:
            raise DamagedFile(self.path)
        return content

    def is_whole(self) -> bool:
        """Reads one array at a time, so it needs little memory."""
        try:
            with reading(self.path), safetensors.safe_open(self.path, "np") as file:
                return self._checksum(file.keys(), file.get_tensor) == self.stated_checksum()
        except DamagedFile:
            return False

    def stated_checksum(self) -> str:
        with reading(self.path), safetensors.safe_open(self.path, "np") as file:
            return str((file.metadata() or {})["checksum"])

    def _checksum(self, names: Iterable[str], array_of: Callable[[str], np.ndarray]) -> str:
        state = xxhash.xxh3_128(self.origin.encode())
        for name in sorted(names):
            array = array_of(name)
            state.update(f"{name} {array.dtype} {array.shape}".encode())
            state.update(array.reshape(-1).view(np.uint8).data)
        return state.hexdigest()


def as_array(content: bytes) -> np.ndarray:
    return np.frombuffer(content, dtype=np.uint8)


def prefixed(prefix: str, arrays: Mapping[str, np.ndarray]) -> Arrays:
    return {f"{prefix}/{name}": array for name, array in arrays.items()}


def under(prefix: str, arrays: Mapping[str, np.ndarray]) -> Arrays:
    """The inverse of `prefixed`."""
    start = f"{prefix}/"
    return {name.removeprefix(start): a for name, a in arrays.items() if name.startswith(start)}
