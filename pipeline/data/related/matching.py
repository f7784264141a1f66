"""Finds the pairs of images whose key points agree, in close to linear time."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from ...utils.threads import in_threads
from .keypoints import KeyPoints, descriptors

_N_TREES = 4
_LEAF_SIZE = 384
_LEAST_SIMILARITY = 0.85
_CANDIDATES_PER_IMAGE = 5
_BATCH = 256
#: In pixels of the thumbnail.
_EXACT = 0.8


class Match(NamedTuple):
    first: int
    second: int
    #: How many key points `transform` carries exactly onto their like.
    n_points: int
    #: (2, 3): takes a position in the first image to the second, both from the centre.
    transform: np.ndarray


def match_images(points: np.ndarray, groups: np.ndarray, asking: np.ndarray) -> list[Match]:
    """Each asking image's likeliest matches outside its own group, with their alignment.

    `points` comes from `find_key_points`. `groups` has a number for each image, and `asking`
    a flag.
    """
    # The matrices are small, so threads pay between them and not within them.
    with threadpool_limits(1, "blas"):
        pairs = _candidate_pairs(points, groups.astype(np.int32), asking)
        batches = (pairs[start : start + _BATCH] for start in range(0, len(pairs), _BATCH))
        return list(chain.from_iterable(in_threads(partial(_align, points), batches)))


def _candidate_pairs(points: np.ndarray, groups: np.ndarray, asking: np.ndarray) -> np.ndarray:
    """The pairs that are among either image's few best by the votes of its key points."""
    trees = in_threads(partial(_votes, points, groups, asking), range(_N_TREES))
    keys, votes = _sum_by_key(trees)
    pairs = np.column_stack(np.divmod(keys, len(points)))
    images = pairs.ravel()
    order = np.lexsort((-votes.repeat(2), images))
    images = images[order]
    rank = np.arange(len(order)) - np.searchsorted(images, images)
    return pairs[np.unique(order[(rank < _CANDIDATES_PER_IMAGE) & asking[images]] // 2)]


def _votes(
    points: np.ndarray, groups: np.ndarray, asking: np.ndarray, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each key point votes for the image with its nearest neighbour in one random tree."""
    flat = points.reshape(-1, points.shape[2])
    ballots = [(np.zeros(0, np.int64), np.zeros(0, np.float32))]
    for leaf in _leaves(flat, np.flatnonzero(flat.any(axis=1)), np.random.default_rng(seed)):
        images = leaf // points.shape[1]
        asks = asking[images]
        cosines, sines = descriptors(flat[leaf])
        similarity = np.abs(sines[asks] @ sines.T)
        similarity += cosines[asks] @ cosines.T
        similarity[groups[images[asks], None] == groups[images]] = 0
        rows, nearest = np.arange(len(similarity)), similarity.argmax(axis=1)
        best = similarity[rows, nearest]
        similarity[rows, nearest] = 0
        # A patch that many images have, such as a corner of the frame, says little.
        weights = 0.1 + np.log((1.04 - similarity.max(axis=1)) / (1.04 - best))
        first, second = np.sort([images[asks], images[nearest]], axis=0)
        close = best >= _LEAST_SIMILARITY
        ballots.append(((first * len(points) + second)[close], weights[close]))
    return _sum_by_key(ballots)


def _sum_by_key(parts: Iterable[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    keys, weights = map(np.concatenate, zip(*parts, strict=True))
    distinct, position = np.unique(keys, return_inverse=True)
    return distinct, np.bincount(position, weights).astype(np.float32)


def _leaves(flat: np.ndarray, rows: np.ndarray, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """A random projection tree. It splits on the cosine terms, which a mirror leaves alone."""
    if len(rows) <= _LEAF_SIZE:
        yield rows
        return
    sample, _ = descriptors(flat[rng.choice(rows, 32)])
    sample -= sample.mean(axis=0)
    # A random direction, drawn towards those in which the points spread most.
    direction = sample.T @ (sample @ (sample.T @ rng.standard_normal(len(sample), np.float32)))
    order = np.argpartition(descriptors(flat[rows])[0] @ direction, len(rows) // 2)
    for half in np.array_split(rows[order], 2):
        yield from _leaves(flat, half, rng)


def _align(points: np.ndarray, pairs: np.ndarray) -> list[Match]:
    first, second = (KeyPoints.unpack(points[side]) for side in pairs.T)
    plain, mirrored = (_consensus(first, second, mirror) for mirror in (False, True))
    is_mirrored = mirrored[0].sum(axis=1) > plain[0].sum(axis=1)
    agrees, targets, factors = (
        np.where(is_mirrored[:, None], *options) for options in zip(mirrored, plain, strict=True)
    )
    transforms, errors = _fit_affine(first.positions, targets, agrees, factors[:, 0], is_mirrored)
    n_points = np.count_nonzero(agrees & (errors <= _EXACT), axis=1)
    # One point in common says something only of a picture that has hardly any.
    n_present = np.count_nonzero(first.cosines.any(axis=2), axis=1)
    return [
        Match(int(pairs[index, 0]), int(pairs[index, 1]), int(n_points[index]), transforms[index])
        for index in np.flatnonzero(n_points > n_present // 12)
    ]


def _consensus(
    first: KeyPoints, second: KeyPoints, mirror: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each matched point proposes a turn, a zoom and a shift. The one that most accept wins.

    Returns which of the first image's points accept it, where their matches lie in the second
    image, and the turn and zoom as a complex factor.
    """
    similarity = first.cosines @ second.cosines.mT
    similarity += (-first.sines if mirror else first.sines) @ second.sines.mT
    nearest = similarity.argmax(axis=2)
    best = np.take_along_axis(similarity, nearest[..., None], 2)[..., 0]
    sources = first.positions.conj() if mirror else first.positions
    targets = np.take_along_axis(second.positions, nearest, 1)
    factors = np.take_along_axis(second.frames, nearest, 1)
    factors /= first.frames.conj() if mirror else first.frames
    usable = (best >= 0.75) & (np.abs(np.log2(np.abs(factors))) <= 1)

    expected = factors[:, :, None] * (sources[:, None] - sources[:, :, None])
    error = np.abs(targets[:, None] - targets[:, :, None] - expected)
    accepts = (error <= 1.5 + 0.2 * np.abs(expected)) & usable[:, None] & usable[:, :, None]
    accepts &= np.abs(factors[:, None] - factors[:, :, None]) <= 0.45 * np.abs(factors[:, :, None])
    winner = (np.count_nonzero(accepts, axis=2) + best / 2).argmax(axis=1)
    pairs = np.arange(len(winner))
    return accepts[pairs, winner], targets, factors[pairs, winner, None]


def _fit_affine(
    sources: np.ndarray,
    targets: np.ndarray,
    agrees: np.ndarray,
    factors: np.ndarray,
    is_mirrored: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The transforms by robust least squares, and how far they leave each point from its match.

    Where the points are too few to fix a transform, it stays near the winning turn and zoom.
    """
    terms = np.stack([sources.real, sources.imag, np.ones(sources.shape)], axis=-1)
    prior = np.stack([factors, np.where(is_mirrored, -1j, 1j) * factors, 0 * factors], axis=-1)
    pull = np.diag([10, 10, 1e-6])
    weights = agrees.astype(float)
    for _ in range(3):
        weighted = terms.mT * weights[:, None]
        fitted = np.linalg.solve(
            weighted @ terms + pull, weighted @ targets[..., None] + pull @ prior[..., None]
        )
        errors = np.abs((terms @ fitted)[..., 0] - targets)
        weights = agrees / (1 + errors**2)
    return np.stack([fitted[..., 0].real, fitted[..., 0].imag], axis=1), errors
