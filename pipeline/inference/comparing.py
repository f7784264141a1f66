"""Gathers what two models say of the images that neither was trained on, and compares them."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import Self

import numpy as np

from ..data.dataset import TEST, Row
from ..data.held_out import AllTrainedOn, HeldOut, looks_trained, select_held_out
from ..data.identity import renamed_classes, with_new_names
from ..data.related.index import TrainingIndex
from ..data.survey import Survey, cache_key
from ..errors import StackfoldError, some
from ..evaluation.comparison import LabelledImages, ModelComparison, compare_labels
from ..settings.splits import SplitSettings
from ..store.cache import Cache
from ..store.versions import Version
from ..tasks import MULTILABEL
from .loading import SavedModel
from .predictor import Predictor


@dataclass(frozen=True)
class Comparer:
    """A model, and its answers for the images on which it can be compared.

    Example:
        >>> comparer = Comparer.on_test_set(SavedModel.from_run(Path("runs/photos")))
        >>> comparer.against_version(comparer.previous_version()).gain
    """

    model: SavedModel
    #: With today's labels.
    rows: Sequence[Row]
    units: np.ndarray
    #: By the image's digest.
    answers: Mapping[str, str]
    #: Whether the answers are out of fold, since the run has no test set.
    is_cross_validated: bool = False

    @classmethod
    def on_test_set(cls, model: SavedModel) -> Self:
        """Against the run's labels with corrections.csv, also before it is trained on those."""
        if model.run is None:
            raise StackfoldError("A bundle holds no images. Pass --data with labelled ones.")
        if not (latest := _latest_version(model)):
            raise StackfoldError("The run is not scored yet. Run 'stackfold evaluate'.")
        inventory = model.run.data.read()
        labels, files = model.run.corrections.current_labels(inventory), inventory.image_files()
        tested = [sample for sample in inventory.samples if sample.split == TEST]
        scored = [sample for sample in tested or inventory.samples if labels[sample.id]]
        rows = [Row(s.id, files[s.digest], labels[s.id], s.group, digest=s.digest) for s in scored]
        return cls(model, rows, np.array([s.unit for s in scored]), latest.labels(), not tested)

    @classmethod
    def on_data(cls, model: SavedModel, listed: Sequence[Row], guess_groups: bool) -> Self:
        held_out = _held_out(model, listed, guess_groups)
        return cls(model, held_out.rows, held_out.units, _predict(model, held_out.rows))

    def versions(self) -> list[Version]:
        return self.model.run.versions.all() if self.model.run else []

    def previous_version(self) -> Version:
        if len(self.versions()) < 2:
            raise StackfoldError(
                "There is no earlier version to compare with. Change the run and train it again, "
                "or name another run or a bundle."
            )
        return self.versions()[-2]

    def against_version(self, version: Version) -> ModelComparison:
        name, metrics = f"version {version.number}", version.metrics()
        self._check_task(name, metrics.get("goal", {}).get("task") == MULTILABEL.name)
        return self._against(name, self._saved_answers(version), metrics["classes"], version)

    def against_model(self, path: Path) -> ModelComparison:
        """Another run or a bundle. It labels the images for which it has saved no answer."""
        other = SavedModel.open(path)
        record = other.files.record().stack
        self._check_task(str(path), record.goal.task == MULTILABEL)
        latest = _latest_version(other)
        answers = self._saved_answers(latest) if latest else {}
        if rest := [replace(row, split="") for row in self.rows if row.digest not in answers]:
            with suppress(AllTrainedOn):
                answers |= _predict(other, _held_out(other, rest, guess_groups=False).rows)
        given_away = self._given_away_to(other)
        kept = {digest: label for digest, label in answers.items() if digest not in given_away}
        return self._against(str(path), kept, record.classes, latest)

    def _given_away_to(self, other: SavedModel) -> set[str]:
        """Our images whose group one side has seen, or a version of which it has."""
        if self.is_cross_validated:
            return set()
        digests = np.array([row.digest for row in self.rows])
        ours, theirs = (_seem_trained(model, self.rows) for model in (self.model, other))
        # Where the user's own split gives an image away to both sides, neither gains.
        is_given_away = _index(other).has_files(digests.tolist()) | (ours != theirs)
        return set(digests[np.isin(self.units, self.units[is_given_away])].tolist())

    def _renamed(
        self, name: str, classes: Sequence[str], version: Version | None
    ) -> dict[str, str]:
        """Our name for each of the other side's classes that is now called something else."""
        record = self.model.files.record().stack
        renamed = dict(self.model.run.data.read().renamed) if self.model.run else {}
        truth = version.labels("true_label") if version else {}
        pairs = [(truth[row.digest], row.label) for row in self.rows if row.digest in truth]
        renamed = renamed_classes(pairs, record.goal.task) | renamed
        lost = set(classes) - set(record.classes)
        gained = set(record.classes) - {renamed.get(c, c) for c in classes}
        if not pairs and gained and (unknown := lost - renamed.keys()):
            raise StackfoldError(
                f"Only {name} has {some(sorted(unknown))}, and only this model has "
                f"{some(sorted(gained))}. They may be the same classes under other names, so the "
                "two cannot be compared. Train both with the same names."
            )
        return {old: new for old, new in renamed.items() if old in lost}

    def _saved_answers(self, version: Version) -> dict[str, str]:
        """Out-of-fold answers count only against others of their kind."""
        is_usable = version.metrics()["scored_on"] == "test" or self.is_cross_validated
        return version.labels() if is_usable else {}

    def _check_task(self, name: str, is_multilabel: bool) -> None:
        if is_multilabel != (self.model.files.record().stack.goal.task == MULTILABEL):
            raise StackfoldError(f"Only one of this model and {name} is multi-label.")

    def _against(
        self, name: str, answers: Mapping[str, str], classes: Sequence[str], version: Version | None
    ) -> ModelComparison:
        record, renamed = self.model.files.record().stack, self._renamed(name, classes, version)
        answers = {d: with_new_names(a, renamed, record.goal.task) for d, a in answers.items()}
        classes = [renamed.get(old, old) for old in classes]
        images = LabelledImages(
            [r.digest for r in self.rows], [r.label for r in self.rows], self.units
        )
        found = compare_labels(
            images, self.answers, answers, name, record.goal, _merged(record.classes, classes)
        )
        if found is None:
            raise StackfoldError(
                f"{name} was trained on all of the images that this model is scored on, or has no "
                f"answer for them ({some((row.id for row in self.rows), 3)}). Runs and bundles can "
                "be compared on other labelled images, with --data."
            )
        return found


