"""Finds the images that a run already holds among the data's rows, and records the new ones."""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Sequence
from posixpath import splitext

import numpy as np

from .dataset import Sample
from .placements import Placement, Placements
from .related.index import SKETCH_LENGTH
from .related.sketches import recognise
from .survey import Survey

_STORED = np.dtype("<i2")


def find_placed(survey: Survey, earlier: Placements) -> np.ndarray:
    """For each row, its position in `earlier.images`, or -1 if it is new.

    Content counts before names, so files may swap names. Each place goes to one row at most, so
    a further copy of an image is new.
    """
    rows, images = survey.rows, earlier.images
    found = np.full(len(rows), -1)

    def claim(ours: Iterable[Hashable], theirs: Iterable[Hashable]) -> None:
        taken = set(found.tolist())
        free: dict[Hashable, deque[int]] = defaultdict(deque)
        for position, key in enumerate(theirs):
            if position not in taken:
                free[key].append(position)
        for row, key in enumerate(ours):
            if found[row] < 0 and free.get(key):
                found[row] = free[key].popleft()

    claim(((row.id, row.digest) for row in rows), ((old.id, old.digest) for old in images))
    claim((row.digest for row in rows), (old.digest for old in images))

    sketched = [position for position, old in enumerate(images) if old.sketch]
    known = np.frombuffer(bytes.fromhex("".join(old.sketch for old in images)), _STORED)
    alike = np.full(len(rows), -1)
    alike[found < 0] = recognise(survey.sketches[found < 0], known.reshape(-1, SKETCH_LENGTH))
    claim(np.array([*sketched, -1])[alike].tolist(), range(len(images)))

    # A file that was overwritten with a copy of another image goes with that image.
    is_copy = np.isin(survey.pictures, survey.pictures[found >= 0])
    names = ["" if copy else row.id for row, copy in zip(rows, is_copy, strict=True)]
    claim(names, (old.id for old in images))
    claim((splitext(name)[0] for name in names), (splitext(old.id)[0] for old in images))
    return found


def record(
    earlier: Placements, samples: Sequence[Sample], sketches: np.ndarray, found: np.ndarray
) -> Placements:
    """Bring `earlier` up to date with the samples, whose positions in it are `found`."""
    images = list(earlier.images)
    for sample, sketch, position in zip(samples, sketches, found, strict=True):
        placement = Placement(
            id=sample.id,
            digest=sample.digest,
            sketch=sketch.astype(_STORED).tobytes().hex(),
            label=images[position].label if position >= 0 else sample.label,
            fold=sample.fold,
        )
        if position >= 0:
            images[position] = placement
        else:
            images.append(placement)
    return earlier.model_copy(update={"images": tuple(images)})
