"""The description of a member's training. It needs no Keras, and can go to another machine."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from stackfold.backbones.spec import BackboneSpec
from stackfold.data.dataset import Dataset
from stackfold.store.model import MemberRecord
from stackfold.store.run import Run


@dataclass(frozen=True)
class MemberJob:
    run: Run
    record: MemberRecord
    backbone: BackboneSpec
    dataset: Dataset
    #: Each image's file, by the hash of its content.
    files: Mapping[str, Path]
    folds: tuple[int, ...]
    cache_root: Path
    device: str


@dataclass(frozen=True)
class TrunkPlan:
    """The images that are not cached yet, and the disk space that they will take."""

    chunks: list[list[str]]
    n_bytes: int
