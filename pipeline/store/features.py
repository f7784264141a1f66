"""A member's folder under `features/`: its predictions, fold by fold and then assembled."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..data.dataset import Dataset
from ..errors import StackfoldError
from ..utils.hashing import file_digest, fingerprint
from .files import read_array, read_json, write_array, write_json


@dataclass(frozen=True)
class MemberPredictions:
    """Class probabilities for training rows that the model never saw, and for the test rows."""

    oof: np.ndarray
    test: np.ndarray


@dataclass(frozen=True)
class FeatureFiles:
    folder: Path
    #: The record of the model that makes these predictions. An imported member has none.
    model_record: Path

    def finished_folds(self) -> list[int]:
        return sorted(int(path.stem) for path in self.folder.glob("folds/[0-9]*.json"))

    def write_fold(self, fold: int, predictions: MemberPredictions, log: dict[str, object]) -> None:
        write_array(self._fold(fold, ".npy"), np.concatenate([predictions.oof, predictions.test]))
        write_json(self._fold(fold, ".json"), log)

    def fold_logs(self) -> list[dict[str, Any]]:
        return [read_json(self._fold(fold, ".json")) for fold in self.finished_folds()]

    def write_seconds(self, seconds: float) -> None:
        write_json(self.folder / "seconds.json", seconds)

    def seconds(self) -> float | None:
        """What training took, with any trunk pass. `None` for an imported member."""
        path = self.folder / "seconds.json"
        return read_json(path) if path.exists() else None

    def assemble(self, dataset: Dataset) -> None:
        """Join the folds. A test prediction is the mean over the fold models."""
        oof = np.empty((len(dataset.train), len(dataset.classes)), dtype=np.float32)
        test = np.zeros((len(dataset.test), len(dataset.classes)))
        for fold in range(dataset.n_folds):
            rows = np.flatnonzero(dataset.train.folds == fold)
            oof[rows], on_test = np.split(read_array(self._fold(fold, ".npy")), [len(rows)])
            test += on_test
        self.write(MemberPredictions(oof, test / dataset.n_folds), dataset)

    def write(self, predictions: MemberPredictions, dataset: Dataset) -> None:
        write_array(self.folder / "oof.npy", predictions.oof.astype(np.float32))
        write_array(self.folder / "test.npy", predictions.test.astype(np.float32))
        write_json(self._seal, self._origin(dataset))

    def is_finished(self) -> bool:
        return all(path.exists() for path in (self._seal, *self._arrays))

    def content_hash(self) -> str:
        return fingerprint([file_digest(path) for path in self._arrays])

    def read(self, dataset: Dataset) -> MemberPredictions:
        if read_json(self._seal) != self._origin(dataset):
            raise StackfoldError(
                f"The features in {self.folder} were not made from this run's data, folds and "
                "model, or were changed since. Delete that folder, and train "
                f"{self.folder.name} again."
            )
        return MemberPredictions(*map(read_array, self._arrays))

    def _origin(self, dataset: Dataset) -> dict[str, str | None]:
        model = file_digest(self.model_record) if self.model_record.exists() else None
        return {"data": dataset.fingerprint, "model": model, "content": self.content_hash()}

    def _fold(self, fold: int, suffix: str) -> Path:
        return self.folder / "folds" / f"{fold}{suffix}"

    @property
    def _arrays(self) -> tuple[Path, Path]:
        return self.folder / "oof.npy", self.folder / "test.npy"

    @property
    def _seal(self) -> Path:
        return self.folder / "origin.json"
