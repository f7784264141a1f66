"""Reads every image once, and keeps what is needed to tell which images are related."""

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import numpy as np

from ..errors import StackfoldError, count
from ..settings.splits import SplitSettings
from ..utils.log import logger, progress_bar
from ..utils.threads import in_threads
from .dataset import Exclusion, Row
from .images.decode import DECODER_VERSION, Decoding, RefusedImage, UnreadableImage
from .related.duplicates import Thumbnail, find_copies
from .related.index import SKETCH_LENGTH
from .related.keypoints import N_POINTS, POINT_BYTES
from .related.sets import join
from .related.sketches import sketches_of
from .related.versions import key_points_of

_MOST_UNUSABLE = 0.1
_BATCH = 1024
#: All that is kept of an image. The cache's key holds this layout, and so changes with it.
_RECORD = np.dtype(
    [
        ("size", "<i4", 2),
        ("encoding", "<u4"),
        ("grey", "u1", (64, 64)),
        ("colour", "u1", (8, 8, 3)),
        ("sketch", "<i2", SKETCH_LENGTH),
        ("points", "i1", (N_POINTS, POINT_BYTES)),
    ]
)


class ThumbnailCache(Protocol):
    """Arrays for each image, by the hash of its file."""

    def missing(self, digests: Iterable[str]) -> list[str]: ...
    def add(self, digests: Sequence[str], arrays: dict[str, np.ndarray]) -> None: ...
    def read(self, digests: Sequence[str]) -> dict[str, np.ndarray]: ...


def cache_key(decoding: Decoding) -> dict[str, Any]:
    return {"thumbnails": str(_RECORD), "decoder": DECODER_VERSION, **decoding.model_dump()}


@dataclass(frozen=True)
class Survey:
    """Readable rows, and one entry for each in every other field."""

    rows: Sequence[Row]
    looks: Sequence[Thumbnail]
    sketches: np.ndarray
    points: np.ndarray
    #: A number that the copies of one picture share.
    pictures: np.ndarray

    @classmethod
    def of(
        cls, rows: Sequence[Row], decoding: Decoding, cache: ThumbnailCache | None = None
    ) -> tuple[Self, list[Exclusion]]:
        """Before any search for copies, and with the rows that cannot be read."""
        records, reasons = _read(rows, decoding, cache)
        rows = [row for row in rows if row.id not in reasons]
        kept = [records[row.digest] for row in rows]
        looks = [
            Thumbnail(row.path, row.digest, tuple(r[0].tolist()), int(r[1]), decoding, r[2], r[3])
            for row, r in zip(rows, kept, strict=True)
        ]
        sketches, points = (np.array([r[name] for r in kept]) for name in ("sketch", "points"))
        survey = cls(rows, looks, sketches, points, np.arange(len(rows)))
        return survey, [Exclusion(*item) for item in reasons.items()]

    def with_copies(
        self,
        settings: SplitSettings,
        compared: Container[str] = (),
        known: Iterable[list[str]] = (),
    ) -> Self:
        """The ids in `compared` were searched before, and `known` are the copies among them."""
        is_new = np.array([row.id not in compared for row in self.rows])
        pictures = find_copies(self.looks, settings.duplicates == "exact", is_new)
        position = {row.id: at for at, row in enumerate(self.rows)}
        old = ([position[name] for name in names if name in position] for names in known)
        return replace(self, pictures=join(pictures, old))

    def take(self, chosen: np.ndarray) -> Self:
        """The rows at these positions, in this order."""
        rows, looks = [self.rows[i] for i in chosen], [self.looks[i] for i in chosen]
        return type(self)(
            rows, looks, self.sketches[chosen], self.points[chosen], self.pictures[chosen]
        )

    def distinct(self) -> np.ndarray:
        """The position of one row for each picture. They go by content, so names have no say."""
        by_content = np.argsort([look.digest for look in self.looks], kind="stable")
        return by_content[np.sort(np.unique(self.pictures[by_content], return_index=True)[1])]


def _read(
    rows: Sequence[Row], decoding: Decoding, cache: ThumbnailCache | None
) -> tuple[dict[str, np.void], dict[str, str]]:
    """Records by digest, and by id the reason why a row has none. Only new files are decoded."""
    digests, records = {row.digest for row in rows}, {}
    if cache and (cached := sorted(digests - set(cache.missing(digests)))):
        records = dict(zip(cached, cache.read(cached)["record"].view(_RECORD)[:, 0], strict=True))

    def look_at(row: Row) -> Thumbnail | str:
        try:
            return Thumbnail.at(row.path, row.digest, decoding)
        except RefusedImage:
            raise
        except UnreadableImage as error:
            return error.reason

    unread, reasons = [row for row in rows if row.digest not in records], {}
    with progress_bar("Checking", len(unread), "images") as bar:
        for start in range(0, len(unread), _BATCH):
            batch, looks = unread[start : start + _BATCH], []
            for row, result in zip(batch, in_threads(look_at, batch), strict=True):
                if isinstance(result, str):
                    reasons[row.id] = result
                else:
                    looks.append(result)
                bar.update()
            if looks:
                parts = zip(looks, sketches_of(looks), key_points_of(looks), strict=True)
                new = np.array(
                    [(t.size, t.encoding, t.grey, t.colour, *r) for t, *r in parts], _RECORD
                )
                records |= zip((look.digest for look in looks), new, strict=True)
                if cache:
                    cache.add([t.digest for t in looks], {"record": new[:, None].view(np.uint8)})
    return records, reasons


def survey_labelled(
    rows: Sequence[Row],
    decoding: Decoding,
    excluded: list[Exclusion],
    cache: ThumbnailCache | None = None,
) -> Survey:
    """The rows that can be used. The others join `excluded`."""
    survey, unusable = Survey.of([row for row in rows if row.label], decoding, cache)
    unusable += [Exclusion(row.id, "no label") for row in rows if not row.label]
    examples = "".join(f"\n  - {item.id}: {item.reason}" for item in unusable[:5])
    if len(unusable) > _MOST_UNUSABLE * len(rows) or not survey.rows:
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
    return survey
