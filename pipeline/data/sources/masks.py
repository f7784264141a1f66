"""Notices annotation masks among the photos. A network would read the label straight off them."""

import re
from collections import defaultdict
from pathlib import Path, PurePosixPath

import numpy as np

from ...errors import StackfoldError, count
from ..dataset import Row
from ..images.decode import Decoding, UnreadableImage, load_pixels
from .names import MASK_WORDS, means_masks

_SUFFIX = re.compile(rf"(.+?)([ _.-](?:{MASK_WORDS}))(?:[ _-]?\d+)?", re.IGNORECASE)
_PREFIX = re.compile(rf"((?:{MASK_WORDS})[ _.-])(.+)", re.IGNORECASE)
_PAIRS_EXAMINED = 12


def refuse_masks(rows: list[Row]) -> None:
    """A mask has a telling name, and is flat where a photo is not. Names alone would accuse
    a set of faces with and without masks."""
    found = {
        pattern: pairs for pattern, pairs in _named_after_photos(rows).items() if _are_masks(pairs)
    }
    if found:
        masks = {mask.id: photo.id for pairs in found.values() for mask, photo in pairs}
        # A pattern is needless if its files are all covered by a larger one.
        options, covered = [], set[str]()
        for pattern in sorted(found, key=lambda pattern: -len(found[pattern])):
            if new := {mask.id for mask, _ in found[pattern]} - covered:
                options.append(f'--exclude "{pattern}"')
                covered |= new
        mask, photo = next(iter(masks.items()))
        raise StackfoldError(
            f"The data holds annotation masks beside its photos ({count(len(masks), 'file')}, such "
            f"as {mask} for {photo}). Masks give the label away. Leave them out with "
            f"{' '.join(options)}, or pass --masks keep if they are no masks."
        )


def _named_after_photos(rows: list[Row]) -> dict[str, list[tuple[Row, Row]]]:
    """Pairs of a suspect and its photo, under the pattern that would leave the suspect out."""
    by_stem: dict[str, list[Row]] = defaultdict(list)
    by_place = defaultdict(list)
    for row in sorted(rows, key=lambda row: any(map(means_masks, row.path.parent.parts[-3:]))):
        # A few namesakes are enough, and every clip may have a frame of this name.
        if len(namesakes := by_stem[row.path.stem]) < _PAIRS_EXAMINED:
            namesakes.append(row)
        by_place[row.path.parent, row.path.stem].append(row)

    plain = [row for row in rows if not re.search(MASK_WORDS, row.id, re.IGNORECASE)][:1]
    pairs = defaultdict(list)
    for row in rows:
        stem = row.path.stem
        suspicions = [(f"*{row.path.suffix}", by_place[row.path.parent, stem])]
        if match := _SUFFIX.fullmatch(stem):
            suspicions.append((f"*{match[2]}*", by_stem.get(match[1], [])))
        if match := _PREFIX.fullmatch(stem):
            suspicions.append((f"{match[1]}*", by_stem.get(match[2], [])))
        for folder in PurePosixPath(row.id.replace("\\", "/")).parent.parts:
            if means_masks(folder):
                outside = [other for other in by_stem[stem] if folder not in other.path.parts]
                suspicions.append((f"{folder}/", outside))
        # A name such as 'mask' is suspect even without a namesake, unless it is the class's.
        if len(suspicions) > 1 and not means_masks(row.label):
            suspicions[1:] = [(pattern, photos or plain) for pattern, photos in suspicions[1:]]
        for pattern, photos in suspicions:
            if photo := next((photo for photo in photos if photo is not row), None):
                pairs[pattern].append((row, photo))
    return pairs


def _are_masks(pairs: list[tuple[Row, Row]]) -> bool:
    sample = pairs[:: max(1, len(pairs) // _PAIRS_EXAMINED)]
    votes = [
        _flatness(mask.path) > max(0.7, _flatness(photo.path) + 0.15) for mask, photo in sample
    ]
    return sum(votes) > len(votes) / 2


def _flatness(path: Path) -> float:
    """The share of a picture that its few commonest grey levels cover."""
    try:
        grey = load_pixels(path, (256, 256), Decoding())[..., 1]
    except UnreadableImage:
        return 0.0
    return float(np.sort(np.bincount(grey.ravel()))[-4:].sum() / grey.size)
