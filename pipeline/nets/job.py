"""The description of a member's training. It needs no Keras, and can be sent to another process."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from stackfold.data.dataset import Dataset
from stackfold.store.model import MemberRecord
from stackfold.store.run import Run


@dataclass(frozen=True)
class MemberJob:
    run: Run
    record: MemberRecord
    dataset: Dataset
    #: Each image's file, by the hash of its content.
    files: Mapping[str, Path]
    folds: tuple[int, ...]
    cache_root: Path
    device: str
