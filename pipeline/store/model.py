"""A run's `model/` folder: all that prediction needs."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from pydantic import BaseModel, ConfigDict

from ..settings.meta import MetaSettings
from ..settings.schema import Member
from ..stacking.decision import DecisionRule
from .files import read_arrays, read_json, reading, write_arrays, write_json

Record = TypeVar("Record", bound=BaseModel)


class MemberRecord(BaseModel):
    """What a member was trained with, and on."""

    model_config = ConfigDict(frozen=True)

    settings: Member
    weights_id: str
    data_fingerprint: str
    n_folds: int
    seed: int


class MetaChoice(BaseModel):
    """What fitting the second level decided."""

    model_config = ConfigDict(frozen=True)

    learner: str
    parameters: dict[str, Any]
    #: The members that the learner reads, in the order of its features.
    inputs: tuple[str, ...]
    image_features: bool
    temperature: float
    rule: DecisionRule
    leaderboard: list[dict[str, Any]]


class TrainingSummary(BaseModel):
    """What later scores are compared with. The scores are out of fold."""

    model_config = ConfigDict(frozen=True)

    class_sizes: tuple[int, ...]
    #: With the ends of its interval.
    stack: tuple[float, float, float]
    members: dict[str, float]
    #: The rivals get decision rules too, so that the stack is not credited with its rule.
    member_rules: dict[str, DecisionRule]
    mean_rule: DecisionRule
    #: Each input's share of what the meta-learner relies on.
    importance: dict[str, float]


class MetaRecord(BaseModel):
    model_config = ConfigDict(frozen=True)

    settings: MetaSettings
    choice: MetaChoice
    classes: tuple[str, ...]
    #: The members that were finished, each with the hash of its saved features.
    members: dict[str, str]
    white_level: float | None
    training: TrainingSummary


def _read_record(path: Path, kind: type[Record]) -> Record | None:
    with reading(path):
        return kind.model_validate(read_json(path)) if path.exists() else None


@dataclass(frozen=True)
class MemberModelFiles:
    folder: Path
    network_file: Path

    def record(self) -> MemberRecord | None:
        return _read_record(self.record_file, MemberRecord)

    def write_record(self, record: MemberRecord) -> None:
        write_json(self.record_file, record.model_dump(mode="json"))

    @property
    def record_file(self) -> Path:
        return self.folder / "member.json"

    def has_network(self) -> bool:
        return self.network_file.exists()

    def read_network(self) -> dict[str, np.ndarray]:
        """The weights that every fold starts from."""
        return read_arrays(self.network_file)

    def write_network(self, weights: Mapping[str, np.ndarray]) -> None:
        write_arrays(self.network_file, weights)

    def read_fold(self, fold: int) -> dict[str, np.ndarray]:
        """The weights that one fold trained."""
        return read_arrays(self._fold(fold))

    def write_fold(self, fold: int, weights: Mapping[str, np.ndarray]) -> None:
        write_arrays(self._fold(fold), weights)

    def _fold(self, fold: int) -> Path:
        return self.folder / f"fold{fold}.safetensors"


@dataclass(frozen=True)
class ModelFiles:
    folder: Path
    #: In a bundle, the members that use another member's copy of their network.
    borrowed: Mapping[str, str] = field(default_factory=dict)

    def member(self, name: str) -> MemberModelFiles:
        members = self.folder / "members"
        network = members / self.borrowed.get(name, name) / "network.safetensors"
        return MemberModelFiles(members / name, network)

    def member_records(self) -> dict[str, MemberRecord]:
        """Every member that has been started, by name."""
        names = sorted(path.name for path in self.folder.glob("members/*") if path.is_dir())
        return {name: record for name in names if (record := self.member(name).record())}

    def meta_record(self) -> MetaRecord | None:
        return _read_record(self._meta, MetaRecord)

    def read_meta_arrays(self) -> dict[str, np.ndarray]:
        return read_arrays(self._meta.with_suffix(".safetensors"))

    def read_conformal(self) -> dict[str, np.ndarray]:
        return read_arrays(self.folder / "conformal.safetensors")

    def withdraw_meta(self) -> None:
        self._meta.unlink(missing_ok=True)

    def write_meta(
        self,
        record: MetaRecord,
        arrays: Mapping[str, np.ndarray],
        conformal: Mapping[str, np.ndarray],
    ) -> None:
        write_arrays(self.folder / "conformal.safetensors", conformal)
        write_arrays(self._meta.with_suffix(".safetensors"), arrays)
        write_json(self._meta, record.model_dump(mode="json"))

    @property
    def _meta(self) -> Path:
        return self.folder / "meta.json"
