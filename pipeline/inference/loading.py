"""Opens a trained model from a run or from a bundle, which are then used alike."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from ..errors import StackfoldError
from ..migrations import current_bundle, readable_run
from ..store.bundle import is_bundle
from ..store.model import ModelFiles
from ..store.records import Provenance
from ..store.run import Run
from ..utils.log import logger


@dataclass(frozen=True)
class SavedModel:
    files: ModelFiles
    provenance: Provenance
    #: `None` for a bundle.
    run: Run | None

    @classmethod
    def open(cls, folder: Path) -> Self:
        return cls.from_bundle(folder) if is_bundle(folder) else cls.from_run(folder)

    @classmethod
    def from_bundle(cls, folder: Path) -> Self:
        return cls(*current_bundle(folder), None)

    @classmethod
    def from_run(cls, path: Path | None) -> Self:
        if path and is_bundle(path):
            raise StackfoldError(f"{path} is a bundle, and not a run. Pass it with --model.")
        run = readable_run(Run.find(path))
        fitted_on = run.model.record().members.keys()
        finished = {m.name for m in run.config().members if run.features(m.name).is_finished()}
        if differing := finished ^ fitted_on:
            # The stack is still whole, and so can go on predicting.
            logger.warning(
                f"The meta-learner is out of date: {', '.join(sorted(differing))} joined or left "
                "the run after it was fitted. Run 'stackfold train-meta'."
            )
        return cls(run.model, run.provenance(), run)