def _merged(ours: Sequence[str], theirs: Sequence[str]) -> list[str]:
    """Both sides' classes, with each side's in its order, as grades need."""
    merged, place = list(ours), 0
    for name in theirs:
        if name not in merged:
            merged.insert(place, name)
        place = merged.index(name) + 1
    return merged


def _latest_version(model: SavedModel) -> Version | None:
    """The one that stands for the model, if that has been scored."""
    is_scored = model.run and model.run.results.metrics() is not None
    return next(reversed(model.run.versions.all()), None) if model.run and is_scored else None


def _index(model: SavedModel) -> TrainingIndex:
    return TrainingIndex.restore(model.files.training_index.read())


def _held_out(model: SavedModel, rows: Sequence[Row], guess_groups: bool) -> HeldOut:
    decoding = model.files.record().decoding
    return select_held_out(rows, _index(model), SplitSettings(), decoding, guess_groups)


def _seem_trained(model: SavedModel, rows: Sequence[Row]) -> np.ndarray:
    """Whether each row seems a mirrored, turned or cropped version of a training image."""
    decoding = model.files.record().decoding
    survey, _ = Survey.of(rows, decoding, Cache.default().activations(cache_key(decoding)))
    alike = compress(survey.rows, looks_trained(survey, _index(model))) if survey.rows else ()
    return np.isin([row.digest for row in rows], [row.digest for row in alike])


def _predict(model: SavedModel, rows: Sequence[Row]) -> dict[str, str]:
    predictor = Predictor(model.files)
    found = predictor.predict([row.path for row in rows])
    labels = found.task.decode(found.labels, predictor.classes)
    return {row.digest: label for row, label in zip(rows, labels, strict=True)}
