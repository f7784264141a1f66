"""Scores an image cell by cell, at up to its own resolution, so that small defects show."""

import time
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from PIL import Image

from ...backbones import BackboneSpec
from ...data.marks import marks_on
from ...data.partition import hold_out
from ...learners.ops import NUMPY, Ops, Tensor
from ...learners.patches import CellProblem, CellScorer, MarkedCells, fit_scorer, work_of_fit
from ...learners.threads import one_blas_thread
from ...settings.marks import PATCHES
from ...settings.members import AUTO, USUAL_SIDE, Member
from ...store.cache import ActivationCache
from ...store.model import MemberFiles
from ...store.records import MemberRecord
from ...store.tensors import Arrays
from ...tasks.base import as_matrix
from ...utils.hashing import fingerprint
from ...utils.log import logger
from ...utils.threads import in_threads
from ..device import Device
from ..job import MemberJob
from ..sizes import Size, automatic_size
from ..trained import Explained, Exported, MemberOutput, Networks, TrainedMember
from ..training import Advance, Trainer
from ..trunks import Trunk
from .base import Context
from .frozen import Frozen

MAP = "map"
#: An automatic size has at most as many pixels as this square, unless `max_resolution` is higher.
_RESOLUTION = 640
#: The share of a fold's training rows on which its marks are tried.
_TRIAL_SHARE = 0.3
#: In log-loss. Within this the marks stay, since they also show the scorer where to look.
_NO_HARM = 0.01


class Patches(Frozen):
    name = "patches"
    outputs = (MAP,)

    def claims(self, member: Member) -> bool:
        return member.backbone == PATCHES

    def resolve(
        self,
        member: Member,
        spec: BackboneSpec | None,
        context: Context,
        saved: MemberRecord | None,
    ) -> MemberRecord:
        """It has one form, so the settings for other members' depth, head and flips pass it by."""
        dataset = context.dataset
        used = marks_on(dataset.train, dataset, context.inventory.marks)
        marks = fingerprint(sorted((*place, m.box) for m, place in used.items())) if used else ""
        fixed = {"depth": "head", "head": AUTO, "head_search": {}, "flips": False, "marks": marks}
        return super().resolve(member, spec, context, saved).model_copy(update=fixed)

    def image_size(self, member: Member, min_side: int, context: Context) -> Size:
        height, width = context.inventory.typical_size or (USUAL_SIDE, USUAL_SIDE)
        # Other members take half of each side.
        own = automatic_size((2 * height, 2 * width), max(_RESOLUTION, member.max_resolution))
        return member.image_size or own

    def cheaper_forms(self, job: MemberJob) -> list[tuple[Member, float]]:
        return []  # With fewer pixels it has nothing to add.

    def fold_work(self, job: MemberJob) -> float:
        n_fits = 3 if marks_on(job.dataset.train, job.dataset, job.marks) else 1
        return n_fits * work_of_fit(round(super().fold_work(job)))

    def trainer(self, job: MemberJob, activations: ActivationCache, device: Device) -> Trainer:
        return _PatchesTrainer(job, activations, device)

    def load(
        self, files: MemberFiles, spec: BackboneSpec | None, device: Device, batch_size: int
    ) -> TrainedMember:
        return _PatchesMember(files, self.trunk(files, spec, device, batch_size))


