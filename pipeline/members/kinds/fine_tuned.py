"""A network of which each fold trains the last blocks, or all, together with a linear head."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from ...backbones import BackboneSpec
from ...data.partition import hold_out
from ...graphs.runtime import Session
from ...learners.base import Model
from ...learners.logistic import LinearModel
from ...learners.ops import Ops, Tensor, mean
from ...learners.per_label import as_head, as_layer
from ...settings.members import Member
from ...store.cache import ActivationCache
from ...store.model import MemberFiles
from ...store.records import FineTuning, MemberRecord
from ...store.tensors import Arrays, TensorFile
from ...tasks.metrics import log_probabilities
from ..compiling import compile_part
from ..device import CPU, Device, out_of_memory_explained, release_memory
from ..job import MemberJob
from ..trained import FoldModel, MemberOutput, Networks, TrainedMember
from ..training import Advance, Trainer
from ..trunks import CUT, POOLED, Forward, Trunk, build_network, pooled_features
from .base import Context
from .frozen import Frozen, FrozenMember, HeadTrainer

if TYPE_CHECKING:
    from ..fine_tuning import FineTuner
    from ..network import Network

_GAIN_WHEN_FROZEN = 0.95
_WATCHED_SHARE = 0.1


class FineTuned(Frozen):
    """At `full` depth nothing is frozen: there is no trunk, and the cache holds the pixels."""

    name = "fine_tuned"
    outputs = (CUT, POOLED)

    def claims(self, member: Member) -> bool:
        return member.depth != "head"

    def resolve(
        self,
        member: Member,
        spec: BackboneSpec | None,
        context: Context,
        saved: MemberRecord | None,
    ) -> MemberRecord:
        recipe = FineTuning(**member.model_dump(include=set(FineTuning.model_fields)))
        record = super().resolve(member, spec, context, saved)
        return record.model_copy(update={"fine_tuning": recipe})

    def precision(self, member: Member, context: Context, saved: MemberRecord | None) -> str:
        return "float32" if member.depth == "full" else super().precision(member, context, saved)

    def cheaper_forms(self, job: MemberJob) -> list[tuple[Member, float]]:
        frozen = job.member.model_copy(update={"depth": "head", "flips": False})
        forms = [(frozen, 1.0), *super().cheaper_forms(replace(job, member=frozen))]
        return [(member, _GAIN_WHEN_FROZEN * gain) for member, gain in forms]

    def starting_files(self, files: MemberFiles) -> list[TensorFile]:
        has_trunk = files.record.depth != "full"
        return [file for file in super().starting_files(files) if has_trunk or file != files.trunk]

    def trunk(
        self, files: MemberFiles, spec: BackboneSpec | None, device: Device, batch_size: int
    ) -> Trunk:
        if files.record.depth == "full":
            return Trunk.of_pixels(files.record, self.runs_in_keras(files.record, device))
        return super().trunk(files, spec, device, batch_size)

    def trainer(self, job: MemberJob, activations: ActivationCache, device: Device) -> Trainer:
        return TailTrainer(job, activations, device, self)

    def load(
        self, files: MemberFiles, spec: BackboneSpec | None, device: Device, batch_size: int
    ) -> TrainedMember:
        return TunedMember(
            files, self.trunk(files, spec, device, batch_size), spec, device, batch_size
        )


class TailTrainer(HeadTrainer):
    """The network is built and traced once, and is reset to its starting weights for each fold."""

    def __init__(
        self, job: MemberJob, activations: ActivationCache, device: Device, kind: FineTuned
    ) -> None:
        super().__init__(job, activations, device)
        self._in_keras = kind.runs_in_keras(job.record, device)
        self._network = kind.network(job.files, job.spec, device)
        self._fresh_weights = self._network.tail_weights()
        self._tuner: FineTuner | None = None

    def train_folds(self, folds: Sequence[int], advance: Advance) -> None:
        with out_of_memory_explained(self.record.name, self.job.member.batch_size):
            for fold in folds:
                started = time.monotonic()
                rng = np.random.default_rng([self.record.seed, fold])
                self._reset(rng)
                head, log = self._fine_tune(np.flatnonzero(self.train.folds != fold), rng, advance)
                model = FoldModel(head, self._network.tail_weights(), self._compile_tail())
                log["seconds"] = time.monotonic() - started
                self._save(fold, model, self._current_tail(model.tail_graph), log)

    def close(self) -> None:
        super().close()
        release_memory()

    @cached_property
    def features(self) -> np.ndarray:
        """Those of the untrained tail: they are first asked for just after a reset."""
        return self._features(self.train.digests, self._current_tail())

    def _reset(self, rng: np.random.Generator) -> None:
        self._network.assign(self._fresh_weights)

    def _fine_tune(
        self, rows: np.ndarray, rng: np.random.Generator, advance: Advance
    ) -> tuple[Model, dict[str, Any]]:
        from ..fine_tuning import FoldData

        record, train, recipe = self.record, self.train, self.record.fine_tuning
        assert recipe is not None
        task, watched = record.task, rows[:0]
        if recipe.early_stopping or recipe.schedule == "plateau":
            # A slice of the training rows: watching the rows to predict would flatter them.
            held = hold_out(
                task.strata(train.labels[rows]), train.units[rows], _WATCHED_SHARE, record.seed
            )
            rows, watched = rows[~held], rows[held]

        def watched_loss(layer: LinearModel) -> float:
            features = self._features(self.digests(watched), self._current_tail())
            labels = train.labels[watched]
            on_truth = task.on_truth(labels, as_head(layer, task).predict_proba(features))
            weights = task.weights(labels, record.class_weights).ravel()
            return -float(
                np.average(log_probabilities(np.nan_to_num(on_truth.ravel())), weights=weights)
            )

        data = FoldData(
            labels=train.labels[rows],
            weights=task.weights(train.labels[rows], record.class_weights),
            read=lambda batch: self.activations.read(self.digests(rows[batch])),
            watched_loss=watched_loss if len(watched) else None,
        )
        start = as_layer(self.fit(rows)) if recipe.head_start == "fitted" else None
        self._tuner = self._tuner or self._new_tuner()
        layer, history = self._tuner.train(data, start, rng, advance)
        return as_head(layer, task), asdict(history)

    def _new_tuner(self) -> "FineTuner":
        from ..fine_tuning import FineTuner

        pooled = self.activations.read(self.train.digests[:1]).get(POOLED)
        n_frozen = 0 if pooled is None else pooled.shape[-1]
        return FineTuner(self._network, n_frozen, len(self.job.dataset.classes))

    def _current_tail(self, graph: bytes = b"") -> Forward:
        if self._in_keras:
            return self._network.runner(self._network.tail, self.job.member.batch_size)
        return Session(graph or self._compile_tail())

    def _compile_tail(self) -> bytes:
        network = self._network
        if self.device != CPU:
            network = self._float32_network
            network.assign(self._network.tail_weights())
        example = self.activations.read(self.train.digests[:1])[CUT][0]
        return compile_part(network, network.tail, example[:1])

    @cached_property
    def _float32_network(self) -> "Network":
        """A graph is compiled from float32 layers, and a GPU trains in mixed precision."""
        return build_network(self.record, self.job.spec, CPU)


class TunedMember(FrozenMember):
    def __init__(
        self,
        files: MemberFiles,
        trunk: Trunk,
        spec: BackboneSpec | None,
        device: Device,
        batch_size: int,
    ) -> None:
        super().__init__(files, trunk)
        self._tails: list[Forward] = []
        network, is_whole = None, self.record.depth == "full"
        for fold in self.folds:
            if not trunk.is_in_keras:
                self._tails.append(Session(fold.tail_graph))
                continue
            # A user's model may not be clonable, so a whole network is built for each fold.
            if network is None or is_whole:
                network = build_network(self.record, spec, device)
            network.assign(fold.tail_weights)
            tail = network.tail if is_whole else network.copy_of_tail()
            self._tails.append(network.runner(tail, batch_size))

    def classify(self, activations: Arrays) -> MemberOutput:
        return self._from_features([pooled_features(activations, tail) for tail in self._tails])

    def _exported_features(
        self, ops: Ops, networks: Networks, views: Sequence[Tensor]
    ) -> Iterator[Tensor]:
        by_view = networks.trunk(self.files, views) if self.trunk.forward else [[v] for v in views]
        cuts, *pooled = zip(*by_view, strict=True)
        frozen = [mean(ops, output) for output in pooled]
        for fold in self.folds:
            yield ops.concatenate([*frozen, mean(ops, networks.tail(self.files, fold, cuts))])
