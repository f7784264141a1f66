"""Chooses a cascade: the order of the members, and the doubt at which each stage gives up."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .. import learners
from ..data.partition import fold_rows
from ..learners.base import Model
from ..learners.ops import NUMPY
from ..tasks.metrics import balancing_weights
from .cascade import STAGE_LEARNER, CascadeModel, Stage, doubt
from .decision import Goal
from .features import OutOfFold
from .records import Cascade
from .selection import Selection
from .subsets import latency_of
from .trials import Candidate

#: The share of right answers that a cascade may be expected to give up, out of fold. For new images
#: each member is the mean of its folds, and about half as much is lost.
ALLOWED_LOSS = 0.004

# A further stage has to save this share of the time.
_WORTH_A_STAGE = 0.05
_BEAM_WIDTH = 3
_THRESHOLDS = np.r_[0, np.geomspace(1e-4, 1, 81)]
# The loss that is worth one stage less for an image.
_PRICES = np.r_[np.geomspace(1, 1e-4, 41), 0]

Order = tuple[str, ...]


class _Opinion(NamedTuple):
    """What an early stage says of each row."""

    model: Model
    #: The first of `_THRESHOLDS` under which it answers.
    level: np.ndarray
    labels: np.ndarray
    #: What is lost if it answers in place of the whole stack.
    loss: np.ndarray


class Planner:
    """Compares early stages with the whole stack, which reads `inputs` and answers `of_whole`.

    The loss is reckoned from the whole stack's probabilities. Counting errors against the labels
    would rest on a handful of images, and would choose by their luck.
    """

    def __init__(self, oof: OutOfFold, goal: Goal, inputs: Order, of_whole: np.ndarray) -> None:
        self._oof, self._goal, self._inputs, self._of_whole = oof, goal, inputs, of_whole
        self._rule = goal.fit_rule(oof.labels, of_whole, oof.classes, oof.n_folds)
        self._labels = self._rule.decide(of_whole)
        cares_for_rare = goal.is_balanced or goal.recall
        self._weights = balancing_weights(oof.labels) if cares_for_rare else 1.0
        self._opinions: dict[Order, _Opinion] = {}

    def plan(self, latencies: Mapping[str, float]) -> Cascade | None:
        """The quickest cascade of the timed members. `None` if the whole stack is as quick."""
        if not latencies.keys() >= set(self._inputs):
            return None
        # The first member sees every image, so it has to know the unfamiliar ones.
        firsts = latencies.keys() & self._oof.features.distances.keys() or latencies.keys()
        times: dict[Order, float] = {(): latency_of(self._inputs, latencies)}
        beam: list[Order] = [()]
        while beam:
            grown = [
                (*order, name)
                for order in beam
                for name in sorted(latencies if order else firsts)
                if name not in order and not {*order, name} >= set(self._inputs)
            ]
            times |= {order: self._time(order, latencies) for order in grown}
            beam = sorted(grown, key=times.__getitem__)[:_BEAM_WIDTH]
        best = min(times, key=lambda order: times[order] * (1 + _WORTH_A_STAGE) ** len(order))
        if not best:
            return None
        exits, truth = self.thresholds(best)[1], self._oof.labels
        labels = np.array([*(o.labels for o in self.opinions(best)), self._labels])
        labels = labels[exits, np.arange(len(exits))]
        return Cascade(
            stages=(*((name,) for name in best), tuple(n for n in self._inputs if n not in best)),
            shares=(np.bincount(exits, minlength=len(best) + 1) / len(exits)).tolist(),
            speedup=times[()] / times[best],
            gain=self._goal.score(truth, labels) - self._goal.score(truth, self._labels),
        )

    def opinions(self, order: Order) -> list[_Opinion]:
        """Each early stage reads all members that have run so far."""
        return [self._opinion(tuple(sorted(order[: k + 1]))) for k in range(len(order))]

    def thresholds(self, order: Order) -> tuple[np.ndarray, np.ndarray]:
        """Each early stage's threshold, and the stage that then answers each row.

        Passing an image on has a price. From the last stage back, each takes the threshold with the
        least loss and price together. The price is the highest at which the loss stays allowed.
        """
        levels, stages = np.zeros(len(order), int), [*enumerate(self.opinions(order))]
        for price in _PRICES:
            exits, loss = np.full(len(self._labels), len(order)), np.zeros(len(self._labels))
            for stage, opinion in reversed(stages):
                extra = opinion.loss - loss - price * (exits - stage)
                by_level = np.bincount(opinion.level, extra, len(_THRESHOLDS) + 1)
                levels[stage] = by_level[:-1].cumsum().argmin()
                answers = opinion.level <= levels[stage]
                exits[answers], loss[answers] = stage, opinion.loss[answers]
            if loss.mean() <= ALLOWED_LOSS:
                break
        return _THRESHOLDS[levels], exits

    def _time(self, order: Order, latencies: Mapping[str, float]) -> float:
        so_far = np.cumsum([latencies[name] for name in order])
        times = np.append(so_far, latency_of({*order, *self._inputs}, latencies))
        return float(times[self.thresholds(order)[1]].mean())

    def _opinion(self, members: Order) -> _Opinion:
        if members not in self._opinions:
            oof, task = self._oof, self._oof.task
            candidate = Candidate(learners.get(STAGE_LEARNER, task), members)
            model = candidate.learner.fit(candidate.problem(oof), {"penalty": 10.0})
            found = model.predict_proba(oof.features.matrix(members, False))
            labels = self._rule.decide(found)
            ours, theirs = (task.confidence(self._of_whole, x) for x in (labels, self._labels))
            level = _THRESHOLDS.searchsorted(doubt(NUMPY, found, len(oof.classes))[:, 0], "right")
            loss = np.abs(theirs - ours) * self._weights
            self._opinions[members] = _Opinion(model, level, labels, loss)
        return self._opinions[members]


def cascaded(
    selection: Selection, oof: OutOfFold, goal: Goal, latencies: Mapping[str, float]
) -> Selection:
    """The selection behind early stages, where that saves time.

    A fold's held-out answers come from stages and thresholds that were fitted without it.
    """
    chosen, whole = selection.chosen, selection.chosen.candidate

    def planner(rows: OutOfFold, last: Model) -> Planner:
        of_whole = replace(selection, model=last).predict_proba(rows.features)
        return Planner(rows, goal, whole.inputs, of_whole)

    if not (cascade := (of_all := planner(oof, selection.model)).plan(latencies)):
        return selection
    order = tuple(name for (name,) in cascade.stages[:-1])
    candidate = replace(whole, inputs=tuple(dict.fromkeys([*whole.inputs, *order])))
    matrix = oof.features.matrix(candidate.inputs, candidate.image_features)
    edges = [*(len(oof.classes) * np.arange(len(candidate.inputs) + 1)), matrix.shape[1]]

    def spans(members: Sequence[str], with_image_features: bool = False) -> np.ndarray:
        parts = [*map(candidate.inputs.index, members), *[-2] * with_image_features]
        return np.array([(edges[part], edges[part + 1]) for part in parts])

    def model_of(planner: Planner, last: Model) -> CascadeModel:
        stages = [
            Stage(opinion.model, spans(sorted(order[: k + 1])))
            for k, opinion in enumerate(planner.opinions(order))
        ]
        stages.append(Stage(last, spans(whole.inputs, whole.image_features)))
        return CascadeModel(stages, planner.thresholds(order)[0], chosen.temperature, oof.task)

    held_out, models = np.empty_like(chosen.held_out), {}
    for fit, held in fold_rows(oof.folds):
        last = chosen.fold_models[fold := int(oof.folds[held[0]])]
        models[fold] = model_of(planner(oof.take(fit), last), last)
        held_out[held] = models[fold].predict_proba(matrix[held])
    trial = replace(chosen, candidate=candidate, fold_models=models, temperature=1.0)
    return replace(
        selection,
        chosen=trial.answering(held_out, oof, goal),
        model=model_of(of_all, selection.model),
        cascade=cascade,
    )
