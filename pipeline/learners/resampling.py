"""Ensembles that resample or reweight the rows: bagging and AdaBoost."""

from collections import Counter
from typing import Any

import numpy as np
from sklearn.ensemble import (
    AdaBoostClassifier,
    BaggingClassifier,
    IsolationForest,
    VotingClassifier,
)
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from ..errors import StackfoldError, unknown_name
from .base import Parameters
from .estimators import from_estimator

_BASES = {
    "tree": lambda: DecisionTreeClassifier(min_samples_leaf=2, max_features=0.5),
    "logreg": lambda: LogisticRegression(max_iter=300),
    "svm": SVC,
    "knn": lambda: KNeighborsClassifier(3),
}
_SAMPLINGS = ("bootstrap", "undersample", "isolation_forest")
# Cutting every class down to a class of two or three images would leave nothing to learn from.
_FEWEST_PER_CLASS = 10


def _balanced_counts(labels: np.ndarray) -> dict[int, int]:
    sizes = Counter(labels.tolist())
    cap = max(min(sizes.values()), _FEWEST_PER_CLASS)
    return {label: min(size, cap) for label, size in sizes.items()}


def _typical_rows(features: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Drop the most isolated tenth of each class. Class by class, so that rare ones survive."""
    isolation = (
        IsolationForest(n_estimators=25, random_state=0).fit(features).score_samples(features)
    )
    cutoffs = {
        label: np.quantile(isolation[labels == label], 0.1, method="lower") for label in set(labels)
    }
    kept = isolation >= [cutoffs[label] for label in labels]
    return features[kept], labels[kept]


def _bag(base: str, sampling: str, n_estimators: int) -> Any:
    if base not in _BASES:
        raise StackfoldError(unknown_name("base learner", base, _BASES))
    if sampling not in _SAMPLINGS:
        raise StackfoldError(unknown_name("sampling", sampling, _SAMPLINGS))
    if sampling == "bootstrap":
        return BaggingClassifier(_BASES[base](), n_estimators)

    from imblearn import FunctionSampler
    from imblearn.ensemble import BalancedBaggingClassifier
    from imblearn.under_sampling import RandomUnderSampler

    if sampling == "undersample":
        # Drawn class by class, since a plain bootstrap can miss a rare class.
        sampler = RandomUnderSampler(replacement=True)
        options = {"sampler": sampler, "sampling_strategy": _balanced_counts, "bootstrap": False}
    else:
        options = {"sampler": FunctionSampler(func=_typical_rows, validate=False)}
    return BalancedBaggingClassifier(_BASES[base](), n_estimators, **options)


def _bagging(features: np.ndarray, parameters: Parameters) -> Any:
    """`base` is one kind of learner, or several joined by '+', which share the estimators."""
    bases = [base.strip() for base in str(parameters["base"]).split("+")]
    each = max(1, parameters["n_estimators"] // len(bases))
    bags = [(base, _bag(base, parameters["sampling"], each)) for base in bases]
    return bags[0][1] if len(bags) == 1 else VotingClassifier(bags, voting="soft")


def _adaboost(features: np.ndarray, parameters: Parameters) -> AdaBoostClassifier:
    tree = DecisionTreeClassifier(max_leaf_nodes=parameters["max_leaf_nodes"], max_features="sqrt")
    return AdaBoostClassifier(
        tree, n_estimators=parameters["n_estimators"], learning_rate=parameters["learning_rate"]
    )


_BAGS = {"base": ("tree", "tree+logreg+knn"), "n_estimators": (30,)}

LEARNERS = (
    from_estimator(
        "bagging", _bagging, {**_BAGS, "sampling": ("bootstrap",)}, scaled=True, is_stepwise=True
    ),
    from_estimator(
        "balanced_bagging",
        _bagging,
        {**_BAGS, "sampling": ("undersample",)},
        scaled=True,
        library="imblearn",
        is_stepwise=True,
    ),
    from_estimator(
        "adaboost",
        _adaboost,
        {"max_leaf_nodes": (4, 32), "n_estimators": (80,), "learning_rate": (0.5,)},
        is_stepwise=True,
    ),
)
