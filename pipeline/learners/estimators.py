"""Makes a learner of any scikit-learn classifier.

Nothing is pickled. With a `Storage`, a model is saved as its fitted parameters. Without one, it is
saved as its training rows, and fitted again when it is first used.
"""

import json
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.preprocessing import StandardScaler
from sklearn.utils.validation import has_fit_parameter

from ..errors import StackfoldError
from ..tasks.metrics import log_probabilities, smoothed_log
from .base import Grid, Learner, Model, Parameters, Problem, combinations
from .calibration import best_calibrated
from .ops import NUMPY
from .threads import no_warnings

Arrays = Mapping[str, np.ndarray]
#: Makes an unfitted classifier, from the scaled training rows and the chosen parameters.
Make = Callable[[np.ndarray, Parameters], Any]
#: From scaled rows to a column for each class that the training rows had.
Predict = Callable[[np.ndarray], np.ndarray]

_ABSENT_CLASS_LOGIT = -1e4


@dataclass(frozen=True)
class Storage:
    """How a fitted classifier becomes arrays, and how those predict."""

    save: Callable[[Any], Arrays]
    load: Callable[[Arrays], Predict]
    #: Otherwise they give margins.
    gives_probabilities: bool = True

    def fits(self, classifier: Any) -> bool:
        """Whether the arrays would stand for it. An option can change what a classifier gives."""
        gives_the_same = hasattr(classifier, "predict_proba") == self.gives_probabilities
        return gives_the_same and not isinstance(classifier, DummyClassifier)


def to_json(value: object) -> np.ndarray:
    return np.frombuffer(json.dumps(value).encode(), dtype=np.uint8)


def from_json(array: np.ndarray) -> Any:
    return json.loads(array.tobytes())


@dataclass(frozen=True)
class _Adapter:
    """Scales features for a classifier, and turns its output into logits for every class."""

    n_classes: int
    #: The classes that the training rows had.
    present: list[int]
    #: How many of the features are members' probabilities. `mean` and `scale` are of the others.
    n_probabilities: int
    is_scaled: bool
    mean: list[float]
    scale: list[float]
    temperature: float | None

    @classmethod
    def fit(cls, problem: Problem, is_scaled: bool, temperature: float | None) -> Self:
        n_probabilities = problem.n_members * problem.n_classes
        mean, scale = [], []
        if is_scaled and problem.features.shape[1] > n_probabilities:
            scaler = StandardScaler().fit(problem.features[:, n_probabilities:].astype(np.float64))
            mean, scale = scaler.mean_.tolist(), scaler.scale_.tolist()
        present = np.unique(problem.labels).tolist()
        return cls(problem.n_classes, present, n_probabilities, is_scaled, mean, scale, temperature)

    def inputs(self, features: np.ndarray) -> np.ndarray:
        features = features.astype(np.float64)
        if not self.is_scaled:
            return features
        probabilities, others = np.hsplit(features, [self.n_probabilities])
        others = (others - self.mean) / self.scale
        if not self.n_probabilities:
            return others
        # Standardising probabilities would blow up rare classes. Their roots are unit vectors.
        return np.hstack([np.sqrt(probabilities), others / np.sqrt(others.shape[1])])

    def logits(self, output: np.ndarray, *, are_probabilities: bool) -> np.ndarray:
        if are_probabilities:
            output = log_probabilities(output) if self.temperature is None else smoothed_log(output)
        logits = np.full((len(output), self.n_classes), _ABSENT_CLASS_LOGIT)
        logits[:, self.present] = output
        return logits / (self.temperature or 1.0)


