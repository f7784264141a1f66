"""Makes a learner of any scikit-learn classifier.

Such a model is stored as its training rows and parameters, and is fitted again on loading.
Unlike a pickle, that runs no code from the file and survives an upgrade of the library.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from scipy.special import softmax
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.preprocessing import StandardScaler
from sklearn.utils.validation import has_fit_parameter

from ..errors import StackfoldError
from .base import Grid, Learner, Parameters, Problem, combinations
from .calibration import best_calibrated
from .metrics import log_probabilities, smoothed_log
from .threads import no_warnings

#: Makes an unfitted classifier, from the scaled training rows and the chosen parameters.
Make = Callable[[np.ndarray, Parameters], Any]

_NEVER = -1e4


class EstimatorModel:
    def __init__(self, make: Make, scaled: bool, problem: Problem, parameters: Parameters) -> None:
        self._problem, self._parameters, self._scaled = problem, parameters, scaled
        self._n_probabilities = problem.n_members * problem.n_classes
        plain = problem.features[:, self._n_probabilities :].astype(np.float64)
        self._scaler = StandardScaler().fit(plain) if plain.shape[1] else None

        features, weights = self._transform(problem.features), problem.weights
        self._present, labels = np.unique(problem.labels, return_inverse=True)
        chosen = {name: value for name, value in parameters.items() if name != "temperature"}
        self._estimator = make(features, chosen) if len(self._present) > 1 else DummyClassifier()
        unseeded = [
            name
            for name, value in self._estimator.get_params().items()
            if name.endswith("random_state") and value is None
        ]
        self._estimator.set_params(**dict.fromkeys(unseeded, problem.seed % 2**31))

        options = {}
        if weights is not None and has_fit_parameter(self._estimator, "sample_weight"):
            options["sample_weight"] = weights
        elif weights is not None:
            rows = np.repeat(np.arange(len(labels)), np.round(weights / weights.min()).astype(int))
            features, labels = features[rows], labels[rows]
        with no_warnings():  # Convergence and tiny classes: the search judges them.
            self._estimator.fit(features, labels, **options)

    def _transform(self, features: np.ndarray) -> np.ndarray:
        features = features.astype(np.float64)
        if not self._scaled:
            return features
        # Standardising probabilities would blow up rare classes. Their roots are unit vectors.
        parts = [np.sqrt(features[:, : self._n_probabilities])]
        if self._scaler:
            plain = self._scaler.transform(features[:, self._n_probabilities :])
            parts.append(plain / np.sqrt(plain.shape[1]) if self._n_probabilities else plain)
        return np.hstack(parts)

    def scores(self, features: np.ndarray) -> np.ndarray:
        """Logits, but for their temperature."""
        estimator, inputs = self._estimator, self._transform(features)
        if hasattr(estimator, "predict_proba"):
            log = smoothed_log if "temperature" in self._parameters else log_probabilities
            known = log(estimator.predict_proba(inputs))
        elif hasattr(estimator, "decision_function"):
            known = estimator.decision_function(inputs)
            known = np.c_[-known, known] if known.ndim == 1 else known
        else:
            known = np.eye(len(self._present))[estimator.predict(inputs)]
        scores = np.full((len(features), self._problem.n_classes), _NEVER)
        scores[:, self._present] = known
        return scores

    def predict_proba(self, features: np.ndarray) -> np.ndarray:
        return softmax(self.scores(features) / self._parameters.get("temperature", 1.0), axis=1)

    def arrays(self) -> dict[str, np.ndarray]:
        rows = {name: getattr(self._problem, name) for name in ("features", "labels", "units")}
        rest = {
            name: value
            for name, value in vars(self._problem).items()
            if name not in [*rows, "_shared"]
        }
        recipe = json.dumps({"problem": rest, "parameters": self._parameters})
        return {**rows, "recipe_json": np.frombuffer(recipe.encode(), dtype=np.uint8)}


def from_estimator(
    name: str,
    make: Make,
    grid: Grid,
    *,
    options: Callable[[], Sequence[str]] = tuple,
    scaled: bool = False,
    calibrated: bool = True,
    library: str | None = None,
) -> Learner:
    """With `calibrated`, the search also fits the temperature that makes scores probabilities."""

    def train(problem: Problem, parameters: Parameters) -> EstimatorModel:
        return EstimatorModel(make, scaled, problem, parameters)

    def restore(arrays: Mapping[str, np.ndarray]) -> Any:
        recipe = json.loads(arrays["recipe_json"].tobytes())
        learner.check({name: () for name in recipe["parameters"] if name != "temperature"})
        rows = arrays["features"], arrays["labels"], arrays["units"]
        return learner.fit(Problem(*rows, **recipe["problem"]), recipe["parameters"])

    def search(_: Learner, problem: Problem, grid: Grid) -> Parameters:
        candidates = combinations(grid)
        splits = list(problem.validation_splits()) if calibrated else []
        if not splits:
            return candidates[0]

        def held_out(candidate: Parameters) -> np.ndarray:
            chosen = {**candidate, "temperature": 1.0}
            return np.vstack([train(fit, chosen).scores(held.features) for fit, held in splits])

        labels = np.concatenate([held.labels for _, held in splits])
        return best_calibrated(candidates, map(held_out, candidates), labels, problem.balanced)

    learner = Learner(name, train, restore, grid, search, options, library=library)
    return learner


def from_classifier(classifier: Any, classes: Sequence[Any]) -> Learner:
    """A user's own classifier, with its own parameters and probabilities."""
    methods = ("get_params", "fit", "predict")
    if isinstance(classifier, type) or not all(hasattr(classifier, name) for name in methods):
        raise StackfoldError(
            "learner must be a learner's name, or a scikit-learn classifier such as SVC()."
        )
    # It is fitted on the classes' positions, and its weights are under their names.
    by_position = {
        name: {index: weights.get(label, 1.0) for index, label in enumerate(classes)}
        for name, weights in classifier.get_params().items()
        if name.endswith("class_weight") and isinstance(weights, Mapping)
    }
    return from_estimator(
        type(classifier).__name__,
        lambda features, parameters: clone(classifier).set_params(**by_position),
        {},
        calibrated=not hasattr(classifier, "predict_proba"),
    )
