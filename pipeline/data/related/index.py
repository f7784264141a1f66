"""What a model remembers of its training images, to know them and their relatives again."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Self

import numpy as np

from ..dataset import Dataset
from .keys import group_key

SKETCH_LENGTH = 32
#: How many of each picture's key points are kept.
N_KEPT_POINTS = 16
_DIGEST_BYTES = 16


def _no_rows() -> np.ndarray:
    return np.zeros(0, np.int64)


@dataclass(frozen=True, eq=False)
class TrainingIndex:
    """Hashes and signatures of the training images, about 700 bytes for each.

    It goes wherever the model goes, so it holds no path, name or picture.

    Example:
        np.savez(file, **index.arrays())
        index = TrainingIndex.restore(np.load(file))
    """

    #: (files, 16): the hashes of the files' content.
    digests: np.ndarray
    #: Hashes of the groups that were given or read from an identifying column...
    groups: np.ndarray = field(default_factory=_no_rows)
    #: ...of the same groups along with their column's header, where that is known...
    cells: np.ndarray = field(default_factory=_no_rows)
    #: ...and of the folders and stems that may be a group's name.
    guesses: np.ndarray = field(default_factory=_no_rows)
    #: The `--group-pattern` that gave the groups, in UTF-8.
    pattern: np.ndarray = field(default_factory=_no_rows)
    #: For each distinct picture: its sketch, its strongest key points and its unit.
    sketches: np.ndarray = field(default_factory=_no_rows)
    points: np.ndarray = field(default_factory=_no_rows)
    units: np.ndarray = field(default_factory=_no_rows)

    @classmethod
    def of(
        cls, dataset: Dataset, group_column: str | None = None, group_pattern: str | None = None
    ) -> Self:
        """For a run that saved no index. Its groups were given, perhaps by a column or pattern."""
        names = {s.group for s in dataset.samples if s.group and s.fold is not None}
        return replace(
            cls.of_digests(dataset.train.digests),
            groups=hashed((name, "") for name in names),
            cells=hashed((name, group_column) for name in names if group_column),
        ).with_pattern(group_pattern)

    @classmethod
    def of_digests(cls, digests: Iterable[str]) -> Self:
        """For a bundle that saved no index. It knows only identical files."""
        packed = bytes.fromhex("".join(sorted(set(digests))))
        return cls(np.frombuffer(packed, np.uint8).reshape(-1, _DIGEST_BYTES))

    def with_pattern(self, group_pattern: str | None) -> Self:
        return replace(self, pattern=np.array(list((group_pattern or "").encode()), np.uint8))

    @property
    def group_pattern(self) -> str:
        return self.pattern.tobytes().decode()

    def arrays(self) -> dict[str, np.ndarray]:
        """Arrays of whole numbers, which `restore` takes back."""
        return {part.name: getattr(self, part.name) for part in fields(self)}

    @classmethod
    def restore(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(**{part.name: arrays[part.name] for part in fields(cls)})

    def has_files(self, digests: Iterable[str]) -> np.ndarray:
        known = {row.tobytes().hex() for row in self.digests}
        return np.array([digest in known for digest in digests], dtype=bool)


def hashed(groups: Iterable[tuple[str, str]]) -> np.ndarray:
    """The sorted hashes of (name, column) pairs."""
    return np.array(sorted({group_key(name, column) for name, column in groups}), np.int64)
