"""The description of a member's training. It needs no Keras, and can go to another machine."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..backbones import BackboneSpec
from ..data.dataset import Dataset
from ..data.marks import PlacedMark
from ..settings.members import Member
from ..store.cache import Cache
from ..store.features import FeatureFiles
from ..store.model import MemberFiles
from ..store.records import MemberRecord
from ..store.run import Run
from ..store.tensors import TensorFile


@dataclass(frozen=True)
class MemberJob:
    """What is left to do for one member."""

    run: Run
    #: As it was asked for. Only the places of its weights are read from here.
    member: Member
    record: MemberRecord
    #: `None` for an ONNX file, which has no Keras network.
    spec: BackboneSpec | None
    dataset: Dataset
    #: Each image's file, by the hash of its content.
    images: Mapping[str, Path]
    cache: Cache
    #: The folds that are missing or damaged.
    folds: tuple[int, ...]
    #: Whether the run holds other work under this name, which must go first.
    replaces: bool
    #: Whether everything is there and whole.
    is_done: bool
    marks: Sequence[PlacedMark] = ()
    #: Where its starting files lie, by their names, while they are not in the run.
    stand_ins: Mapping[str, Path] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.record.name

    @property
    def files(self) -> MemberFiles:
        files = self.run.model.files_for(self.record)
        return replace(files, shared={files.folder / n: at for n, at in self.stand_ins.items()})

    @property
    def features(self) -> FeatureFiles:
        return self.run.features(self.name)

    def lacking(self, files: Sequence[TensorFile]) -> list[TensorFile]:
        """Those of its files that the run does not hold whole, or is about to remove."""
        return [file for file in files if self.replaces or not file.is_whole()]
