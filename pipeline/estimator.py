"""The Python interface: a scikit-learn classifier over the same stages as the commands."""

import os
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from . import learners, stages
from .backbones import BackboneSpec
from .data.dataset import Row
from .data.images import arrays
from .data.images.decode import Decoding, ImageSource
from .data.images.fitting import fit_decoding
from .data.sources import with_digest
from .data.sources.labels import refuse_too_many
from .data.targets import as_column, as_labels
from .errors import StackfoldError, some
from .inference import export as exporting
from .inference.loading import SavedModel
from .inference.predictor import Predictor
from .inference.rescoring import score_new_data
from .members.own import KerasMember
from .planning import parameters
from .planning.request import Request, check
from .settings import presets
from .settings.compute import ComputeSettings
from .settings.config import pick
from .settings.data import DataSettings
from .settings.layers import merged
from .stacking.stack import Predictions, Stack
from .store.bundle import is_bundle
from .store.meta import MetaFiles
from .store.run import Run


class StackClassifier(ClassifierMixin, BaseEstimator):
    """A stack of pretrained image networks, trained by cross-validation.

    `None` leaves a parameter to the preset. Images are paths, PIL images, or arrays of shape
    (height, width) or (height, width, channels), in any size.

    Args:
        preset: `fast`, `balanced` (the default), `best` or `classic`.
        backbones: the members, as names, `KerasMember`s or dictionaries of a member's settings.
        depth: how much of each network trains: `head`, `tail` or `full`.
        image_size: one side, or (height, width). By default it follows the images' shape.
        folds: the number of cross-validation folds.
        epochs: passes over the data, at `tail` and `full` depth.
        weights: `pretrained`, `none`, or a folder of checkpoints.
        learner: the meta-learner, as a name or as any scikit-learn classifier.
        metric: what the meta-learner is chosen by.
        seed: fixes the folds and the training.
        device: `auto`, `cpu` or `gpu`.
        time_limit: the seconds that `fit` may take.
        settings: whatever else a config file takes. The parameters above override it.

    Attributes:
        classes_: the order of the probability columns, of shape (classes,).
        oof_proba_: the stack's out-of-fold probabilities, of shape (images, classes).
        member_oof_proba_: the same for each member, by its name.
        learner_: the name of the chosen meta-learner.
        leaderboard_: each candidate's cross-validated scores, the best first.

    Example:
        >>> model = StackClassifier(preset="fast").fit(images, labels)
        >>> model.predict_proba(new_images).shape
        (100, 3)
    """

    def __init__(
        self,
        preset: str | None = None,
        *,
        backbones: Sequence[str | KerasMember | Mapping[str, Any]] | None = None,
        depth: str | None = None,
        image_size: int | tuple[int, int] | str | None = None,
        folds: int | None = None,
        epochs: int | None = None,
        weights: str | os.PathLike[str] | None = None,
        learner: Any = None,
        metric: str | None = None,
        seed: int | None = None,
        device: str | None = None,
        time_limit: float | None = None,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        self.preset = preset
        self.backbones = backbones
        self.depth = depth
        self.image_size = image_size
        self.folds = folds
        self.epochs = epochs
        self.weights = weights
        self.learner = learner
        self.metric = metric
        self.seed = seed
        self.device = device
        self.time_limit = time_limit
        self.settings = settings

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Train on all of `X`. Copies and images of one group stay in one fold.

        `y` holds a label or a one-hot row for each image. Without `groups`, related images are
        found from their paths and their pixels.
        """
        started, images = time.monotonic(), arrays.as_images(X)
        labels = as_labels(y, len(images))
        classes = np.unique(labels)
        refuse_too_many(classes.tolist())
        if np.ndim(y) == 2 and 1 < np.shape(y)[1] != len(classes):
            raise StackfoldError("A column of the one-hot y has no image. Remove that column.")
        own_learner = None
        if not isinstance(self.learner, str | None):
            from .learners.estimators import from_classifier

            own_learner = from_classifier(self.learner, sorted(classes.tolist(), key=str))
        layers = parameters.to_layers(self.get_params(deep=False))
        config = presets.resolve([*layers, {} if groups is None else {"group": "groups"}])
        decoding = fit_decoding(images, config.pixels)

        folder = tempfile.TemporaryDirectory(prefix="stackfold-")
        run = Run(Path(folder.name))
        with _as_rows(images, labels, groups, decoding) as rows:
            request = Request(
                config,
                started=started,
                rows=rows,
                decoding=decoding,
                own_backbones=self._own_backbones(len(classes)),
                own_learner=own_learner,
            )
            check(request, merged(layers))
            stack = stages.run(run, request, evaluated=False)
        run.update_manifest(python_classes=classes.tolist())
        self._folder = folder  # It is removed when the estimator is.
        return self._attach(SavedModel.from_run(run.path), stack)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Probabilities of shape (images, classes), in the order of `classes_`."""
        return self._predict(X).probabilities[:, self._columns]

    def predict(self, X: Any) -> np.ndarray:
        """A label for each image, under the stack's decision rule."""
        labels = self._predict(X).labels
        return self.classes_[np.argsort(self._columns)[labels]]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Plain accuracy on all of `X`, as in scikit-learn. `evaluate` guards against leaks."""
        return float(super().score(X, as_labels(y, len(X)), sample_weight))

    def evaluate(self, X: Any, y: Any, groups: Any = None) -> dict[str, Any]:
        """The scores of `stackfold evaluate`, as `metrics.json` holds them.

        Training images, and images of the training groups, are left out.
        """
        check_is_fitted(self)
        images = arrays.as_images(X)
        labels = as_labels(y, len(images)).tolist()
        names = {
            c: self._stack.classes[at]
            for c, at in zip(self.classes_.tolist(), self._columns, strict=True)
        }
        if unknown := set(labels) - names.keys():
            raise StackfoldError(f"y has classes that fit did not see: {some(map(repr, unknown))}.")
        predictor = self._predictor(every_member=True)
        guesses_groups = groups is None and pick(DataSettings, self.settings or {}).guesses_groups
        with _as_rows(
            images, [names[label] for label in labels], groups, predictor.decoding
        ) as rows:
            scores = score_new_data(predictor, self._model.files, rows, guesses_groups)
        return scores.model_dump(mode="json")

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a run folder, which `load` and the commands open."""
        self._refuse_own_learner()
        if self._model.run is None:
            raise StackfoldError("A model that came from a bundle has no run. Use export.")
        self._model.run.copy_to(Path(path))

    def export(self, path: str | os.PathLike[str], format: str = "bundle", X: Any = None) -> None:
        """Write a `bundle`, `onnx` or `keras` model, checked on `X` or on the training files."""
        self._refuse_own_learner()
        images: Sequence[ImageSource]
        if X is not None:
            images = arrays.as_images(X)[: exporting.CHECK_IMAGES]
            arrays.check_range(images, self._model.files.record().decoding)
        elif self._model.run is None:
            raise StackfoldError("A bundle holds no images. Pass a few as X, to check on.")
        else:
            images = exporting.images_to_check(self._model.run)
        own = self._own_backbones(len(self.classes_))
        exporting.export(self._model, exporting.Target(format, Path(path)), images, own)

    @classmethod
    def load(cls, path: str | os.PathLike[str], members: Sequence[KerasMember] = ()) -> Self:
        """Open a run or a bundle. They store no code, so pass any `KerasMember`s again."""
        folder = Path(path).absolute()
        model = SavedModel.from_bundle(folder) if is_bundle(folder) else SavedModel.from_run(folder)
        config = model.run.config() if model.run else parameters.config_of_bundle(model.files)
        return cls(**parameters.from_config(config, members))._attach(model, model.files.stack())

    def __getstate__(self) -> Any:
        if hasattr(self, "classes_"):
            raise StackfoldError("A fitted StackClassifier cannot be pickled. Use save and load.")
        return super().__getstate__()

    def _attach(self, model: SavedModel, stack: Stack) -> Self:
        self._model, self._stack = model, stack
        self._predictors: dict[tuple[bool, str], Predictor] = {}
        self.classes_ = np.array(model.provenance.python_classes or stack.classes)
        # The run orders its classes as text, where 10 comes before 2.
        self._columns = np.array([stack.classes.index(str(name)) for name in self.classes_])
        self.learner_, self.leaderboard_ = stack.record.learner, stack.record.leaderboard
        if model.run:
            files = MetaFiles(model.run, model.run.data.read())
            members = files.out_of_fold(with_image_features=False).features.members
            self.oof_proba_ = files.held_out()[:, self._columns]
            self.member_oof_proba_ = {name: p[:, self._columns] for name, p in members.items()}
        return self

    def _predict(self, X: Any) -> Predictions:
        check_is_fitted(self)
        images, predictor = arrays.as_images(X), self._predictor(every_member=False)
        arrays.check_range(images, predictor.decoding)
        return predictor.predict(images)

    def _predictor(self, every_member: bool) -> Predictor:
        given = {"device": self.device} if self.device else self.settings or {}
        device = pick(ComputeSettings, given).device
        if (every_member, device) not in self._predictors:
            self._predictors[every_member, device] = Predictor(
                self._model.files,
                self._stack,
                every_member=every_member,
                device=device,
                own_backbones=self._own_backbones(len(self.classes_)),
            )
        return self._predictors[every_member, device]

    def _own_backbones(self, n_classes: int) -> dict[str, BackboneSpec]:
        members = parameters.as_list(self.backbones)
        return {m.name: m.spec(n_classes) for m in members if isinstance(m, KerasMember)}

    def _refuse_own_learner(self) -> None:
        check_is_fitted(self)
        if self.learner_ not in learners.registry():
            raise StackfoldError(
                "A meta-learner from outside the registry could only be saved as a pickle, which "
                "runs code when it is loaded. Fit with a registered learner to save the model."
            )


@contextmanager
def _as_rows(
    images: Sequence[ImageSource], labels: Any, groups: Any, decoding: Decoding
) -> Iterator[list[Row]]:
    """Labelled images as the commands have them. Those in memory are files for this while."""
    names = [""] * len(images) if groups is None else as_column(groups, len(images), "groups")
    with tempfile.TemporaryDirectory(prefix="stackfold-") as scratch:
        rows = arrays.to_rows(images, decoding, Path(scratch))
        yield [
            with_digest(replace(row, label=str(label), group=str(group)))
            for row, label, group in zip(rows, labels, names, strict=True)
        ]
