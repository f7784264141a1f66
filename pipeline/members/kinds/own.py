"""A user's own `KerasMember`. Only its builder can make it, and Keras makes all its passes."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from ...backbones import BackboneSpec
from ...errors import StackfoldError
from ...settings.members import OWN_BACKBONE, USUAL_SIDE, Member
from ...store.cache import ActivationCache
from ...store.model import MemberFiles
from ...store.records import OWN_FAMILY, MemberRecord
from ...store.tensors import TensorFile
from ..device import Device, seeded
from ..job import MemberJob
from ..sizes import Size
from ..trained import TrainedMember
from ..training import Trainer
from ..trunks import build_network
from .base import Context
from .fine_tuned import FineTuned, TailTrainer, TunedMember

if TYPE_CHECKING:
    from ..fine_tuning import FineTuner
    from ..network import Network


class Own(FineTuned):
    name = "own"
    needs_builder = True

    def claims(self, member: Member) -> bool:
        return member.backbone == OWN_BACKBONE

    def find_spec(
        self, member: Member, own_backbones: Mapping[str, BackboneSpec], saved: MemberRecord | None
    ) -> BackboneSpec:
        if member.name not in own_backbones:
            raise _no_builder(member.name, "among the backbones")
        is_saved = saved is not None and saved.kind == self.name
        return _as_saved(own_backbones[member.name], saved if is_saved else None)

    def resolve(
        self,
        member: Member,
        spec: BackboneSpec | None,
        context: Context,
        saved: MemberRecord | None,
    ) -> MemberRecord:
        is_saved = saved is not None and saved.kind == self.name
        declaration = saved.declaration if saved and is_saved else {"family": OWN_FAMILY}
        record = super().resolve(member, spec, context, saved)
        return record.model_copy(update={"declaration": declaration})

    def image_size(self, member: Member, min_side: int, context: Context) -> Size:
        return member.image_size or (USUAL_SIDE, USUAL_SIDE)  # Its builder may take no other shape.

    def cheaper_forms(self, job: MemberJob) -> list[tuple[Member, float]]:
        return []

    def starting_files(self, files: MemberFiles) -> list[TensorFile]:
        return []

    def prepare(self, job: MemberJob) -> MemberFiles:
        return job.files

    def runs_in_keras(self, record: MemberRecord, device: Device) -> bool:
        return True

    def trainer(self, job: MemberJob, activations: ActivationCache, device: Device) -> Trainer:
        return _OwnTrainer(job, activations, device, self)

    def load(
        self, files: MemberFiles, spec: BackboneSpec | None, device: Device, batch_size: int
    ) -> TrainedMember:
        if spec is None:
            raise _no_builder(files.record.name, "to StackClassifier.load")
        trunk = self.trunk(files, spec, device, batch_size)
        return _OwnMember(files, trunk, _as_saved(spec, files.record), device, batch_size)

    def network(self, files: MemberFiles, spec: BackboneSpec | None, device: Device) -> "Network":
        assert spec is not None
        return build_network(files.record, _as_saved(spec, files.record), device)


def _as_saved(spec: BackboneSpec, record: MemberRecord | None) -> BackboneSpec:
    """An old run's record says how the model's output was read then."""
    return replace(spec, architecture=record.declaration.get("architecture", {}) if record else {})


def _no_builder(name: str, place: str) -> StackfoldError:
    return StackfoldError(
        f"{name} is a Keras model of your own, and a run stores no code. In Python, pass its "
        f"KerasMember {place}."
    )


class _OwnTrainer(TailTrainer):
    def _reset(self, rng: np.random.Generator) -> None:
        # Only its builder knows how a user's model starts, and what state it keeps.
        with seeded(int(rng.integers(2**31))):
            self._network = build_network(self.record, self.job.spec, self.device)
        self._tuner = None

    def _new_tuner(self) -> "FineTuner":
        from ..fine_tuning import FineTuner

        return FineTuner(self._network, 0, len(self.job.dataset.classes), as_built=True)

    def _compile_tail(self) -> bytes:
        return b""


class _OwnMember(TunedMember):
    def why_not_exportable(self, form: str) -> str:
        if form == "keras":
            return super().why_not_exportable(form)
        return (
            f"{self.record.name} is a Keras model of your own, which cannot be exported as {form}."
        )

    def _open_maps(self) -> None:
        return None
