"""A member's folder under `features/`: its predictions, fold by fold and then assembled."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..data.dataset import Dataset
from ..errors import StackfoldError
from ..utils.hashing import file_digest, fingerprint
from .files import DamagedFile, read_array, read_json, reading, write_array, write_json
from .records import MemberRecord, fingerprint_of


@dataclass(frozen=True)
class MemberPredictions:
    """Class probabilities for training rows that the model never saw, and for the test rows."""

    oof: np.ndarray
    test: np.ndarray


@dataclass(frozen=True)
class FeatureFiles:
    """`record` is that of the model which makes the predictions, or `None` if they are imported."""

    folder: Path

    # Folds

    def finished_folds(self) -> list[int]:
        return sorted(int(path.stem) for path in self.folder.glob("folds/[0-9]*.json"))

    def write_fold(
        self, record: MemberRecord, fold: int, predictions: MemberPredictions, log: dict[str, Any]
    ) -> None:
        write_array(self._fold(fold, ".npy"), np.concatenate([predictions.oof, predictions.test]))
        self.seal_fold(record, fold, log)

    def seal_fold(self, record: MemberRecord, fold: int, log: dict[str, Any]) -> None:
        write_json(self._fold(fold, ".json"), {**log, "seal": self._fold_seal(record, fold)})

    def has_whole_fold(self, record: MemberRecord, fold: int) -> bool:
        with suppress(DamagedFile), reading(self.folder):
            return bool(self.fold_log(fold)["seal"] == self._fold_seal(record, fold))
        return False

    def fold_log(self, fold: int) -> dict[str, Any]:
        return read_json(self._fold(fold, ".json"))

    def test_by_fold(self, record: MemberRecord, dataset: Dataset) -> np.ndarray:
        """Each fold model's probabilities for the test rows, as (folds, rows, classes)."""
        return np.stack([self._read_fold(record, dataset, k).test for k in range(record.n_folds)])

    def assemble(self, record: MemberRecord, dataset: Dataset) -> None:
        """Join the folds. A test prediction is the mean over the fold models."""
        oof = np.empty((len(dataset.train), len(dataset.classes)), dtype=np.float32)
        test = np.zeros((len(dataset.test), len(dataset.classes)))
        for fold in range(record.n_folds):
            predictions = self._read_fold(record, dataset, fold)
            oof[dataset.train.folds == fold] = predictions.oof
            test += predictions.test
        self.write(record, dataset, MemberPredictions(oof, test / record.n_folds))

    # The assembled meta-features

    def write(
        self, record: MemberRecord | None, dataset: Dataset, predictions: MemberPredictions
    ) -> None:
        for path, values in zip(self._arrays, (predictions.oof, predictions.test), strict=True):
            write_array(path, values.astype(np.float32))
        self.seal(record, dataset)

    def seal(self, record: MemberRecord | None, dataset: Dataset) -> None:
        write_json(self._seal, self._origin(record, dataset))

    def is_finished(self) -> bool:
        """Whether it was ever assembled. Only `is_whole` and `read` look at the contents."""
        return self._seal.exists()

    def is_whole(self, record: MemberRecord | None, dataset: Dataset) -> bool:
        with suppress(DamagedFile):
            return bool(read_json(self._seal) == self._origin(record, dataset))
        return False

    def read(self, record: MemberRecord | None, dataset: Dataset) -> MemberPredictions:
        if not self.is_whole(record, dataset):
            remedy = "'stackfold run' makes them again" if record else "Import them again"
            raise StackfoldError(
                f"The features in {self.folder} are damaged, or were not made from this run's "
                f"data, folds and model. {remedy}."
            )
        return MemberPredictions(*map(read_array, self._arrays))

    def content_hash(self) -> str:
        with reading(self.folder):
            return fingerprint([file_digest(path) for path in self._arrays])

    # What it cost

    def write_cost(self, name: str, value: float) -> None:
        write_json(self.folder / f"{name}.json", value)

    def cost(self, name: str) -> float | None:
        """`seconds` of training, or `latency` in milliseconds. Neither is worth an error."""
        with suppress(DamagedFile):
            return float(read_json(self.folder / f"{name}.json"))
        return None

    def _read_fold(self, record: MemberRecord, dataset: Dataset, fold: int) -> MemberPredictions:
        if not self.has_whole_fold(record, fold):
            raise DamagedFile(self._fold(fold, ".npy"))
        n_held_out = np.count_nonzero(dataset.train.folds == fold)
        return MemberPredictions(*np.split(read_array(self._fold(fold, ".npy")), [n_held_out]))

    def _fold_seal(self, record: MemberRecord, fold: int) -> str:
        return fingerprint([record.fingerprint(), fold, file_digest(self._fold(fold, ".npy"))])

    def _origin(self, record: MemberRecord | None, dataset: Dataset) -> dict[str, str | None]:
        model = fingerprint_of(record)
        return {"data": dataset.fingerprint, "model": model, "content": self.content_hash()}

    def _fold(self, fold: int, suffix: str) -> Path:
        return self.folder / "folds" / f"{fold}{suffix}"

    @property
    def _arrays(self) -> tuple[Path, Path]:
        return self.folder / "oof.npy", self.folder / "test.npy"

    @property
    def _seal(self) -> Path:
        return self.folder / "origin.json"
