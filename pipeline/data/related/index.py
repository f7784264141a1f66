"""What a model remembers of its training images, to know them and their relatives again."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from ..dataset import Dataset


@dataclass(frozen=True)
class TrainingIndex:
    """Hashes and signatures of the training images. It holds no name and no picture."""

    digests: frozenset[str]

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        return cls.of_digests(dataset.train.digests)

    @classmethod
    def of_digests(cls, digests: Iterable[str]) -> Self:
        return cls(frozenset(digests))

    def arrays(self) -> dict[str, np.ndarray]:
        """Arrays of plain numbers, which `restore` takes back."""
        packed = bytes.fromhex("".join(sorted(self.digests)))
        return {"digests": np.frombuffer(packed, np.uint8).reshape(-1, 16)}

    @classmethod
    def restore(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(frozenset(row.tobytes().hex() for row in arrays["digests"]))
