"""Finds, by their pixels, the versions of a picture and the frames of a clip.

Key points propose pairs, and an overlay scores each. The scores are then clustered, so that a
clip stays whole however long it is, while look-alikes do not chain into one lump.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from ...utils.threads import in_threads
from .alignment import agreement
from .duplicates import Thumbnail
from .keypoints import find_key_points, reshaped
from .matching import Match, match_images

_BATCH = 64
#: Distances are 1 minus the agreement.
_FARTHEST = 0.25
#: Two plain pictures can agree by chance, so each key point short of five adds to the distance.
_ENOUGH_POINTS, _DOUBT_PER_POINT = 5, 0.03
#: Look-alikes seldom share this many key points, and neighbouring frames mostly do.
_FIRM_POINTS = 14
#: How much further off than each other all else must be, for images to stand out from a crowd.
_GAP = 1.6
#: Up to this many images may be joined on loose links alone.
_HANDFUL = 12


class _Link(NamedTuple):
    distance: float
    is_firm: bool
    first: int
    second: int


@dataclass
class _Cluster:
    members: list[int]
    #: The distance at which it formed.
    width: float = 0.0
    n_firm_links: int = 0
    #: The largest clusters within it that stand out, as slices of `members`.
    distinct: list[tuple[int, int]] = field(default_factory=list)

    def stands_out(self, next_distance: float) -> bool:
        """Whether it is a set of related images, given the distance to the nearest other image."""
        if len(self.members) == 1 or self.width > _FARTHEST:
            return False
        is_apart = next_distance >= _GAP * self.width
        if 2 * self.n_firm_links >= len(self.members):
            return is_apart or next_distance > _FARTHEST
        return is_apart and len(self.members) <= _HANDFUL


def key_points_of(looks: Sequence[Thumbnail]) -> np.ndarray:
    def describe(start: int) -> np.ndarray:
        return find_key_points([_picture(look) for look in looks[start : start + _BATCH]])

    return np.concatenate(list(in_threads(describe, range(0, len(looks), _BATCH))))


def find_versions(
    looks: Sequence[Thumbnail],
    points: np.ndarray,
    asking: np.ndarray,
    is_too_broad: Callable[[list[int]], bool],
) -> list[list[int]]:
    """Sets of indices into `looks`, whose key points are `points`. Only `asking` ones search."""
    everyone = np.arange(len(looks))
    links = _links(looks, match_images(points, everyone, asking))
    # Where a clip stands still, its frames find only each other. So sets of frames look again.
    sets = everyone.copy()
    for members in _cluster(len(looks), links, is_too_broad):
        sets[members] = members[0]
    large = np.flatnonzero(np.bincount(sets)[sets] > _HANDFUL // 2)
    if len(large):
        matches = match_images(points[large], sets[large], large >= 0)
        renumbered = [m._replace(first=large[m.first], second=large[m.second]) for m in matches]
        links += _links(looks, renumbered)
    return _cluster(len(looks), links, is_too_broad)


def _picture(look: Thumbnail) -> np.ndarray:
    return reshaped(look.grey, look.size)


def _links(looks: Sequence[Thumbnail], matches: Sequence[Match]) -> list[_Link]:
    def link(match: Match) -> _Link:
        first, second = _picture(looks[match.first]), _picture(looks[match.second])
        distance = 1 - agreement(first, second, match.transform)
        distance += _DOUBT_PER_POINT * max(0, _ENOUGH_POINTS - match.n_points)
        return _Link(distance, match.n_points >= _FIRM_POINTS, match.first, match.second)

    batches = (matches[start : start + _BATCH] for start in range(0, len(matches), _BATCH))
    links = chain.from_iterable(in_threads(lambda batch: list(map(link, batch)), batches))
    return [link for link in links if link.distance <= _GAP * _FARTHEST]


def _cluster(
    n_images: int, links: list[_Link], is_too_broad: Callable[[list[int]], bool]
) -> list[list[int]]:
    """Single linkage, of whose clusters the largest that stand out are kept."""
    roots = DisjointSet(range(n_images))
    clusters = {image: _Cluster([image]) for image in range(n_images)}

    def kept(cluster: _Cluster, next_distance: float) -> list[tuple[int, int]]:
        if cluster.stands_out(next_distance) and not is_too_broad(cluster.members):
            return [(0, len(cluster.members))]
        return cluster.distinct

    for link in sorted(links):
        if roots.connected(link.first, link.second):
            continue
        pair = clusters.pop(roots[link.first]), clusters.pop(roots[link.second])
        small, large = sorted(pair, key=lambda cluster: len(cluster.members))
        offset = len(large.members)
        large.distinct = kept(large, link.distance)
        large.distinct += [(offset + a, offset + b) for a, b in kept(small, link.distance)]
        large.members += small.members
        large.width = link.distance
        large.n_firm_links += small.n_firm_links + link.is_firm
        roots.merge(link.first, link.second)
        clusters[roots[link.first]] = large
    return [c.members[a:b] for c in clusters.values() for a, b in kept(c, np.inf)]
