"""Reads every image once, and keeps what is needed to tell which images are related."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from ..errors import StackfoldError, count
from ..settings.splits import SplitSettings
from ..utils.log import logger, progress_bar
from ..utils.threads import in_threads
from .dataset import Exclusion, Row
from .images.decode import Decoding, RefusedImage, UnreadableImage
from .related.duplicates import Thumbnail, find_copies
from .related.sketches import sketches_of
from .related.versions import key_points_of

_MOST_UNUSABLE = 0.1


@dataclass(frozen=True)
class Survey:
    """Readable rows, and one entry for each in every other field."""

    rows: Sequence[Row]
    looks: Sequence[Thumbnail]
    #: A number that the copies of one picture share.
    pictures: np.ndarray
    sketches: np.ndarray
    points: np.ndarray

    @classmethod
    def of(
        cls, rows: Sequence[Row], thumbnails: Mapping[str, Thumbnail], settings: SplitSettings
    ) -> Self:
        looks = [thumbnails[row.id] for row in rows]
        pictures = find_copies(looks, settings.duplicates == "exact")
        return cls(rows, looks, pictures, sketches_of(looks), key_points_of(looks))

    def take(self, chosen: np.ndarray) -> Self:
        """The rows at these positions, in this order."""
        rows, looks = [self.rows[i] for i in chosen], [self.looks[i] for i in chosen]
        return type(self)(
            rows, looks, self.pictures[chosen], self.sketches[chosen], self.points[chosen]
        )

    def distinct(self) -> np.ndarray:
        """The position of one row for each picture. They go by content, so names have no say."""
        by_content = np.argsort([look.digest for look in self.looks], kind="stable")
        return by_content[np.sort(np.unique(self.pictures[by_content], return_index=True)[1])]


def read_thumbnails(
    rows: list[Row], decoding: Decoding, excluded: list[Exclusion]
) -> tuple[list[Row], dict[str, Thumbnail]]:
    """The rows that can be used, and their thumbnails by id. The others join `excluded`."""

    def look_at(row: Row) -> Thumbnail | Exclusion:
        if not row.label:
            return Exclusion(row.id, "no label")
        try:
            return Thumbnail.at(row.path, row.digest, decoding)
        except RefusedImage:
            raise
        except UnreadableImage as error:
            return Exclusion(row.id, error.reason)

    kept, looks, unusable = [], {}, []
    with progress_bar("Checking", len(rows), "images") as bar:
        for row, result in zip(rows, in_threads(look_at, rows), strict=True):
            if isinstance(result, Exclusion):
                unusable.append(result)
            else:
                kept.append(row)
                looks[row.id] = result
            bar.update()

    examples = "".join(f"\n  - {item.id}: {item.reason}" for item in unusable[:5])
    if len(unusable) > _MOST_UNUSABLE * len(rows) or not kept:
        raise StackfoldError(
            f"{len(unusable):,} of {count(len(rows), 'image')} are missing, unreadable or "
            f"unlabelled, which is over a tenth:{examples}\nFix them, check --images, or leave "
            "them out with --exclude."
        )
    if unusable:
        logger.warning(
            f"Left out {count(len(unusable), 'unusable image')}; see excluded.csv:{examples}"
        )
    excluded += unusable
    return kept, looks
