"""Somebody else's ONNX file as a frozen network. The run keeps its own copy."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from ...backbones import BackboneSpec
from ...errors import StackfoldError
from ...settings.members import Member
from ...store.model import MemberFiles
from ...store.records import ONNX_FAMILY, MemberRecord
from ...store.tensors import TensorFile, as_array
from ...utils.hashing import content_digest
from .. import compiling
from ..device import Device
from ..job import MemberJob
from ..trained import TrainedMember
from .base import Context
from .frozen import Frozen, FrozenMember, has_moved

if TYPE_CHECKING:
    from ..maps.activation_maps import MemberMaps


class OnnxFile(Frozen):
    name = "onnx"

    def claims(self, member: Member) -> bool:
        return member.backbone.lower().endswith(".onnx")

    def find_spec(
        self, member: Member, own_backbones: Mapping[str, BackboneSpec], saved: MemberRecord | None
    ) -> None:
        if not (Path(member.backbone).is_file() or (saved and has_moved(member, saved))):
            raise StackfoldError(f"The backbone {member.backbone} does not exist.")

    def resolve(
        self,
        member: Member,
        spec: BackboneSpec | None,
        context: Context,
        saved: MemberRecord | None,
    ) -> MemberRecord:
        if saved and has_moved(member, saved):
            size, weights_id = saved.image_size, saved.weights_id
        else:
            from ...graphs.foreign import as_trunk, fixed_size

            # A file that takes only one size gets that, whatever the other members get.
            size = fixed_size(Path(member.backbone)) or self.image_size(member, 1, context)
            # Of the whole graph, since its weights may lie in a second file.
            weights_id = content_digest(as_trunk(Path(member.backbone), size))
        unasked = saved.precision if saved else "float32"  # It is run as it is.
        return context.record(
            member.model_copy(update={"depth": "head"}),
            kind=self.name,
            declaration={"family": ONNX_FAMILY},
            weights_id=weights_id,
            image_size=size,
            network_size=size,
            precision=unasked if member.precision == "auto" else member.precision,
        )

    def starting_files(self, files: MemberFiles) -> list[TensorFile]:
        return [files.trunk]

    def prepare(self, job: MemberJob) -> MemberFiles:
        files = compiling.in_cache(job.files, job.lacking([job.files.trunk]), None, job.cache)
        if not files.trunk.is_whole():
            from ...graphs.foreign import as_trunk
            from ...graphs.quantise import quantise

            job.cache.make_room(0)
            graph = as_trunk(Path(job.member.backbone), job.record.image_size)
            graph = quantise(graph) if job.record.precision == "int8" else graph
            files.trunk.write({"graph": as_array(graph)}, sync=False)
        return files

    def runs_in_keras(self, record: MemberRecord, device: Device) -> bool:
        return False

    def load(
        self, files: MemberFiles, spec: BackboneSpec | None, device: Device, batch_size: int
    ) -> TrainedMember:
        return _OnnxMember(files, self.trunk(files, spec, device, batch_size))


class _OnnxMember(FrozenMember):
    def why_not_exportable(self, form: str) -> str:
        if form == "onnx":
            return super().why_not_exportable(form)
        return f"{self.record.name} is an ONNX file, which cannot be exported as {form}."

    def _open_maps(self) -> "MemberMaps | None":
        try:
            return super()._open_maps()
        except Exception:  # ONNX Runtime's errors share no other base.
            return None  # The layers after its pool may not take a batch.
