"""Picks the images of a labelled set on which a trained model can fairly be scored."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..errors import StackfoldError, count
from ..settings.splits import SplitSettings
from ..utils.log import logger
from .checks import usable
from .dataset import TEST, VALIDATION, Grouping, Row
from .images.decode import Decoding
from .related.duplicates import find_copies
from .related.index import TrainingIndex
from .splits import units_of


class HeldOut(NamedTuple):
    rows: list[Row]
    #: A number for each row, which related rows share.
    units: np.ndarray
    #: For each row, whether a guess ties it to a training image.
    has_relative: np.ndarray
    grouping: Grouping


def select_held_out(
    listed: Sequence[Row],
    index: TrainingIndex,
    settings: SplitSettings,
    decoding: Decoding,
    guess_groups: bool,
) -> HeldOut:
    rows = [row for row in listed if not row.skipped]
    labelled = {row.split for row in rows if row.label}
    if side := next((split for split in (TEST, VALIDATION) if split in labelled), None):
        logger.info(f"The data has its own {side} set, so only that is scored.")
        rows = [row for row in rows if row.split == side]
    new = [row for row in rows if row.digest not in index.digests]
    if not new:
        raise StackfoldError("The model was trained on all of these images. Score it on others.")
    if len(new) < len(rows):
        logger.info(
            f"Left out {count(len(rows) - len(new), 'image')} that the model was trained on."
        )
    rows, looks = usable(new, decoding, [])
    pictures = find_copies([looks[row.id] for row in rows], settings.duplicates == "exact")
    units = units_of(rows, {row.id: int(n) for row, n in zip(rows, pictures, strict=True)})
    grouping = Grouping.describe("none", units.tolist(), ["copies"])
    return HeldOut(rows, units, np.zeros(len(rows), dtype=bool), grouping)
