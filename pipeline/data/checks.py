"""Reads every image once, and turns a source's rows into a `Dataset` and a list of leftovers."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from ..errors import StackfoldError, count, some
from ..settings.splits import SplitSettings
from ..utils.log import logger, progress_bar
from ..utils.threads import in_threads
from .dataset import TEST, TRAIN, VALIDATION, Checked, Exclusion, Grouping, Row
from .images.decode import Decoding, RefusedImage, UnreadableImage
from .placements import Placements
from .related.duplicates import Thumbnail, find_copies
from .related.index import TrainingIndex
from .splits import Pictures, leaks_into_test, settle_given_splits, split_rows

_MOST_UNUSABLE = 0.1


def check_and_split(
    listed: Sequence[Row],
    settings: SplitSettings,
    decoding: Decoding,
    guess_groups: bool,
    earlier: Placements | None = None,
) -> Checked:
    excluded = [Exclusion(row.id, row.skipped) for row in listed if row.skipped]
    rows = _without_unlabelled_splits([row for row in listed if not row.skipped], excluded)
    rows, looks = usable(rows, decoding, excluded)
    rows = _listed_once(settle_given_splits(rows, settings), excluded)
    height, width = np.median([looks[row.id].size for row in rows], axis=0)

    numbers = find_copies([looks[row.id] for row in rows], settings.duplicates == "exact")
    pictures = {row.id: int(number) for row, number in zip(rows, numbers, strict=True)}
    copies = _report_copies(rows, pictures)
    if leaks := leaks_into_test(rows, pictures):
        logger.warning(
            f"Left out {count(len(leaks), 'training image')} that would give the test set away, "
            "as copies or through their group."
        )
        excluded += [Exclusion(*leak) for leak in leaks.items()]

    dataset = split_rows([row for row in rows if row.id not in leaks], pictures, settings)
    sizes = Counter(sample.label for sample in dataset.samples if sample.split == TRAIN)
    if rare := [f"{name} ({size})" for name, size in sizes.items() if size < dataset.n_folds]:
        logger.warning(
            f"Classes with fewer training images than folds will be learnt poorly: {some(rare)}."
        )
    return Checked(
        dataset,
        excluded,
        copies,
        Grouping.of(dataset),
        Placements.of(dataset.samples, settings),
        TrainingIndex.of(dataset),
        (round(height), round(width)),
    )


def _without_unlabelled_splits(rows: list[Row], excluded: list[Exclusion]) -> list[Row]:
    """A test set without labels, as in competitions, is no fault of the data."""
    labelled = {row.split for row in rows if row.label}
    hidden = {row.split for row in rows} & {TEST, VALIDATION} - labelled
    if hidden:
        instead = (
            "" if labelled & {TEST, VALIDATION} else " Test images are held out from training."
        )
        logger.info(
            f"The {' and '.join(sorted(hidden))} set is unlabelled, so it is not used.{instead}"
        )
        excluded += [
            Exclusion(r.id, f"in the unlabelled {r.split} set") for r in rows if r.split in hidden
        ]
    return [row for row in rows if row.split not in hidden]


def usable(
    rows: list[Row], decoding: Decoding, excluded: list[Exclusion]
) -> tuple[list[Row], dict[str, Thumbnail]]:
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


def _listed_once(rows: list[Row], excluded: list[Exclusion]) -> list[Row]:
    """An id that is listed twice keeps its first row, or its test row if it has one."""
    kept: dict[str, Row] = {}
    for row in sorted(rows, key=lambda row: row.split != TEST):
        first = kept.setdefault(row.id, row)
        if first.group != row.group:
            raise StackfoldError(
                f"{row.id} is listed in two groups: {first.group} and {row.group}."
            )
        if first is not row:
            excluded.append(Exclusion(row.id, "listed more than once: one row is kept"))
    return [row for row in rows if kept[row.id] is row]


def _report_copies(rows: Sequence[Row], pictures: Pictures) -> list[list[str]]:
    by_picture = defaultdict(list)
    for row in rows:
        by_picture[pictures[row.id]].append(row)
    copied = [copies for copies in by_picture.values() if len(copies) > 1]
    if copied:
        logger.info(
            f"Found copies of {count(len(copied), 'picture')}. Copies are never split apart."
        )
    if conflicts := [copies for copies in copied if len({row.label for row in copies}) > 1]:
        listing = "".join(
            f"\n  - {some(f'{row.id} ({row.label})' for row in copies)}"
            for copies in conflicts[:20]
        )
        logger.warning(
            f"Copies of {count(len(conflicts), 'picture')} have conflicting labels:{listing}"
        )
    return [[row.id for row in copies] for copies in copied]
