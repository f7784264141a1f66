"""Where the stack looked: a heat map for each member, and their blend."""

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from ..data.images.decode import Decoding, ImageSource, UnreadableImage, decode
from ..errors import StackfoldError
from ..members.trained import TrainedMember
from ..utils.log import logger
from .predictor import DecodedImage, Predictor

BLEND = "blend by importance"
#: The limits of a picture's longer side. Between them, it keeps its own size.
_SMALLEST, _LARGEST = 448, 1200

_prepared: "WeakKeyDictionary[Predictor, dict[str, TrainedMember]]" = WeakKeyDictionary()
_preparing = threading.Lock()


@dataclass(frozen=True)
class Explanation:
    """An image's label, and the places that speak for it. A notebook shows it as a picture."""

    #: Which of the images it is about.
    position: int
    #: As `predict` has it: several are joined with `|`, and none is the empty text.
    label: str
    confidence: float
    #: uint8 (height, width, 3), in the image's own proportions.
    picture: np.ndarray
    #: float32 maps from 0 to 1, each over the picture's whole frame, at the largest member's size.
    #: The first is the overall map. The members' follow, or with several labels, the labels'.
    heat: dict[str, np.ndarray]

    def as_png(self) -> bytes:
        from ..report.drawing import short
        from .overlays import as_png

        label = " | ".join(map(short, self.label.split("|"))) or "no label"
        return as_png(self.picture, f"{label} ({self.confidence:.0%})", self.heat)

    def _repr_png_(self) -> bytes:
        return self.as_png()


class Evidence:
    """One image's pass through each member of the stack that can be explained."""

    def __init__(self, predictor: Predictor, image: DecodedImage) -> None:
        self._members, inputs = _maps_of(predictor), predictor.inputs
        self.passes = {n: m.explain(image.pixels[inputs[n]]) for n, m in self._members.items()}
        self._weights = [predictor.stack.record.importance[name] for name in self._members]
        self._size = max((inputs[name][0] for name in self._members), key=sum)

    def heat(self, label: int, folds: Sequence[int] | None = None) -> dict[str, np.ndarray]:
        """The blend and each member's map, by some folds or by all."""
        maps = {
            name: self.passes[name].evidence(label, self._size, folds or range(m.record.n_folds))
            for name, m in self._members.items()
        }
        weights = self._weights if any(self._weights) else None
        blend = np.average([*maps.values()], axis=0, weights=weights)
        return {name: _scaled(values) for name, values in {BLEND: blend, **maps}.items()}


def explain(
    predictor: Predictor,
    images: Sequence[ImageSource],
    on_unreadable: Callable[[UnreadableImage], object] | None = None,
) -> Iterator[Explanation]:
    """Each readable image's evidence for the label that the stack gives it.

    An unreadable image is passed to `on_unreadable`, or without that, raises. The first call with
    a predictor prepares its graphs, and later ones reuse them, from any thread.

    Example:
        >>> (found,) = explain(predictor, [Path("screw.jpg")])
        >>> Path("screw.png").write_bytes(found.as_png())
    """
    _maps_of(predictor)  # A model that cannot be explained is refused before any image is read.
    for position, image in enumerate(images):
        try:
            decoded, picture = predictor.decode(image), _picture(image, predictor.decoding)
        except UnreadableImage as error:
            if on_unreadable is None:
                raise
            on_unreadable(error)
        else:
            label, confidence, heat = _examine(predictor, decoded)
            yield Explanation(position, label, confidence, picture, heat)


def _maps_of(predictor: Predictor) -> dict[str, TrainedMember]:
    with _preparing:
        if predictor not in _prepared:
            names = predictor.stack.record.inputs
            maps = {n: predictor.members[n] for n in names if predictor.members[n].can_explain}
            if maps and (others := set(names) - maps.keys()):
                logger.info(f"Without gradients, and so not drawn: {', '.join(sorted(others))}")
            _prepared[predictor] = maps
    if not _prepared[predictor]:
        raise StackfoldError(
            "No member has gradients. They need --head auto, logreg or kernel_ridge, and a "
            "backbone that pools over positions and is not a KerasMember."
        )
    return _prepared[predictor]


def _examine(predictor: Predictor, image: DecodedImage) -> tuple[str, float, dict[str, np.ndarray]]:
    stack, evidence = predictor.stack, Evidence(predictor, image)
    outputs = {name: explained.output for name, explained in evidence.passes.items()}
    found, heat_for = stack.predict(predictor.examine([image], outputs)), evidence.heat
    if not stack.task.has_several:
        heat = heat_for(found.labels[0])
    elif found.labels.any():
        predicted = np.flatnonzero(found.labels[0]).tolist()
        heat = {stack.classes[label]: heat_for(label)[BLEND] for label in predicted}
        if len(heat) > 1:
            heat = {"all labels": np.max([*heat.values()], axis=0), **heat}
    else:
        likeliest = int(found.probabilities.argmax())
        heat = {f"{stack.classes[likeliest]} (not predicted)": heat_for(likeliest)[BLEND]}
    return stack.task.decode(found.labels, stack.classes)[0], float(found.confidence[0]), heat


def _scaled(evidence: np.ndarray) -> np.ndarray:
    heat = np.maximum(evidence, 0, dtype=np.float32)
    return heat / (heat.max() or 1)


def _picture(image: ImageSource, decoding: Decoding) -> np.ndarray:
    sides = decode(image, (1, 1), decoding).original_size
    scale = min(max(*sides, _SMALLEST), _LARGEST) / max(sides)
    height, width = (max(1, round(side * scale)) for side in sides)
    return decode(image, (height, width), decoding).pixels
