"""A run's `model/` folder, or a bundle: all that prediction needs."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from ..errors import StackfoldError
from ..learners.neighbours import Neighbours
from ..stacking.stack import Stack
from ..utils.hashing import content_digest, file_digest
from .files import as_json, read_json, reading, write_bytes, write_json
from .records import MemberRecord, ModelRecord, Record
from .tensors import TensorFile, under

Kind = TypeVar("Kind", bound=Record)

NEIGHBOURS = "neighbours"


def _read_record(path: Path, kind: type[Kind]) -> Kind:
    with reading(path):
        return kind.model_validate(read_json(path))


@dataclass(frozen=True)
class MemberFiles:
    """A member's weights, as `record` describes them. Another member's files count as damaged."""

    folder: Path
    record: MemberRecord
    #: Files that stand in for its own: in the cache, or those which a bundle's members share.
    shared: Mapping[Path, Path] = field(default_factory=dict)

    @property
    def network(self) -> TensorFile:
        """The Keras weights that every fold starts from. A run omits those that can be fetched."""
        return self._file("network", self.record.network_fingerprint)

    @property
    def trunk(self) -> TensorFile:
        """The frozen layers as an ONNX graph."""
        return self._file("trunk", self.record.trunk_fingerprint)

    def fold(self, fold: int) -> TensorFile:
        """What one fold trained: its head, and any tail as Keras weights and as a graph."""
        return self._file(f"fold{fold}", f"{self.record.fingerprint()}/{fold}")

    def neighbours(self) -> Neighbours | None:
        """They lie in the first fold's file. Format 1 has none."""
        return Neighbours.restore(under(NEIGHBOURS, self.fold(0).read()))

    def write_record(self) -> None:
        write_json(self.folder / "member.json", self.record.model_dump(mode="json"))

    def _file(self, stem: str, origin: str) -> TensorFile:
        path = self.folder / f"{stem}.safetensors"
        return TensorFile(self.shared.get(path, path), origin)


@dataclass(frozen=True)
class ModelFiles:
    folder: Path
    shared: Mapping[Path, Path] = field(default_factory=dict)

    # Members

    def member_folder(self, name: str) -> Path:
        return self.folder / "members" / name

    def member_names(self) -> list[str]:
        """Every member that has been started."""
        return sorted(path.name for path in self.folder.glob("members/*") if path.is_dir())

    def has_member(self, name: str) -> bool:
        return (self.member_folder(name) / "member.json").exists()

    def member(self, name: str) -> MemberFiles:
        return self.files_for(_read_record(self.member_folder(name) / "member.json", MemberRecord))

    def files_for(self, record: MemberRecord) -> MemberFiles:
        return MemberFiles(self.member_folder(record.name), record, self.shared)

    # The stack

    def has_stack(self) -> bool:
        return self._record.exists() or self._record.with_suffix(".safetensors").exists()

    def record(self) -> ModelRecord:
        if not self.has_stack():
            raise StackfoldError("The run has no meta-learner yet. Run 'stackfold train-meta'.")
        return _read_record(self._record, ModelRecord)

    def stack(self) -> Stack:
        record = self.record()
        return Stack.restore(record.stack, self._arrays(self.digest()).read())

    def digest(self) -> str:
        """Changes whenever the stack does. It is empty if there is none."""
        return file_digest(self._record) if self._record.exists() else ""

    def write_stack(self, record: ModelRecord, stack: Stack) -> None:
        content = as_json(record.model_dump(mode="json"))
        self._arrays(content_digest(content)).write(stack.arrays())
        write_bytes(self._record, content)

    @property
    def training_index(self) -> TensorFile:
        """Hashes and signatures by which the training images are known again."""
        return TensorFile(self.folder / "training.safetensors")

    def _arrays(self, record_digest: str) -> TensorFile:
        return TensorFile(self._record.with_suffix(".safetensors"), record_digest)

    @property
    def _record(self) -> Path:
        return self.folder / "meta.json"
