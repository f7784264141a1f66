"""Gathers what two models say of the images that neither was trained on, and compares them."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from ..data.dataset import TEST, Row
from ..data.held_out import AllTrainedOn, HeldOut, select_held_out
from ..data.related.index import TrainingIndex
from ..errors import StackfoldError, some
from ..evaluation.comparison import LabelledImages, ModelComparison, compare_labels
from ..settings.splits import SplitSettings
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
        return self._against(name, self._saved_answers(version), metrics["classes"])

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
        return self._against(str(path), kept, record.classes)

    def _given_away_to(self, other: SavedModel) -> set[str]:
        """Our images that share a group with one of ours that the other was trained on."""
        if self.is_cross_validated:
            return set()
        index = TrainingIndex.restore(other.files.training_index.read())
        digests = np.array([row.digest for row in self.rows])
        is_trained = np.array(index.has_files(digests.tolist()), bool)
        return set(digests[np.isin(self.units, self.units[is_trained])].tolist())

    def _saved_answers(self, version: Version) -> dict[str, str]:
        """Out-of-fold answers count only against others of their kind."""
        is_usable = version.metrics()["scored_on"] == "test" or self.is_cross_validated
        return version.labels() if is_usable else {}

    def _check_task(self, name: str, is_multilabel: bool) -> None:
        if is_multilabel != (self.model.files.record().stack.goal.task == MULTILABEL):
            raise StackfoldError(f"Only one of this model and {name} is multi-label.")

    def _against(
        self, name: str, answers: Mapping[str, str], classes: Sequence[str]
    ) -> ModelComparison:
        record = self.model.files.record().stack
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


def _held_out(model: SavedModel, rows: Sequence[Row], guess_groups: bool) -> HeldOut:
    index = TrainingIndex.restore(model.files.training_index.read())
    decoding = model.files.record().decoding
    return select_held_out(rows, index, SplitSettings(), decoding, guess_groups)


def _predict(model: SavedModel, rows: Sequence[Row]) -> dict[str, str]:
    predictor = Predictor(model.files)
    found = predictor.predict([row.path for row in rows])
    labels = found.task.decode(found.labels, predictor.classes)
    return {row.digest: label for row, label in zip(rows, labels, strict=True)}
