"""What the out-of-fold predictions say about the members, and about the labels."""

from collections.abc import Sequence

import numpy as np

from .. import learners
from ..data.partition import fold_rows
from ..learners import metrics
from ..stacking.features import MetaFeatures, OutOfFold
from ..stacking.model import MetaModel


def importance(meta: MetaModel, oof: OutOfFold) -> dict[str, float]:
    """Each input's share of the harm done by shuffling one member's predictions at a time."""
    evidence = oof.evidence
    order = np.random.default_rng(oof.seed).permutation(len(oof.labels))

    def loss(shuffled: str | None) -> float:
        members = {n: p[order] if n == shuffled else p for n, p in evidence.members.items()}
        found = meta.predict_proba(MetaFeatures(members, evidence.image_features))
        return metrics.log_loss(oof.labels, found)

    harm = np.maximum(np.array([loss(name) for name in meta.choice.inputs]) - loss(None), 1e-9)
    return dict(zip(meta.choice.inputs, (harm / harm.sum()).tolist(), strict=True))


def contributions(oof: OutOfFold) -> dict[str, tuple[float, float]]:
    """The accuracy and the log-loss that a `tied` stack loses without each member."""
    names = list(oof.evidence.members)
    if len(names) < 2:
        return {}

    def scores(kept: Sequence[str]) -> np.ndarray:
        problem, tied = oof.problem(kept), learners.get("tied")
        held_out = np.empty((len(oof.labels), problem.n_classes))
        for fit, held in fold_rows(oof.folds):
            model = tied.fit(problem.take(fit), {"penalty": 10.0})
            held_out[held] = model.predict_proba(problem.features[held])
        return np.array(
            [metrics.accuracy(oof.labels, held_out), -metrics.log_loss(oof.labels, held_out)]
        )

    whole = scores(names)
    return {name: tuple(whole - scores([n for n in names if n != name])) for name in names}


def shared_errors(oof: OutOfFold) -> np.ndarray:
    """Of the images that the row's member gets wrong, the share that the column's does too."""
    wrong = np.array([p.argmax(axis=1) != oof.labels for p in oof.evidence.members.values()], float)
    return wrong @ wrong.T / np.maximum(wrong.sum(axis=1, keepdims=True), 1)


def label_issues(labels: np.ndarray, held_out: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each image, how suspect its label is, from 0 to 1, and the likeliest other class."""
    rows = np.arange(len(labels))
    given, others = held_out[rows, labels], held_out.copy()
    others[rows, labels] = -1
    usual = (np.bincount(labels, given) / np.maximum(np.bincount(labels), 1))[labels] + 1e-9
    # A low probability means little in a class that is seldom recognised anyway.
    doubt = np.sqrt(usual) * (1 - given / np.maximum(usual, given)) + 0.01 * (1 - given)
    return np.minimum(doubt * others.max(axis=1), 1), others.argmax(axis=1)