class EstimatorModel:
    """A live classifier, which is saved as its training rows and parameters."""

    def __init__(self, make: Make, scaled: bool, problem: Problem, parameters: Parameters) -> None:
        self._problem, self._parameters = problem, parameters
        self.adapter = _Adapter.fit(problem, scaled, parameters.get("temperature"))
        features, weights = self.adapter.inputs(problem.features), problem.weights
        labels = np.searchsorted(self.adapter.present, problem.labels)
        chosen = {name: value for name, value in parameters.items() if name != "temperature"}
        self.classifier = make(features, chosen) if labels.any() else DummyClassifier()
        unseeded = [
            name
            for name, value in self.classifier.get_params().items()
            if name.endswith("random_state") and value is None
        ]
        self.classifier.set_params(**dict.fromkeys(unseeded, problem.seed % 2**31))

        options = {}
        if weights is not None and has_fit_parameter(self.classifier, "sample_weight"):
            options["sample_weight"] = weights
        elif weights is not None:
            rows = np.repeat(np.arange(len(labels)), np.round(weights / weights.min()).astype(int))
            features, labels = features[rows], labels[rows]
        with no_warnings():  # Convergence and tiny classes: the search judges them.
            self.classifier.fit(features, labels, **options)

    def scores(self, features: np.ndarray) -> np.ndarray:
        classifier, inputs = self.classifier, self.adapter.inputs(features)
        if hasattr(classifier, "predict_proba"):
            return self.adapter.logits(classifier.predict_proba(inputs), are_probabilities=True)
        if hasattr(classifier, "decision_function"):
            margins = classifier.decision_function(inputs)
            margins = np.c_[-margins, margins] if margins.ndim == 1 else margins
        else:
            margins = np.eye(len(self.adapter.present))[classifier.predict(inputs)]
        return self.adapter.logits(margins, are_probabilities=False)

    def predict_proba(self, features: np.ndarray) -> np.ndarray:
        return NUMPY.apply("softmax", self.scores(features))

    def arrays(self) -> dict[str, np.ndarray]:
        rest = {f.name: getattr(self._problem, f.name) for f in fields(Problem) if f.init}
        rows = {name: rest.pop(name) for name in ("features", "labels", "units")}
        return {**rows, "recipe_json": to_json({"problem": rest, "parameters": self._parameters})}


class StoredModel:
    """Predicts from a classifier's fitted parameters, the same before it is saved as after."""

    def __init__(self, storage: Storage, arrays: Arrays) -> None:
        self._storage, self._arrays = storage, arrays
        self._adapter = _Adapter(**from_json(arrays["adapter_json"]))
        self._predict = storage.load(arrays)

    def scores(self, features: np.ndarray) -> np.ndarray:
        output = self._predict(self._adapter.inputs(features))
        return self._adapter.logits(output, are_probabilities=self._storage.gives_probabilities)

    def predict_proba(self, features: np.ndarray) -> np.ndarray:
        return NUMPY.apply("softmax", self.scores(features))

    def arrays(self) -> dict[str, np.ndarray]:
        return dict(self._arrays)


class _FittedOnFirstUse:
    """A model that was saved as its rows. It is fitted once, however many threads use it."""

    def __init__(self, learner: Learner, arrays: Arrays) -> None:
        recipe = from_json(arrays["recipe_json"])
        self._learner, self._arrays, self._parameters = learner, arrays, recipe["parameters"]
        learner.check({name: () for name in self._parameters if name != "temperature"})
        rows = arrays["features"], arrays["labels"], arrays["units"]
        self._problem = Problem(*rows, **recipe["problem"])
        self._model: Model | None = None
        self._lock = threading.Lock()

    def predict_proba(self, features: np.ndarray) -> np.ndarray:
        with self._lock:
            self._model = self._model or self._learner.fit(self._problem, self._parameters)
        return self._model.predict_proba(features)

    def arrays(self) -> dict[str, np.ndarray]:
        return dict(self._arrays)


def from_estimator(
    name: str,
    make: Make,
    grid: Grid,
    *,
    scaled: bool = False,
    calibrated: bool = True,
    storage: Storage | None = None,
    **traits: Any,
) -> Learner:
    """A learner whose classifiers come from `make`.

    Parameters:
        scaled: standardise the features first.
        calibrated: let the search also fit the temperature that makes scores probabilities.
        storage: how to save a fitted classifier, so that loading need not fit it again.
        traits: further fields of `Learner`.
    """

    def train(problem: Problem, parameters: Parameters) -> EstimatorModel | StoredModel:
        model = EstimatorModel(make, scaled, problem, parameters)
        if storage is None or not storage.fits(model.classifier):
            return model
        arrays = {**storage.save(model.classifier), "adapter_json": to_json(vars(model.adapter))}
        return StoredModel(storage, arrays)

    def restore(arrays: Arrays) -> Model:
        if storage is None or "recipe_json" in arrays:
            return _FittedOnFirstUse(learner, arrays)
        learner.check()
        return StoredModel(storage, arrays)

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

    learner = Learner(name, train, restore, grid, search, **traits)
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
