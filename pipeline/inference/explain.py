"""Where the stack looked: a heat map for each member, and their blend."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from ..data.images.decode import ImageSource, UnreadableImage, decode, load_pixels
from ..errors import StackfoldError
from ..members.device import start_keras
from ..report import drawing
from ..utils.log import logger
from .predictor import Predictor

BLEND = "blend by importance"
_SIDE = 320


@dataclass(frozen=True)
class Explanation:
    #: Which of the images it is about.
    position: int
    label: str
    confidence: float
    picture: np.ndarray
    #: From 0 to 1, and as large as the picture.
    heat: dict[str, np.ndarray]

    def as_png(self) -> bytes:
        panels = {f"{drawing.short(self.label)} ({self.confidence:.0%})": None, **self.heat}
        n_rows = 1 if len(panels) <= 4 else 2
        n_columns, (height, width, _) = -(-len(panels) // n_rows), self.picture.shape
        with drawing.style():
            figure = drawing.canvas(2.4 * n_columns, n_rows * (2.4 * min(height / width, 2) + 0.3))
            for place, (title, heat) in enumerate(panels.items(), start=1):
                axes = figure.add_subplot(n_rows, n_columns, place, title=title)
                axes.axis("off")
                axes.title.set_fontsize(8.5)
                axes.imshow(self.picture)
                if heat is not None:
                    axes.imshow(heat, cmap="inferno", vmin=0, vmax=1, alpha=0.55)
            return drawing.as_file(figure, "png")


def explain(
    predictor: Predictor,
    images: Sequence[ImageSource],
    on_unreadable: Callable[[UnreadableImage], object] | None = None,
) -> Iterator[Explanation]:
    """Each readable image's evidence for the label that the stack gives it."""
    start_keras()
    from .gradcam import GradCam, has_gradients

    stack, members = predictor.stack, predictor.member_files
    cams = {name: GradCam(member) for name, member in members.items() if has_gradients(member)}
    if not cams:
        raise StackfoldError(
            "No member has gradients. They need a Keras backbone, and --head auto, logreg or "
            "kernel_ridge."
        )
    if others := members.keys() - cams.keys():
        logger.info(f"Without gradients, and so not drawn: {', '.join(sorted(others))}")

    for positions, features in predictor.stream(images, on_unreadable):
        found = stack.predict(features)
        for position, label, row in zip(positions, found.labels, found.probabilities, strict=True):
            image = images[position]
            picture = decode(image, (_SIDE, _SIDE), predictor.decoding).in_proportion()
            heat = {
                name: _enlarged(
                    cam.heat(load_pixels(image, *predictor.inputs[name]), label), picture
                )
                for name, cam in cams.items()
            }
            blend = np.sum([stack.record.importance[n] * h for n, h in heat.items()], axis=0)
            heat = {BLEND: blend / (blend.max() or 1), **heat}
            yield Explanation(position, stack.classes[label], row[label], picture, heat)


def _enlarged(heat: np.ndarray, picture: np.ndarray) -> np.ndarray:
    coarse = Image.fromarray(heat.astype(np.float32))
    return np.asarray(coarse.resize(picture.shape[1::-1], Image.Resampling.BILINEAR))
