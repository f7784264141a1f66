"""Single classifiers from scikit-learn and LightGBM."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from . import stored
from .base import Grid, Learner, Parameters
from .estimators import from_estimator


def _plain(name: str, default: Callable[[], Any], grid: Grid, **traits: Any) -> Learner:
    """A learner whose parameters are the estimator's own."""
    return from_estimator(
        name,
        lambda features, parameters: default().set_params(**parameters),
        grid,
        options=lambda: list(default().get_params()),
        **traits,
    )


def _lightgbm() -> Any:
    from lightgbm import LGBMClassifier

    return LGBMClassifier(
        colsample_bytree=0.3, min_child_samples=5, reg_lambda=5.0, max_bin=31, n_jobs=1, verbose=-1
    )


def _knn(features: np.ndarray, parameters: Parameters) -> KNeighborsClassifier:
    neighbours = min(parameters["n_neighbors"], len(features))
    return KNeighborsClassifier(**{"weights": "distance", **parameters, "n_neighbors": neighbours})


def _svm(features: np.ndarray, parameters: Parameters) -> SVC:
    """With `gamma` as a number, which the saved model needs."""
    named = {"auto": 1 / features.shape[1], "scale": 1 / (features.shape[1] * features.var() or 1)}
    gamma = parameters.get("gamma", "scale")
    return SVC(**{**parameters, "gamma": named.get(gamma, gamma)})


LEARNERS = (
    _plain(
        "lightgbm",
        _lightgbm,
        {"num_leaves": (3, 8), "n_estimators": (60,)},
        storage=stored.LIGHTGBM,
        library="lightgbm",
        is_stepwise=True,
    ),
    _plain(
        "mlp",
        lambda: MLPClassifier(learning_rate_init=0.005),
        {"alpha": (1.0, 0.1)},
        scaled=True,
        storage=stored.MLP,
    ),
    _plain(
        "random_forest",
        lambda: RandomForestClassifier(150),
        {"min_samples_leaf": (5, 1)},
        storage=stored.TREES,
        is_stepwise=True,
    ),
    from_estimator(
        "svm",
        _svm,
        {"C": (0.3, 1.0, 10.0)},
        scaled=True,
        storage=stored.SVM,
        options=lambda: list(SVC().get_params()),
    ),
    _plain(
        "tree",
        DecisionTreeClassifier,
        {"min_samples_leaf": (20, 8, 2)},
        storage=stored.TREES,
        is_stepwise=True,
    ),
    from_estimator(
        "knn",
        _knn,
        {"n_neighbors": (40, 15, 5)},
        scaled=True,
        options=lambda: list(KNeighborsClassifier().get_params()),
        is_stepwise=True,
    ),
)
