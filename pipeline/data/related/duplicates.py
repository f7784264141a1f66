"""Finds copies of one picture: exact, re-encoded or resized.

Look-alikes are the hard part. Each step is slower and stricter than the one before, and each
image takes part in a bounded number of comparisons, so the cost stays close to linear.
"""

import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import cv2
import numpy as np
from PIL import Image
from scipy.cluster.hierarchy import DisjointSet
from scipy.fft import dct
from scipy.spatial import KDTree

from ..images.decode import Decoding, decode, load_pixels

_THUMBNAIL = (64, 64)
_NEIGHBOURS = 16
# Distances and differences are in 8-bit grey levels.
_SKETCH_RADIUS = 3.0
_THUMBNAIL_TOLERANCE = 24
_COLOUR_TOLERANCE = 12
_DETAIL_SIDE = 2048
_CLEAR_MATCH = 0.65
_MOST_SAMPLES = 200_000
_FAILURES_PER_IMAGE = 3
# More look-alikes than any picture has versions.
_CROWD = 14


@dataclass(frozen=True)
class Thumbnail:
    """What is remembered of each image after it has been read once."""

    path: Path
    digest: str
    size: tuple[int, int]
    #: Equal for files that were written with the same format and quality.
    encoding: int
    decoding: Decoding
    grey: np.ndarray
    colour: np.ndarray

    @classmethod
    def at(cls, path: Path, digest: str, decoding: Decoding) -> Self:
        decoded = decode(path, _THUMBNAIL, decoding)
        picture = Image.fromarray(decoded.pixels)
        grey, colour = np.asarray(picture.convert("L")), np.asarray(picture.reduce(8))
        encoding = zlib.crc32(decoded.encoding.encode())
        return cls(path, digest, decoded.original_size, encoding, decoding, grey, colour)


def find_copies(
    looks: Sequence[Thumbnail], exact_only: bool, asking: np.ndarray | None = None
) -> np.ndarray:
    """A number for each image, which copies share. With `asking`, only those are compared."""
    asking = np.ones(len(looks), bool) if asking is None else asking
    first_with_digest: dict[str, int] = {}
    originals = [first_with_digest.setdefault(look.digest, i) for i, look in enumerate(looks)]
    distinct = list(first_with_digest.values())
    if exact_only or len(distinct) < 2 or not asking[distinct].any():
        return np.array(originals)
    clusters = _cluster([looks[i] for i in distinct], asking[distinct])
    cluster_of = {i: distinct[clusters[position]] for position, i in enumerate(distinct)}
    return np.array([cluster_of[original] for original in originals])


def _cluster(looks: Sequence[Thumbnail], asking: np.ndarray) -> DisjointSet:
    pairs = _similar_pairs(looks, np.flatnonzero(asking))
    n_similar = Counter(index for pair in pairs for index in pair)
    clusters = DisjointSet(range(len(looks)))
    # The sizes and encodings in which each cluster holds its picture.
    forms = [{(look.size, look.encoding)} for look in looks]
    failures: Counter[int] = Counter()
    for a, b in pairs:
        if clusters.connected(a, b) or max(failures[a], failures[b]) >= _FAILURES_PER_IMAGE:
            continue
        # A fixed camera makes a crowd of shots in one form that differ only by sensor noise.
        # Copies in one form have equal pixels, so in a crowd nothing less will do.
        forms_a, forms_b = forms[clusters[a]], forms[clusters[b]]
        must_be_equal = min(n_similar[a], n_similar[b]) >= _CROWD and bool(forms_a & forms_b)
        if must_be_equal and not np.array_equal(looks[a].grey, looks[b].grey):
            continue
        if _same_in_detail(looks[a], looks[b], must_be_equal):
            clusters.merge(a, b)
            forms[clusters[a]] = forms_a | forms_b
        else:
            failures.update((a, b))
    return clusters


def _similar_pairs(looks: Sequence[Thumbnail], asked: np.ndarray) -> list[tuple[int, int]]:
    """Pairs whose thumbnails agree everywhere, the closest first."""
    # The lowest frequencies survive any resizing, and are few enough for a k-d tree.
    waves = dct(np.eye(_THUMBNAIL[0]), axis=0, norm="ortho")[:5]
    sketches = np.array([(waves @ look.grey @ waves.T).ravel() for look in looks]) / _THUMBNAIL[0]
    _, neighbours = KDTree(sketches).query(
        sketches[asked], _NEIGHBOURS + 1, eps=0.5, distance_upper_bound=_SKETCH_RADIUS
    )
    candidates = {
        (min(a, b), max(a, b))
        for a, row in zip(asked.tolist(), neighbours.tolist(), strict=True)
        for b in row
        if b != a and b < len(looks)
    }
    scored = []
    for a, b in candidates:
        difference = _difference(looks[a].grey, looks[b].grey)
        if (
            difference.max() <= _THUMBNAIL_TOLERANCE
            and _difference(looks[a].colour, looks[b].colour).max() <= _COLOUR_TOLERANCE
        ):
            scored.append((float(difference.mean()), a, b))
    return [(a, b) for _, a, b in sorted(scored)]


def _same_in_detail(a: Thumbnail, b: Thumbnail, must_be_equal: bool) -> bool:
    """Compare at the smaller picture's own resolution, where a thin scratch still shows."""
    size = np.minimum(a.size, b.size)
    if size.max() > _DETAIL_SIDE and not must_be_equal:
        # A photo decodes much faster when small, and that settles the clear cases.
        first, second = (_grey(look, size / size.max() * size.min() / 4) for look in (a, b))
        if _excess(first, second, blur=1) <= _CLEAR_MATCH:
            return True
        if _excess(first, second) > 1:
            return False
    first, second = (_grey(look, size / max(1, size.max() / _DETAIL_SIDE)) for look in (a, b))
    return np.array_equal(first, second) if must_be_equal else _excess(first, second) <= 1


def _grey(look: Thumbnail, size: np.ndarray) -> np.ndarray:
    height, width = np.maximum(size.astype(int), 1).tolist()
    return cv2.cvtColor(load_pixels(look.path, (height, width), look.decoding), cv2.COLOR_RGB2GRAY)


def _excess(first: np.ndarray, second: np.ndarray, blur: int = 3) -> float:
    """The largest local difference, as a multiple of what compression and resizing can cause."""
    difference = first.astype(np.float32) - second
    residual = np.abs(cv2.blur(difference, (blur, blur), borderType=cv2.BORDER_REFLECT))
    # They err most near edges that both pictures have. A scratch is an edge in only one.
    window = np.ones((9, 9), np.uint8)
    contrast = np.minimum(
        *(cv2.morphologyEx(p, cv2.MORPH_GRADIENT, window) for p in (first, second))
    )
    error = residual / (6 + np.float32(0.13) * contrast)
    # They also err all over. Between pictures that otherwise agree, a faint mark stands out.
    sample = np.s_[:: 1 + error.size // _MOST_SAMPLES]
    usual = np.quantile(error[sample][contrast[sample] >= contrast[sample].mean()], 0.98)
    return float(error.max() / min(1, 0.3 + 4 * usual))


def _difference(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.abs(a.astype(np.int16) - b)
