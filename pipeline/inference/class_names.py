"""Labels images from the names of their classes alone, with no run and no training."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

import numpy as np

from ..backbones import TEXT_TOWER, registry
from ..data.class_names import Classes, say_something
from ..data.images import fitting
from ..data.images.decode import Decoding, UnreadableImage, decode, load_pixels
from ..learners.class_names import PLAIN_HEAD, Guess
from ..members import checkpoints, compiling, kinds
from ..members.sizes import Size, automatic_size
from ..members.text_tower import class_vectors
from ..members.trunks import CHUNK_IMAGES, POOLED, Trunk, pooled_features
from ..settings.members import PRETRAINED, USUAL_SIDE
from ..settings.pixels import PixelSettings
from ..stacking.stack import Predictions
from ..store.cache import Cache
from ..store.model import MemberFiles
from ..store.records import MemberRecord
from ..tasks import SINGLE
from ..utils.hashing import content_digest, file_digest, fingerprint, is_unchanged
from ..utils.log import logger, progress_bar
from ..utils.threads import in_threads
from .predictor import OnUnreadable

# The images whose shapes stand for those of a folder.
_SAMPLE = 200


class ImageEncoder:
    """SigLIP 2's features of image files. Its cache is that of a run's `siglip2_base`."""

    def __init__(self, size: Size, decoding: Decoding, weights: str = PRETRAINED) -> None:
        spec = registry()[TEXT_TOWER.name]
        record = MemberRecord(
            name=spec.name,
            backbone=spec.name,
            declaration=spec.declaration(),
            weights_id=checkpoints.identify(spec, weights, seed=0),
            depth="head",
            image_size=size,
            network_size=size,
            decoding=decoding,
            flips=False,
            precision="int8",
            head=PLAIN_HEAD,
            head_search={},
            class_weights=False,
            fine_tuning=None,
            data_fingerprint="",
            n_folds=0,
            seed=0,
            kind=kinds.Frozen.name,
        )
        files, cache = MemberFiles(Path(), record), Cache.default()
        files = compiling.compiled(files, kinds.starting_files(files), spec, weights, cache)
        self.trunk = Trunk.compiled(files, (POOLED,))
        self._cached = self.trunk.cached_in(cache)

    @classmethod
    def like_a_run(cls, images: Sequence[Path], weights: str = PRETRAINED) -> Self:
        """With the size and the decoding that a default run on these images would have."""
        decoding, sizes = fitting.fit_decoding(images, PixelSettings()), []
        for image in fitting.in_sampling_order(images)[:_SAMPLE]:
            with suppress(UnreadableImage):
                sizes.append(decode(image, (8, 8), decoding).original_size)
        typical = tuple(np.median(sizes, axis=0)) if sizes else None
        return cls(automatic_size(typical, USUAL_SIDE), decoding, weights)

    def features(
        self, images: Sequence[Path], on_unreadable: OnUnreadable
    ) -> tuple[list[int], np.ndarray]:
        """For one block of files: the positions of the readable ones, and a row for each."""
        digests = list(in_threads(_digest, images))
        missing = set(self._cached.missing(digests))
        todo = [position for position, digest in enumerate(digests) if digest in missing]
        new, readable = {}, dict(enumerate(digests))
        decoded = in_threads(lambda n: self._decode(images[n], digests[n]), todo)
        for position, pixels in zip(todo, decoded, strict=True):
            if isinstance(pixels, UnreadableImage):
                on_unreadable(pixels)
                del readable[position]
            else:
                new[digests[position]] = pixels
        if new:
            self._cached.add(list(new), self.trunk(np.stack(list(new.values()))))
        if not readable:
            return [], np.empty((0, 0), np.float32)
        return list(readable), pooled_features(self._cached.read(list(readable.values())), None)

    def _decode(self, image: Path, digest: str) -> np.ndarray | UnreadableImage:
        try:
            pixels = load_pixels(image, self.trunk.record.image_size, self.trunk.record.decoding)
        except UnreadableImage as error:
            return error
        # Other runs will trust this entry, so it must be of the content that it is filed under.
        is_same = is_unchanged(image, digest)
        return pixels if is_same else UnreadableImage(image, "it changed while it was read")


def _digest(image: Path) -> str:
    with suppress(OSError, ValueError):
        return file_digest(image) if image.is_file() else ""
    return ""  # Decoding fails too, and gives the reason.


class NamesLabeller:
    """A `Labeller`. An image's answer depends on the classes, and on no other image."""

    task = SINGLE

    def __init__(self, classes: Classes, weights: str = PRETRAINED) -> None:
        if not say_something(classes):
            logger.warning(
                "These names say little of what the images show. Describe the classes, as in "
                "--classes '0: a sound weld,1: a cracked weld'."
            )
        self.classes = tuple(classes)
        self._guess = Guess.of(class_vectors(classes, weights))
        self._encoder = ImageEncoder((USUAL_SIDE, USUAL_SIDE), Decoding(), weights)
        vectors = content_digest(self._guess.vectors.tobytes())
        self.identity = fingerprint([self.classes, vectors, self._encoder.trunk.identity])

    def answers(
        self, images: Sequence[Path], on_unreadable: OnUnreadable, coverage: float | None = None
    ) -> Iterator[tuple[list[int], Predictions]]:
        with progress_bar("Predicting", len(images), "images") as bar:
            for start in range(0, len(images), CHUNK_IMAGES):
                block = images[start : start + CHUNK_IMAGES]
                positions, features = self._encoder.features(block, on_unreadable)
                if positions:
                    found = self._guess.predict_proba(features)
                    yield [start + n for n in positions], Predictions(found, found.argmax(axis=1))
                bar.update(len(block))
