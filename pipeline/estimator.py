"""The Python interface: a scikit-learn classifier over the same stages as the commands."""

import os
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from . import learners, stages
from .backbones.spec import BackboneSpec
from .data.images import arrays
from .data.sources import with_digest
from .data.sources.labels import refuse_too_many
from .errors import StackfoldError, some
from .evaluation.scoring import Predictions, Scored, summarise
from .inference import export as exporting
from .inference.predictor import FirstLevel, Stack
from .learners.estimators import from_classifier
from .members.own import ALREADY_BUILT, KerasMember
from .planning import request
from .settings import presets
from .settings.data import IN_MEMORY
from .settings.schema import OWN_BACKBONE, Config
from .stacking.features import MetaFeatures
from .store.bundle import Provenance, is_bundle, read_bundle
from .store.run import Run

_FLAGS = (
    "preset",
    "depth",
    "image_size",
    "folds",
    "epochs",
    "weights",
    "metric",
    "seed",
    "device",
    "time_limit",
)


class StackClassifier(ClassifierMixin, BaseEstimator):
    """A stack of pretrained image networks. docs/python.md describes it in full.

    The parameters are the command line's, and `None` leaves one to the preset. `backbones` holds
    names, `KerasMember`s or dictionaries of a member's settings. `learner` is a name or any
    scikit-learn classifier. `settings` takes all that a config file does.
    """

    def __init__(
        self,
        preset: str = "balanced",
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
        """Train on all of `X`. Images of one group, and copies, stay in one fold."""
        started = time.monotonic()
        images = arrays.as_images(X)
        labels = _labels(y, len(images))
        groups = [""] * len(images) if groups is None else _column(groups, len(images), "groups")
        classes = np.unique(labels)
        refuse_too_many(classes.tolist())
        own_learner = None
        if not isinstance(self.learner, str | None):
            own_learner = from_classifier(self.learner, sorted(classes.tolist(), key=str))
        config = self._config()
        white = config.white_level or arrays.infer_white(images)
        if white and white > 255:  # So that deep files are later scaled as these arrays were.
            config = presets.resolve([{"white_level": white}], config)
        if np.ndim(y) == 2 and 1 < np.shape(y)[1] != len(classes):
            raise StackfoldError("A column of the one-hot y has no image. Remove that column.")

        folder = tempfile.TemporaryDirectory(prefix="stackfold-")
        run = Run(Path(folder.name))
        with tempfile.TemporaryDirectory(prefix="stackfold-") as scratch:
            rows = [
                with_digest(replace(row, label=str(label), group=str(group)))
                for row, label, group in zip(
                    arrays.to_rows(images, white, Path(scratch)), labels, groups, strict=True
                )
            ]
            data = stages.prepare(run, config, rows=rows)
            if excluded := run.excluded():
                raise StackfoldError(f"X has unusable images: {some(map(': '.join, excluded))}.")
            own = _own_backbones(self.backbones, len(classes))
            stages.train_oof(run, config, data, config.members, own_backbones=own, started=started)
            stages.train_meta(run, config, own_learner)
        run.write_python_types({"classes": classes.tolist(), "white": white})
        self._folder = folder  # Removed when the estimator is.
        return self._attach_run(run, own_learner)

    def predict_proba(self, X: Any) -> np.ndarray:
        """One column for each of `classes_`."""
        return self._answers(X).probabilities[:, self._columns]

    def predict(self, X: Any) -> np.ndarray:
        """The labels under the stack's decision rule."""
        labels = self._answers(X).labels
        return self.classes_[np.argsort(self._columns)[labels]]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        return float(super().score(X, _labels(y, len(X)), sample_weight))

    def evaluate(self, X: Any, y: Any, groups: Any = None) -> dict[str, Any]:
        """The scores of `stackfold evaluate`, on these images."""
        check_is_fitted(self)
        position = dict(zip(self.classes_.tolist(), self._columns, strict=True))
        labels = _labels(y, len(X)).tolist()
        if unknown := set(labels) - position.keys():
            raise StackfoldError(f"y has classes that fit did not see: {some(map(repr, unknown))}.")
        evidence = self._examine(X, self._stack.scorable_members)
        truth = np.array([position[label] for label in labels])
        units = np.arange(len(truth)) if groups is None else _column(groups, len(truth), "groups")
        scored = Scored(truth, units, Predictions.of(self._stack.meta, evidence), evidence)
        return summarise(scored, self._stack.record, "test")

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a run folder, which `load` and the commands open."""
        self._refuse_pickle_only()
        if self._run is None:
            raise StackfoldError("A model that came from a bundle has no run. Use export.")
        self._run.copy_to(Path(path))

    def export(self, path: str | os.PathLike[str], format: str = "bundle", X: Any = None) -> None:
        """As `stackfold export`. It is checked on `X`, or else on the training files."""
        self._refuse_pickle_only()
        with tempfile.TemporaryDirectory(prefix="stackfold-") as scratch:
            if X is not None:
                rows = arrays.to_rows(
                    arrays.as_images(X)[: exporting.CHECK_IMAGES], self._white, Path(scratch)
                )
            elif self._run is None:
                raise StackfoldError("A bundle holds no images. Pass a few as X, to check on.")
            else:
                rows = exporting.images_to_check(self._run)
            own = _own_backbones(self.backbones, len(self.classes_))
            wanted = exporting.Request(format, Path(path))
            exporting.export(self._stack, self._provenance, wanted, rows, own)

    @classmethod
    def load(cls, path: str | os.PathLike[str], members: Sequence[KerasMember] = ()) -> Self:
        """Open a run or a bundle. They store no code, so pass any `KerasMember`s again."""
        folder, own = Path(path).absolute(), {member.name: member for member in members}
        if is_bundle(folder):
            files, provenance = read_bundle(folder)
            stack, saved = Stack.load(files), [r.settings for r in files.member_records().values()]
            model = cls(settings=stack.record.settings.model_dump())._attach(stack, provenance)
        else:
            run = Run.find(folder)
            config = request.settings_for(run, [])
            settings = {k: v for k, v in config.saved().items() if k not in ("members", "preset")}
            model, saved = (
                cls(config.preset, settings=settings)._attach_run(run),
                list(config.members),
            )
        model.backbones = [own.get(member.name) or member.model_dump() for member in saved]
        return model

    def _refuse_pickle_only(self) -> None:
        check_is_fitted(self)
        if self._stack.meta.choice.learner not in learners.registry():
            raise StackfoldError(
                "A meta-learner from outside the registry could only be saved as a pickle, which "
                "runs code when it is loaded. Fit with a registered learner to save the model."
            )

    def __getstate__(self) -> Any:
        if hasattr(self, "classes_"):
            raise StackfoldError("A fitted StackClassifier cannot be pickled. Use save and load.")
        return super().__getstate__()

    def _config(self) -> Config:
        flags = {name: getattr(self, name) for name in _FLAGS if getattr(self, name) is not None}
        flags |= {"data": IN_MEMORY, "test_size": 0}
        if "weights" in flags:
            flags["weights"] = os.fspath(flags["weights"])
        if isinstance(self.learner, str):
            flags["learner"] = self.learner
        if self.backbones is not None:
            is_list = isinstance(self.backbones, list | tuple)
            flags["members"] = [
                _entry(m) for m in (self.backbones if is_list else [self.backbones])
            ]
        config = presets.resolve(presets.requested(self.settings or {}) + presets.requested(flags))
        request.check_learners(config)
        request.members_of(config, None)
        return config

    def _attach(self, stack: Stack, provenance: Provenance) -> Self:
        self._stack, self._provenance = stack, provenance
        self._run: Run | None = None
        self._first_levels: dict[tuple[str, ...], FirstLevel] = {}
        types = provenance.python_types or {
            "classes": stack.classes,
            "white": stack.record.white_level,
        }
        self._white = types["white"]
        self.classes_ = np.array(types["classes"])
        # The run orders its classes as text, where 10 comes before 2.
        self._columns = np.array([stack.classes.index(str(name)) for name in self.classes_])
        self.leaderboard_ = stack.meta.choice.leaderboard
        self.learner_ = stack.meta.choice.learner
        return self

    def _attach_run(self, run: Run, own_learner: Any = None) -> Self:
        stack = stages.load_stack(run, must_be_current=False, own_learner=own_learner)
        self._attach(stack, run.provenance())
        self._run, dataset = run, run.dataset()
        self.oof_proba_ = run.stack_oof()[:, self._columns]
        self.member_oof_proba_ = {
            name: run.features(name).read(dataset).oof[:, self._columns]
            for name in stack.record.members
        }
        return self

    def _answers(self, X: Any) -> Predictions:
        check_is_fitted(self)
        return Predictions.of(self._stack.meta, self._examine(X, self._stack.meta.choice.inputs))

    def _examine(self, X: Any, names: tuple[str, ...]) -> MetaFeatures:
        with tempfile.TemporaryDirectory(prefix="stackfold-") as scratch:
            rows = arrays.to_rows(arrays.as_images(X), self._white, Path(scratch))
            if names not in self._first_levels:
                own = _own_backbones(self.backbones, len(self.classes_))
                config = presets.resolve([{"device": self._device()}])
                self._first_levels[names] = FirstLevel(self._stack, names, config, own)
            return self._first_levels[names].examine_all(rows)

    def _device(self) -> str:
        return self.device or (self.settings or {}).get("device", "auto")


def _entry(member: Any) -> Any:
    """A member as a config file would list it."""
    if isinstance(member, KerasMember):
        fixed = {
            "backbone": OWN_BACKBONE,
            "depth": "full",
            "head_start": "random",
            "weights": "none",
        }
        return {"name": member.name, **member.settings, **fixed}
    if hasattr(member, "weights"):
        raise StackfoldError(ALREADY_BUILT)
    if callable(member):
        raise StackfoldError(
            "Pass a builder as KerasMember(build, input_range=(0, 1)), with its range."
        )
    return dict(member) if isinstance(member, Mapping) else member


def _own_backbones(members: Any, n_classes: int) -> dict[str, BackboneSpec]:
    listed = members if isinstance(members, list | tuple) else [members]
    return {m.name: m.spec(n_classes) for m in listed if isinstance(m, KerasMember)}


def _column(values: Any, n_images: int, name: str) -> np.ndarray:
    column = np.asarray(values)
    if column.shape not in ((n_images,), (n_images, 1)):
        raise StackfoldError(f"X has {n_images:,} images, but {name} has shape {column.shape}.")
    items = column.ravel().tolist()
    if any(str(item) in ("None", "<NA>", "") or item != item for item in items if item != "None"):
        raise StackfoldError(f"{name} has missing values. Fill them in, or leave those images out.")
    return np.array(items)


def _labels(y: Any, n_images: int) -> np.ndarray:
    """Labels as given, or the column numbers of one-hot rows."""
    try:
        rows = np.asarray(y)
    except ValueError as error:
        raise StackfoldError("y needs one label for each image, and its rows differ.") from error
    if rows.ndim == 2 and rows.shape[1] > 1:
        if not (np.isin(rows, (0, 1)).all() and (rows.sum(axis=1) == 1).all()):
            raise StackfoldError(
                "Each row of a one-hot y needs exactly one 1: multi-label data is not supported."
            )
        rows = rows.argmax(axis=1)
    labels = _column(rows, n_images, "y")
    if labels.dtype.kind not in "Ubiuf" or (labels.dtype.kind == "f" and (labels % 1).any()):
        raise StackfoldError(f"y must hold text or whole numbers, not {labels[0]!r} and the like.")
    return labels
