"""The pictures on the page. One whose file is gone or has changed is left blank."""

import base64
import io
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from ..data.dataset import Split
from ..data.images.decode import Decoded, Decoding, UnreadableImage, decode
from ..tasks import Task
from ..utils.hashing import is_unchanged
from ..utils.threads import in_threads

_CARDS = 12
_SIDE = 200
_CLASSES_SHOWN = 24
_PICTURES_SHOWN = 72
_MOST_PER_CLASS = 6


class Card(NamedTuple):
    """An image, with its label and the class that the stack would give it."""

    id: str
    label: str
    answer: str
    confidence: float
    picture: str | None


@dataclass(frozen=True)
class Gallery:
    classes: Sequence[str]
    task: Task
    #: Where each image is, by the hash of its content.
    files: Mapping[str, Path]
    decoding: Decoding

    def cards(
        self, split: Split, rows: np.ndarray, answers: np.ndarray, probabilities: np.ndarray
    ) -> list[Card]:
        """The first few of these rows, each image in its own proportions."""

        def card(row: int) -> Card:
            decoded = self._decode(split.digests[row], (_SIDE, _SIDE))
            label, answer = (
                self.task.decode(x[[row]], self.classes)[0] or "nothing"
                for x in (split.labels, answers)
            )
            confidence = self.task.confidence(probabilities[[row]], answers[[row]])[0]
            picture = _picture(decoded.in_proportion()) if decoded else None
            return Card(split.ids[row], label, answer, confidence, picture)

        return list(in_threads(card, rows[:_CARDS].tolist()))

    def examples(self, split: Split, size: tuple[int, int]) -> dict[str, list[str]]:
        """A few images of each class as a network gets them. Of many classes, an even sample."""
        present = np.flatnonzero(self.task.class_sizes(split.labels, len(self.classes)))
        shown = _spread(present, _CLASSES_SHOWN)
        per_class = min(_PICTURES_SHOWN // len(shown), _MOST_PER_CLASS)

        def pictures(label: int) -> list[str]:
            rows = _spread(np.flatnonzero(self.task.column(split.labels, label) == 1), per_class)
            found = (self._decode(split.digests[row], size) for row in rows)
            return [_picture(decoded.pixels) for decoded in found if decoded]

        by_class = zip(shown, in_threads(pictures, shown), strict=True)
        return {self.classes[label]: found for label, found in by_class if found}

    def _decode(self, digest: str, size: tuple[int, int]) -> Decoded | None:
        with suppress(OSError, UnreadableImage):
            if digest in self.files and is_unchanged(self.files[digest], digest):
                return decode(self.files[digest], size, self.decoding)
        return None


def _spread(values: np.ndarray, most: int) -> list[int]:
    return values[np.linspace(0, len(values) - 1, min(most, len(values))).astype(int)].tolist()


def _picture(pixels: np.ndarray) -> str:
    image, content = Image.fromarray(pixels), io.BytesIO()
    image.thumbnail((256, 256))
    image.save(content, "JPEG", quality=85, subsampling=0)
    return data_url("jpeg", content.getvalue())


def data_url(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
