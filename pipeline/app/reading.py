"""Passes the folder's files through networks. What the shared cache holds is not computed again."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path

import numpy as np

from ..data.images.decode import UnreadableImage
from ..inference.class_names import ImageEncoder
from ..inference.predictor import DecodedImage
from ..members.trained import MemberOutput
from ..store.cache import ActivationCache, Cache
from ..utils.hashing import is_unchanged
from ..utils.threads import in_threads
from .catalog import Catalog
from .pool import Reading

# For one image and member. More, such as the pixels of `full` depth, would soon fill a disk.
_MOST_CACHED_BYTES = 100_000


class NamesReader:
    """Gives the features from which class names make guesses. `paths` gives all of the files."""

    def __init__(self, paths: Callable[[], Sequence[Path]]) -> None:
        self._encoder = cache(lambda: ImageEncoder.like_a_run(paths()))

    def __call__(self, files: Mapping[str, Path]) -> dict[str, Reading | str]:
        digests, errors = list(files), list[UnreadableImage]()
        positions, features = self._encoder().features(list(files.values()), errors.append)
        # Half precision is all that the cache holds, and halves a large folder's memory.
        rows = zip(positions, features.astype(np.float16), strict=True)
        readings: dict[str, Reading | str] = {digests[at]: Reading(row) for at, row in rows}
        unread = [digest for digest in digests if digest not in readings]
        return readings | {d: error.reason for d, error in zip(unread, errors, strict=True)}


class ModelReader:
    """Gives a trained model's answers."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog, self._cache = catalog, Cache.default()
        self._activations: dict[str, ActivationCache] = {}

    def __call__(self, files: Mapping[str, Path]) -> dict[str, Reading | str]:
        predictor, members = self._catalog.predictor(), self._catalog.predictor().members
        if not self._activations:
            self._activations = {n: m.trunk.cached_in(self._cache) for n, m in members.items()}
        lacking = {
            digest for known in self._activations.values() for digest in known.missing(files)
        }
        needs_pixels = predictor.stack.record.image_features
        todo = [digest for digest in files if digest in lacking or needs_pixels]
        found = dict(zip(todo, in_threads(lambda d: self._decode(files[d], d), todo), strict=True))
        readings: dict[str, Reading | str] = {d: x for d, x in found.items() if isinstance(x, str)}
        decoded = {d: image for d, image in found.items() if isinstance(image, DecodedImage)}
        if not (digests := [digest for digest in files if digest not in readings]):
            return readings

        outputs = {name: self._output(name, digests, decoded) for name in members}
        features = predictor.examine([*decoded.values()] if needs_pixels else [], outputs)
        answers = predictor.stack.predict(features)
        # A run of format 1 has no embeddings, and then similar answers must do.
        embeddings = features.embeddings.get(self._catalog.member or "", answers.probabilities)
        for row, digest in enumerate(digests):
            flag = None if answers.unfamiliar is None else bool(answers.unfamiliar[row])
            readings[digest] = Reading(embeddings[row], answers.probabilities[row], flag)
        return readings

    def _decode(self, path: Path, digest: str) -> DecodedImage | str:
        try:
            image = self._catalog.predictor().decode(path)
        except UnreadableImage as error:
            return error.reason
        # Other runs will trust the cache, so an entry must be of the content it is filed under.
        return image if is_unchanged(path, digest) else "it changed while it was being read"

    def _output(
        self, name: str, digests: list[str], decoded: Mapping[str, DecodedImage]
    ) -> MemberOutput:
        predictor, known = self._catalog.predictor(), self._activations[name]
        member = predictor.members[name]
        if new := known.missing(digests):
            found = member.trunk(np.stack([decoded[d].pixels[predictor.inputs[name]] for d in new]))
            n_bytes = sum(array.nbytes for array in found.values())
            if n_bytes > _MOST_CACHED_BYTES * len(new) and new == digests:
                return member.classify(found)
            self._cache.make_room(n_bytes)
            known.add(new, found)
        return member.classify(known.read(digests))
