"""Notices annotation masks among the photos. A network would read the label straight off them."""

import re
from collections import Counter, defaultdict
from contextlib import suppress
from statistics import median

import numpy as np

from ...errors import StackfoldError, count
from ..dataset import Row
from ..images.decode import Decoding, UnreadableImage, load_pixels
from .names import MASK_WORDS

_WORD = re.compile(rf"(^|[ _.-])({MASK_WORDS})(?![a-z])", re.IGNORECASE)
_EXAMINED = 12


def refuse_masks(rows: list[Row]) -> None:
    """Masks have a telling name or a photo's, and are flat where the other images are not.

    Names alone would accuse a set of faces with and without masks.
    """
    stems = Counter(row.path.with_suffix("") for row in {row.path: row for row in rows}.values())
    suspects = defaultdict(list)
    for row in rows:
        patterns = [f"{name}/" for name in re.split(r"[/\\]", row.id)[:-1] if _WORD.search(name)]
        if word := _WORD.search(row.path.stem):
            patterns.append(f"{'*' * bool(word[1])}{word[0]}*")
        if stems[row.path.with_suffix("")] > 1:
            patterns.append(f"*{row.path.suffix}")
        for pattern in patterns:
            suspects[pattern].append(row)
    options, masks = [], dict[str, None]()
    for pattern, found in sorted(suspects.items(), key=lambda item: -len(item[1]))[:_EXAMINED]:
        ids = dict.fromkeys(row.id for row in found)
        photos = [row for row in rows if row.id not in ids and row.id not in masks]
        is_new = photos and not ids.keys() <= masks.keys()
        if is_new and (flat := _flatness(found)) > 0.7 and flat > _flatness(photos) + 0.15:
            options.append(f'--exclude "{pattern}"')
            masks |= ids
    if masks:
        raise StackfoldError(
            f"The data holds annotation masks beside its photos ({count(len(masks), 'file')}, such "
            f"as {next(iter(masks))}). Masks give the label away. Leave them out with "
            f"{' '.join(options)}, or pass --masks keep if they are no masks."
        )


def _flatness(rows: list[Row]) -> float:
    """The share of a typical picture that its few commonest grey levels cover."""
    shares = []
    for row in rows[:: 1 + len(rows) // _EXAMINED]:
        with suppress(UnreadableImage):
            grey = load_pixels(row.path, (256, 256), Decoding())[..., 1]
            shares.append(np.sort(np.bincount(grey.ravel()))[-4:].sum() / grey.size)
    return float(median(shares or [0]))
