"""Scores a trained stack on labelled images that are not its run's."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..data.checks import usable
from ..data.dataset import TEST, VALIDATION, Row
from ..data.related.duplicates import find_copies
from ..data.sources import list_labelled
from ..data.splits import units_of
from ..errors import StackfoldError, count, some
from ..evaluation.scoring import Predictions, Scored, summarise
from ..settings.schema import Config
from ..store.bundle import Provenance
from ..store.cache import unpacked_images_folder
from ..utils.log import logger
from .predictor import FirstLevel, Stack


def score_new_data(stack: Stack, provenance: Provenance, config: Config) -> dict[str, Any]:
    rows = _unseen(list_labelled(config, unpacked_images_folder()), set(provenance.trained_on))
    rows, looks = usable(rows, config, [])
    if unknown := sorted({row.label for row in rows} - set(stack.classes)):
        raise StackfoldError(
            f"The model was not trained on these classes: {some(map(repr, unknown))}. "
            "Check their spelling, or leave them out with --exclude."
        )
    pictures = find_copies([looks[row.id] for row in rows], config.duplicates == "exact")
    units = units_of(rows, {row.id: int(n) for row, n in zip(rows, pictures, strict=True)})
    evidence = FirstLevel(stack, stack.scorable_members, config).examine_all(rows)
    truth = np.array([stack.classes.index(row.label) for row in rows])
    scored = Scored(truth, units, Predictions.of(stack.meta, evidence), evidence)
    return summarise(scored, stack.record, "test")


def _unseen(listed: Sequence[Row], trained_on: set[str]) -> list[Row]:
    rows = [row for row in listed if not row.skipped]
    labelled = {row.split for row in rows if row.label}
    if side := next((split for split in (TEST, VALIDATION) if split in labelled), None):
        logger.info(f"The data has its own {side} set, so only that is scored.")
        rows = [row for row in rows if row.split == side]
    new = [row for row in rows if row.digest not in trained_on]
    if not new:
        raise StackfoldError("The model was trained on all of these images. Pass others as --data.")
    if len(new) < len(rows):
        logger.info(
            f"Left out {count(len(rows) - len(new), 'image')} that the model was trained on."
        )
    return new
