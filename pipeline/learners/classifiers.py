"""Single classifiers from scikit-learn and LightGBM."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from .base import Grid, Learner, Parameters
from .estimators import from_estimator


class _MarginSVC(SVC):
    def decision_function(self, X: np.ndarray) -> np.ndarray:
        """Each class's summed margins. The stock scores count votes, and calibrate badly."""
        margins = super().decision_function(X)
        if margins.ndim == 1:
            return margins
        scores = np.zeros((len(self.classes_), len(X)))
        winners, losers = np.triu_indices(len(self.classes_), 1)
        np.add.at(scores, winners, margins.T)
        np.subtract.at(scores, losers, margins.T)
        return scores.T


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


LEARNERS = (
    _plain(
        "lightgbm", _lightgbm, {"num_leaves": (3, 8), "n_estimators": (60,)}, library="lightgbm"
    ),
    _plain(
        "mlp", lambda: MLPClassifier(learning_rate_init=0.005), {"alpha": (1.0, 0.1)}, scaled=True
    ),
    _plain("random_forest", lambda: RandomForestClassifier(150), {"min_samples_leaf": (5, 1)}),
    _plain(
        "svm",
        lambda: _MarginSVC(decision_function_shape="ovo"),
        {"C": (0.3, 1.0, 10.0)},
        scaled=True,
    ),
    _plain("tree", DecisionTreeClassifier, {"min_samples_leaf": (20, 8, 2)}),
    from_estimator(
        "knn",
        _knn,
        {"n_neighbors": (40, 15, 5)},
        options=lambda: list(KNeighborsClassifier().get_params()),
        scaled=True,
    ),
)
