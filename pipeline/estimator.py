"""The Python interface: a scikit-learn classifier over the same stages as the commands."""

import os
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import estimator_html_repr
from sklearn.utils.validation import check_is_fitted

from . import learners, stages
from .backbones import BackboneSpec
from .data.examples import Examples, images_in
from .data.images import arrays
from .data.images.decode import ImageSource
from .data.images.fitting import fit_decoding
from .data.sources.labels import refuse_too_many
from .errors import StackfoldError, some
from .evaluation.label_issues import find_label_issues
from .evaluation.results import Scores
from .inference import export as exporting
from .inference.explain import Explanation, explain
from .inference.loading import SavedModel
from .inference.predictor import Predictor
from .inference.rescoring import score_new_data
from .members.own import KerasMember
from .planning import parameters
from .planning.data import task_of
from .planning.request import Request, checked
from .report.notebook import ReportPage, verdict_html
from .settings import presets
from .settings.compute import ComputeSettings
from .settings.config import pick
from .settings.data import DataSettings
from .settings.layers import merged
from .stacking.stack import Predictions, Stack
from .store.meta import MetaFiles
from .store.run import Run
from .utils.log import logger

_NO_NEIGHBOURS = "This model has no embeddings of its training images. Train it again."


class StackClassifier(ClassifierMixin, BaseEstimator):
    """A stack of pretrained image networks, trained by cross-validation.

    `None` leaves a parameter to the preset. Images are paths, PIL images, or arrays of shape
    (height, width) or (height, width, channels), in any size.

    Args:
        preset: `fast`, `balanced` (the default), `best` or `classic`.
        task: `auto` (the default), `single`, `multilabel` or `ordinal`.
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

    # With scikit-learn's metadata routing on, `fit` gets the groups without being asked to.
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": True}

    def __init__(
        self,
        preset: str | None = None,
        *,
        task: str | None = None,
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
        self.task = task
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

    def fit(self, X: Any, y: Any = None, groups: Any = None) -> Self:
        """Train on all of `X`. Copies and images of one group stay in one fold.

        Args:
            X: the images, or a DataFrame with a column of them.
            y: for each image a label, a set of labels, or a row of 0 and 1, in which -1 or NaN is
                unknown. With a DataFrame, it may name the column or the 0/1 columns, and by
                default is the column `label`.
            groups: each image's group, or the name of their column. Without it, related images are
                found from a DataFrame's other columns, the paths and the pixels.
        """
        started, layers = time.monotonic(), parameters.to_layers(self.get_params(deep=False))
        settings = pick(DataSettings, merged(layers))
        examples = Examples.of(X, y, groups, settings)
        texts, classes, is_multilabel = examples.labels
        task = task_of(is_multilabel, settings)
        refuse_too_many(classes.tolist(), task.max_classes)
        ours = task.ordered(task.classes_in(texts), settings.grades)
        by_name = {str(name): name for name in classes.tolist()}
        if unused := sorted(by_name.keys() - set(ours)):
            if not is_multilabel:
                raise StackfoldError("A column of the one-hot y has no image. Remove that column.")
            logger.warning(f"No image has the label {some(unused)}, so it is never predicted.")
        own_learner = None
        if not isinstance(self.learner, str | None):
            from .learners.estimators import from_classifier

            answers = [0, 1] if is_multilabel else [by_name[name] for name in ours]
            own_learner = learners.for_task(from_classifier(self.learner, answers), task)
        config = presets.resolve([*layers, {"group": "groups"} if examples.groups else {}])
        decoding = fit_decoding(examples.images, config.pixels)

        # It also holds any images from memory, and is removed when the estimator is.
        folder = tempfile.TemporaryDirectory(prefix="stackfold-")
        run = Run(Path(folder.name, "model"))
        request = Request(
            config,
            started=started,
            rows=examples.rows(decoding, Path(folder.name)),
            decoding=decoding,
            own_backbones=self._own_backbones(len(ours)),
            own_learner=own_learner,
        )
        stack = stages.run(run, checked(request, merged(layers)), evaluated=False)
        run.update_manifest(python_classes=classes.tolist())
        self._folder = folder
        return self._attach(SavedModel.from_run(run.path), stack)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Probabilities of shape (images, classes), in the order of `classes_`."""
        return self._in_order(self._predict(X).probabilities)

    def predict(self, X: Any) -> np.ndarray:
        """A label for each image under the decision rule or, with several, a row of 0 and 1."""
        return self._as_given(self._predict(X).labels)

    def unfamiliar(self, X: Any) -> np.ndarray:
        """Whether each image is unlike the training images, so that its label means little."""
        if (flags := self._predict(X).unfamiliar) is None:
            raise StackfoldError(_NO_NEIGHBOURS)
        return flags

    def refer(self, X: Any) -> np.ndarray:
        """Whether a person should look at each image, for a model with the setting `accept`."""
        if (flags := self._predict(X).refer) is None:
            raise StackfoldError("This needs an accuracy, as in settings={'accept': 0.95}.")
        return flags

    def prediction_sets(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        """Whether each of `classes_` is in each image's set, which holds the truth that often."""
        images, predictor = self._images(X)
        sets = self._stack.prediction_sets(predictor.meta_features(images), coverage)
        return self._in_order(sets).astype(bool)

    def embed(self, X: Any) -> np.ndarray:
        """Vectors of shape (images, 256 x members), in which similar images lie close together."""
        images, predictor = self._images(X)
        if not (found := predictor.meta_features(images).embeddings):
            raise StackfoldError(_NO_NEIGHBOURS)
        return np.hstack(list(found.values()))

    def explain(self, X: Any) -> list[Explanation]:
        """For each image, a heat map of the evidence for its label."""
        images, predictor = self._images(X)
        return list(explain(predictor, images))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Plain accuracy on all of `X`, as in scikit-learn. `evaluate` guards against leaks."""
        examples, task = self._examples(X, y, None), self._stack.task
        texts = examples.labels.texts
        # A class that fit did not see counts as an error.
        classes = list(dict.fromkeys([*self._stack.classes, *task.classes_in(texts)]))
        answers = task.decode(self._predict(examples.images).labels, self._stack.classes)
        hits = task.hits(task.encode(texts, classes), task.encode(answers, classes))
        return float(np.average(hits, weights=sample_weight))

    def evaluate(self, X: Any, y: Any = None, groups: Any = None) -> dict[str, Any]:
        """The scores of `stackfold evaluate`, as `metrics.json` holds them.

        Training images, and images of the training groups, are left out.
        """
        examples, stack = self._examples(X, y, groups), self._stack
        if unknown := set(stack.task.classes_in(examples.labels.texts)) - set(stack.classes):
            raise StackfoldError(f"y has classes that fit did not see: {some(map(repr, unknown))}.")
        predictor = self._predictor(every_member=True)
        guesses = not examples.groups and pick(DataSettings, self.settings or {}).guesses_groups
        with tempfile.TemporaryDirectory(prefix="stackfold-") as scratch:
            rows = examples.rows(predictor.decoding, Path(scratch))
            scores, _ = score_new_data(predictor, self._model.files, rows, guesses)
        return scores.model_dump(mode="json")

    def report(self) -> ReportPage:
        """The report. After `fit`, its scores come from cross-validation on the training images."""
        return ReportPage(self._scored_run().results.report.read_text(encoding="utf-8"))

    def label_issues(self) -> list[dict[str, Any]]:
        """The training images, those whose label is most likely wrong first.

        Each has its `index` in `X`, its `id`, `label`, `suggested_label` and `suspicion`, and
        whether it is a `suspect`. `pandas.DataFrame` takes the list as it is.
        """
        files = MetaFiles(run := self._run(), run.data.read())
        train = files.dataset.train
        issues = find_label_issues(train.labels, files.held_out(), self._stack.task)
        columns = {
            "index": range(len(train)),
            "id": train.ids,
            "label": self._as_given(issues.labels).tolist(),
            "suggested_label": self._as_given(issues.suggested).tolist(),
            "suspicion": issues.suspicion.tolist(),
            "suspect": issues.is_suspect.tolist(),
        }
        return [{name: cells[row] for name, cells in columns.items()} for row in issues.ranking]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a run folder, which `load` and the commands open."""
        self._refuse_own_learner()
        self._run().copy_to(Path(path))

    def export(
        self,
        path: str | os.PathLike[str],
        format: str = "bundle",
        X: Any = None,
        portable: bool = False,
    ) -> None:
        """Write a `bundle`, `onnx`, `keras` or `litert` model, and check it on real images."""
        self._refuse_own_learner()
        images = [] if X is None else self._images(X)[0]
        target = exporting.Target(format, Path(path), portable=portable)
        own = self._own_backbones(len(self._stack.classes))
        logger.info(exporting.export(self._model, target, images, own).sentence())

    @classmethod
    def load(cls, path: str | os.PathLike[str], members: Sequence[KerasMember] = ()) -> Self:
        """Open a run or a bundle. They store no code, so pass any `KerasMember`s again."""
        model = SavedModel.open(Path(path).absolute())
        config = model.run.config() if model.run else parameters.config_of_bundle(model.files)
        return cls(**parameters.from_config(config, members))._attach(model, model.files.stack())

    def __getstate__(self) -> Any:
        if hasattr(self, "classes_"):
            raise StackfoldError("A fitted StackClassifier cannot be pickled. Use save and load.")
        return super().__getstate__()

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _repr_html_(self) -> str:
        """In a notebook, a fitted model shows its verdict."""
        if not hasattr(self, "classes_") or self._model.run is None:
            return estimator_html_repr(self)
        return verdict_html(repr(self), Scores.model_validate(self._scored_run().results.metrics()))

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        return {"text/plain": repr(self), "text/html": self._repr_html_()}

    def _attach(self, model: SavedModel, stack: Stack) -> Self:
        self._model, self._stack = model, stack
        self._predictors: dict[tuple[bool, str], Predictor] = {}
        self.classes_ = np.array(model.provenance.python_classes or stack.classes)
        # The run orders its classes as text, where 10 comes before 2.
        positions = {name: position for position, name in enumerate(stack.classes)}
        self._columns = np.array([positions.get(str(name), -1) for name in self.classes_])
        self.learner_, self.leaderboard_ = stack.record.learner, stack.record.leaderboard
        if model.run:
            files = MetaFiles(model.run, model.run.data.read())
            members = files.out_of_fold(with_image_features=False).features.members
            self.oof_proba_ = self._in_order(files.held_out())
            self.member_oof_proba_ = {name: self._in_order(p) for name, p in members.items()}
        return self

    def _run(self) -> Run:
        check_is_fitted(self)
        if self._model.run is None:
            raise StackfoldError("This needs the run, and the model came from a bundle.")
        return self._model.run

    def _scored_run(self) -> Run:
        if not (run := self._run()).results.are_whole():
            stages.evaluate(run, self._stack)
        return run

    def _examples(self, X: Any, y: Any, groups: Any) -> Examples:
        """Labelled images for the fitted model, with its classes as its run spells them."""
        check_is_fitted(self)
        asked = {**(self.settings or {}), "task": self._stack.task.name, "grades": ()}
        named = pick(DataSettings, asked if hasattr(X, "columns") else {"task": asked["task"]})
        found = Examples.of(X, y, groups, named, self.classes_.tolist())
        if found.labels.is_multilabel:
            return found
        ours = {name: str(name) for name in self.classes_.tolist()}  # 1.0 and 1 are one class.
        texts = {str(name): ours.get(name, str(name)) for name in found.labels.classes.tolist()}
        labels = found.labels._replace(texts=[texts[text] for text in found.labels.texts])
        return replace(found, labels=labels)

    def _in_order(self, columns: np.ndarray) -> np.ndarray:
        """As `classes_` has them, with zeros for a label that no training image had."""
        return np.where(self._columns >= 0, columns[:, self._columns], 0)

    def _as_given(self, targets: np.ndarray) -> np.ndarray:
        """The run's targets in the caller's own classes, and in their order."""
        if targets.ndim > 1:
            return self._in_order(targets).astype(np.int64)
        return self.classes_[np.argsort(self._columns)[targets]]

    def _images(self, X: Any) -> tuple[list[ImageSource], Predictor]:
        check_is_fitted(self)
        images = images_in(X, self._model.provenance.image_column)
        predictor = self._predictor(every_member=False)
        arrays.check_range(images, predictor.decoding)
        return images, predictor

    def _predict(self, X: Any) -> Predictions:
        images, predictor = self._images(X)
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
                own_backbones=self._own_backbones(len(self._stack.classes)),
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
