"""A frozen network, with a learner on its pooled features as each fold's head."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ... import backbones, learners
from ...backbones import BackboneSpec
from ...errors import StackfoldError
from ...learners.base import ExportableModel, Model, Problem
from ...learners.neighbours import Neighbours
from ...learners.ops import NUMPY, Ops, Tensor, mean
from ...learners.threads import one_blas_thread
from ...settings.members import AUTO, PRETRAINED, Member
from ...store.cache import ActivationCache
from ...store.model import MemberFiles
from ...store.records import MemberRecord
from ...store.tensors import Arrays, TensorFile
from ...utils.threads import in_threads
from .. import checkpoints, compiling
from ..device import Device
from ..job import MemberJob
from ..sizes import Size, automatic_size, shrunk
from ..trained import Explained, Exported, FoldModel, MemberOutput, Networks, TrainedMember
from ..training import Advance, Trainer
from ..trunks import CHUNK_IMAGES, Forward, Trunk, build_network, pooled_features
from .base import Context, Kind

if TYPE_CHECKING:
    from ..maps.activation_maps import MemberMaps
    from ..network import Network

#: What is left of a network's gain at a smaller side. Pretrained networks lose much below 160.
_GAIN_AT_SIDE = {224: 1.0, 192: 0.8, 160: 0.55, 128: 0.22, 96: 0.06, 64: 0.01}
# What the heads that are fitted side by side may take together, and one's copies of its features.
_HEADS_MEMORY_BYTES = 2 * 10**9
_COPIES_PER_HEAD = 3


class Frozen(Kind):
    name = "frozen"

    def claims(self, member: Member) -> bool:
        return True

    def find_spec(
        self, member: Member, own_backbones: Mapping[str, BackboneSpec], saved: MemberRecord | None
    ) -> BackboneSpec | None:
        """A member that is in the run keeps its declaration, such as its pooling and revision."""
        if saved and (saved.backbone == member.backbone or has_moved(member, saved)):
            spec = backbones.from_declaration(saved.declaration)
        else:
            spec = checkpoints.find(member.backbone)
        if member.image_size and min(member.image_size) < spec.min_side:
            raise StackfoldError(
                f"{spec.name} needs images of at least {spec.min_side} pixels a side. "
                "Raise --image-size."
            )
        return spec

    def resolve(
        self,
        member: Member,
        spec: BackboneSpec | None,
        context: Context,
        saved: MemberRecord | None,
    ) -> MemberRecord:
        assert spec is not None
        size = self.image_size(member, spec.min_side, context)
        return context.record(
            member,
            kind=self.name,
            declaration=spec.declaration(),
            weights_id=checkpoints.identify(spec, member.weights, context.config.split.seed),
            image_size=size,
            network_size=shrunk(size, member.shrink, spec) if member.shrink < 1 else size,
            precision=self.precision(member, context, saved),
        )

    def image_size(self, member: Member, min_side: int, context: Context) -> Size:
        rows, columns = automatic_size(context.inventory.typical_size, member.max_resolution)
        return member.image_size or (max(rows, min_side), max(columns, min_side))

    def precision(self, member: Member, context: Context, saved: MemberRecord | None) -> str:
        if member.precision != AUTO:
            return member.precision
        if saved:
            return saved.precision
        return "int8" if context.device().kind == "cpu" else "float32"

    def cheaper_forms(self, job: MemberJob) -> list[tuple[Member, float]]:
        wanted, side = job.member, math.sqrt(math.prod(job.record.image_size))
        if job.spec is None or wanted.image_size:  # A chosen size may be what shows the details.
            return []
        # The network shrinks its input, so that all members still take the same one.
        return [
            (wanted.model_copy(update={"shrink": round(smaller / side, 2), "flips": False}), gain)
            for smaller, gain in _GAIN_AT_SIDE.items()
            if job.spec.min_side <= smaller < 0.9 * side * wanted.shrink
        ]

    def starting_files(self, files: MemberFiles) -> list[TensorFile]:
        return [files.trunk] if files.record.is_fetchable else [files.network, files.trunk]

    def prepare(self, job: MemberJob) -> MemberFiles:
        assert job.spec is not None
        lacking = job.lacking(self.starting_files(job.files))
        return compiling.compiled(job.files, lacking, job.spec, job.member.weights, job.cache)

    def runs_in_keras(self, record: MemberRecord, device: Device) -> bool:
        """A GPU has no int8 layers, and heads that were fitted on them go wrong on any others."""
        return device.kind == "gpu" and record.precision == "float32"

    def trunk(
        self, files: MemberFiles, spec: BackboneSpec | None, device: Device, batch_size: int
    ) -> Trunk:
        if self.runs_in_keras(files.record, device):
            return Trunk.in_keras(self.network(files, spec, device), self.outputs, batch_size)
        return Trunk.compiled(files, self.outputs)

    def trainer(self, job: MemberJob, activations: ActivationCache, device: Device) -> Trainer:
        return HeadTrainer(job, activations, device)

    def load(
        self, files: MemberFiles, spec: BackboneSpec | None, device: Device, batch_size: int
    ) -> TrainedMember:
        return FrozenMember(files, self.trunk(files, spec, device, batch_size))

    def network(self, files: MemberFiles, spec: BackboneSpec | None, device: Device) -> "Network":
        record = files.record
        network = build_network(record, spec, device)
        if record.is_fetchable and not files.network.is_whole():
            size = record.network_size
            checkpoints.initialise(network.spec, network.body, size, PRETRAINED, record.seed)
        else:
            network.assign(files.network.read())
        return network


def has_moved(member: Member, saved: MemberRecord) -> bool:
    """Whether it came from a file or folder that is gone. The run has its own copy."""
    path = Path(member.backbone)
    return saved.backbone == path.name and path.is_absolute() and not path.exists()


class HeadTrainer(Trainer):
    """Fits the folds' heads side by side. It needs no Keras."""

    def train_folds(self, folds: Sequence[int], advance: Advance) -> None:
        def train(fold: int) -> None:
            started = time.monotonic()
            head = self.fit(np.flatnonzero(self.train.folds != fold))
            self._save(fold, FoldModel(head, {}), None, {"seconds": time.monotonic() - started})

        fold_bytes = _COPIES_PER_HEAD * self.features.nbytes
        with one_blas_thread():
            for _ in in_threads(train, folds, max(1, _HEADS_MEMORY_BYTES // fold_bytes)):
                advance(1)

    @cached_property
    def features(self) -> np.ndarray:
        """Of every training row. They depend on no label, so all folds share them."""
        return self._features(self.train.digests, None)

    def problem(self, rows: np.ndarray) -> Problem:
        return Problem(
            features=self.features[rows],
            labels=self.train.labels[rows],
            units=self.train.units[rows],
            n_classes=len(self.job.dataset.classes),
            seed=self.record.seed,
            balanced=self.record.class_weights,
        )

    def fit(self, rows: np.ndarray) -> Model:
        """A head, from these training rows alone."""
        learner, problem = learners.get(self.record.head, self.record.task), self.problem(rows)
        return learner.fit(problem, learner.search(problem, self.record.head_search))

    def _save(self, fold: int, model: FoldModel, tail: Forward | None, log: dict[str, Any]) -> None:
        features = self._features(self.predicted(fold), tail)
        if fold == 0:
            of_test = features[len(features) - len(self.job.dataset.test) :]
            model = replace(model, neighbours=self._neighbours(tail, of_test))
        self.save(fold, model.arrays(), model.head.predict_proba(features), log)

    def _neighbours(self, tail: Forward | None, of_test: np.ndarray) -> Neighbours:
        """In the first fold's features. A tail has trained on all rows but that fold's own."""
        train = self.train
        features = self._features(train.digests, tail) if tail else self.features
        unseen = np.flatnonzero(train.folds == 0) if tail else np.arange(len(train))
        return Neighbours.fit(features, train.units, unseen, of_test, self.record.seed)

    def _features(self, digests: Sequence[str], tail: Forward | None) -> np.ndarray:
        starts = range(0, len(digests), CHUNK_IMAGES)
        chunks = (self.activations.read(digests[at : at + CHUNK_IMAGES]) for at in starts)
        return np.vstack([pooled_features(chunk, tail) for chunk in chunks])


class FrozenMember(TrainedMember):
    def __init__(self, files: MemberFiles, trunk: Trunk) -> None:
        super().__init__(files, trunk)
        folds = (files.fold(fold).read() for fold in range(self.record.n_folds))
        self.folds = [FoldModel.restore(arrays, self.restore_head) for arrays in folds]

    def restore_head(self, arrays: Arrays) -> Model:
        return learners.get(self.record.head, self.record.task).restore(arrays)

    def classify(self, activations: Arrays) -> MemberOutput:
        return self._from_features([pooled_features(activations, None)] * len(self.folds))

    def why_not_exportable(self, form: str) -> str:
        if form in learners.get(self.record.head).formats:
            return ""
        known = [name for name, other in learners.registry().items() if form in other.formats]
        return (
            f"The head {self.record.head} of {self.record.name} cannot be exported as {form}. "
            f"These can: {', '.join(known)}."
        )

    def export(self, ops: Ops, networks: Networks, views: Sequence[Tensor]) -> Exported:
        by_fold, distance = [], None
        all_features = self._exported_features(ops, networks, views)
        for fold, features in zip(self.folds, all_features, strict=True):
            assert isinstance(fold.head, ExportableModel)
            by_fold.append(fold.head.forward(ops, features))
            if fold.neighbours:
                distance = partial(_distance, ops, fold.neighbours, features)
        return Exported(by_fold, distance)

    @property
    def can_explain(self) -> bool:
        return self.maps is not None

    def explain(self, pixels: np.ndarray) -> Explained:
        assert self.maps is not None
        trace = self.maps.trace(pixels)
        # The trace saves a second pass, unless Keras would make that, which differs a little.
        in_keras = self.trunk.is_in_keras
        output = self.predict(pixels[None]) if in_keras else self._from_features(trace.features)
        return Explained(output, partial(self.maps.evidence, trace))

    @cached_property
    def maps(self) -> "MemberMaps | None":
        return self._open_maps()

    def _open_maps(self) -> "MemberMaps | None":
        from ..maps.activation_maps import MemberMaps

        return MemberMaps.open(self.files, self.trunk, self.folds)

    def _exported_features(
        self, ops: Ops, networks: Networks, views: Sequence[Tensor]
    ) -> Iterator[Tensor]:
        """What each fold's head takes."""
        features = mean(ops, [pooled for (pooled,) in networks.trunk(self.files, views)])
        return (features for _ in self.folds)

    def _from_features(self, features: Sequence[np.ndarray]) -> MemberOutput:
        by_fold = [f.head.predict_proba(x) for f, x in zip(self.folds, features, strict=True)]
        if (neighbours := self.folds[0].neighbours) is None:
            return MemberOutput(np.array(by_fold, np.float32))
        embeddings = neighbours.embed(NUMPY, features[0])
        distances = neighbours.distance(NUMPY, embeddings).ravel()
        return MemberOutput(np.array(by_fold, np.float32), embeddings.astype(np.float32), distances)


def _distance(ops: Ops, neighbours: Neighbours, features: Tensor) -> Tensor:
    return neighbours.distance(ops, neighbours.embed(ops, features))