class _PatchesTrainer(Trainer):
    def train_folds(self, folds: Sequence[int], advance: Advance) -> None:
        task, labels = self.record.task, self.train.labels
        columns = [task.column(labels, k) == 1 for k in range(len(self.job.dataset.classes))]
        self._targets, self._marks = np.column_stack(columns), self._marked_cells()
        with one_blas_thread():
            kept = list(in_threads(lambda fold: self._train_fold(fold, advance), folds))
        if self._marks and len(set(folds)) == self.record.n_folds:
            logger.info(
                f"{self.job.name}: the marks were kept in {sum(kept)} of {len(folds)} folds"
            )

    def _train_fold(self, fold: int, advance: Advance) -> bool:
        """Returns whether it used the marks."""
        started, record, train = time.monotonic(), self.record, self.train
        task, rows = record.task, np.flatnonzero(train.folds != fold)
        marks = [mark for mark in self._marks if train.folds[mark.row] != fold]
        weights = np.zeros(as_matrix(train.labels).shape)
        weights[rows] = as_matrix(task.weights(train.labels[rows], record.class_weights))
        share = 1 / 3 if marks else 1
        problem = CellProblem(
            read=lambda row: _cells(self._map(train.digests[row])),
            targets=self._targets,
            weights=weights,
            task=task,
            seed=(record.seed, fold),
            advance=lambda done: advance(share * done),
        )
        keeps_marks = bool(marks) and self._marks_help(problem, rows, marks)
        scorer = fit_scorer(problem, rows, marks if keeps_marks else [])
        log = {"seconds": time.monotonic() - started, "used_marks": keeps_marks}
        self.save(fold, scorer._asdict(), self._predict(scorer, self.predicted(fold)), log)
        return keeps_marks

    def _marks_help(self, problem: CellProblem, rows: np.ndarray, marks: list[MarkedCells]) -> bool:
        """Judged on a slice of the training rows, so that the fold's own labels have no say."""
        task, labels = self.record.task, self.train.labels[rows]
        held = hold_out(task.strata(labels), self.train.units[rows], _TRIAL_SHARE, self.record.seed)
        if not held.any():
            return True
        scorers = (fit_scorer(problem, rows[~held], given) for given in (marks, []))
        found = (self._predict(scorer, self.digests(rows[held])) for scorer in scorers)
        with_marks, without = (task.log_loss(labels[held], p) for p in found)
        return with_marks <= without + _NO_HARM

    def _marked_cells(self) -> list[MarkedCells]:
        """In an order that depends on no name."""
        grid, boxes = self._map(self.train.digests[0]).shape[:2], defaultdict(list)
        for mark, place in marks_on(self.train, self.job.dataset, self.job.marks).items():
            boxes[place].append(mark.box)
        found = []
        for (row, label), alike in sorted(boxes.items()):
            near = np.hstack([_cells_in(box, grid, scale=1, margin=1) for box in alike])
            centres = (_cells_in(box, grid, scale=0.5, margin=0) for box in sorted(alike))
            found += [MarkedCells(row, label, centre, near) for centre in centres]
        return found

    def _map(self, digest: str) -> np.ndarray:
        return self.activations.read([digest])[MAP][0, 0]

    def _predict(self, scorer: CellScorer, digests: Sequence[str]) -> np.ndarray:
        return np.vstack([_probabilities(scorer, self._map(d), self.record) for d in digests])


class _PatchesMember(TrainedMember):
    def __init__(self, files: MemberFiles, trunk: Trunk) -> None:
        super().__init__(files, trunk)
        self.scorers = [CellScorer(**files.fold(k).read()) for k in range(self.record.n_folds)]

    def classify(self, activations: Arrays) -> MemberOutput:
        maps = (views[0].astype(np.float64) for views in activations[MAP])
        by_image = [[_probabilities(s, x, self.record) for s in self.scorers] for x in maps]
        return MemberOutput(np.concatenate(by_image, axis=1, dtype=np.float32))

    def export(self, ops: Ops, networks: Networks, views: Sequence[Tensor]) -> Exported:
        ((maps,),), record = networks.trunk(self.files, views), self.record
        n_cells = len(_cells(self.trunk(np.zeros((1, *record.image_size, 3), np.uint8))[MAP]))
        return Exported([s.forward(ops, maps, n_cells, record.task) for s in self.scorers])

    @property
    def can_explain(self) -> bool:
        return True

    def explain(self, pixels: np.ndarray) -> Explained:
        activations = self.trunk(pixels[None])
        cells = _cells(activations[MAP]).astype(np.float64)
        scores = np.array([scorer.scores(NUMPY, cells) for scorer in self.scorers])
        # The logits by which each cell stands above a level map that would give the same answer.
        leads = np.maximum(scores - NUMPY.log_sum_exp(scores)[:, None] + np.log(len(cells)), 0)

        def evidence(label: int, size: Size, folds: Sequence[int]) -> np.ndarray:
            grid = leads[list(folds), :, label].mean(axis=0).reshape(activations[MAP].shape[2:4])
            whole = Image.fromarray(grid.astype(np.float32))
            return np.asarray(whole.resize(size[::-1], Image.Resampling.BICUBIC))

        return Explained(self.classify(activations), evidence)


def _cells(feature_map: np.ndarray) -> np.ndarray:
    return feature_map.reshape(-1, feature_map.shape[-1])


def _probabilities(scorer: CellScorer, feature_map: np.ndarray, record: MemberRecord) -> np.ndarray:
    return scorer.forward(NUMPY, feature_map, len(_cells(feature_map)), record.task)


def _cells_in(box: Sequence[float], grid: Sequence[int], scale: float, margin: int) -> np.ndarray:
    """Those whose centres lie in the scaled box or `margin` cells around it, and at least one."""

    def along(start: float, stop: float, n_cells: int) -> np.ndarray:
        reach = max(scale * (stop - start) * n_cells / 2, 0.5) + margin
        return np.abs(np.arange(n_cells) + 0.5 - (start + stop) * n_cells / 2) <= reach + 1e-6

    left, top, right, bottom = box
    return np.flatnonzero(np.outer(along(top, bottom, grid[0]), along(left, right, grid[1])))
