"""The loaded model, from images to probabilities. Every command that predicts goes through it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from types import MappingProxyType
from typing import NoReturn

import numpy as np

from .. import __version__
from ..backbones import BackboneSpec
from ..data.images.decode import Decoding, ImageSource, UnreadableImage, load_sizes
from ..errors import StackfoldError
from ..members import device as devices
from ..members import kinds
from ..members.trained import MemberOutput, TrainedMember
from ..stacking.drift import appearance
from ..stacking.features import MetaFeatures
from ..stacking.stack import Predictions, Stack
from ..store.model import MemberFiles, ModelFiles
from ..tasks import Task
from ..utils.hashing import fingerprint
from ..utils.log import progress_bar
from ..utils.threads import in_threads

DEFAULT_BATCH_SIZE = 32

_BLOCK_IMAGES = 64

#: The size and the decoding in which a member takes its pixels.
Input = tuple[tuple[int, int], Decoding]
OnUnreadable = Callable[[UnreadableImage], object]


@dataclass(frozen=True)
class DecodedImage:
    pixels: dict[Input, np.ndarray]
    image_features: np.ndarray | None
    appearance: np.ndarray


class Predictor:
    """A stack with its members loaded. It is safe to share between threads.

    On a CPU it imports neither Keras nor TensorFlow, unless a member is a `KerasMember`.

    Args:
        files: a run's model, or a bundle's.
        stack: the meta-learner. By default it is read from `files`.
        every_member: also load the members that the stack does not use, to score them beside it.
        device: `auto` and `cpu` give the same answers on every machine. `gpu` is quicker.
        batch_size: images at a time, wherever Keras computes.
        own_backbones: the backbone of each `KerasMember`, by the member's name.

    Example:
        >>> predictor = Predictor(run.model)
        >>> predictor.predict([Path("cat.jpg"), np.zeros((480, 640, 3), np.uint8)]).labels
        array([0, 1])
    """

    def __init__(
        self,
        files: ModelFiles,
        stack: Stack | None = None,
        *,
        every_member: bool = False,
        device: str = "auto",
        batch_size: int = DEFAULT_BATCH_SIZE,
        own_backbones: Mapping[str, BackboneSpec] | None = None,
    ) -> None:
        self.stack = stack or files.stack()
        record = files.record()
        if record.stack.model_dump_json() != self.stack.record.model_dump_json():
            raise StackfoldError(
                f"{files.folder} was trained again since it was loaded. Load it anew."
            )
        self.decoding = record.decoding
        own = own_backbones or {}
        self.member_files = MappingProxyType(_member_files(files, every_member, own))
        chosen = devices.for_prediction(device)

        def load(name: str) -> TrainedMember:
            member = self.member_files[name]
            return kinds.of(member.record).load(member, own.get(name), chosen, batch_size)

        # Keras builds in one thread only. ONNX Runtime's members are just files to read.
        needs_keras = chosen.kind == "gpu" or own
        loaded = (
            map(load, self.member_files) if needs_keras else in_threads(load, self.member_files)
        )
        self.members = MappingProxyType(dict(zip(self.member_files, loaded, strict=True)))
        self._unopened = set(() if needs_keras else self.members)

    @property
    def classes(self) -> tuple[str, ...]:
        """The order of the probability columns."""
        return self.stack.classes

    @property
    def task(self) -> Task:
        return self.stack.task

    @property
    def identity(self) -> str:
        """Changes whenever the answers would."""
        members = [files.record.fingerprint() for files in self.member_files.values()]
        return fingerprint([__version__, self.stack.record.model_dump_json(), members])

    @property
    def inputs(self) -> dict[str, Input]:
        """What each member takes."""
        records = {name: member.record for name, member in self.members.items()}
        return {name: (record.image_size, record.decoding) for name, record in records.items()}

    def predict(self, images: Sequence[ImageSource], coverage: float | None = None) -> Predictions:
        """Probabilities of shape (images, classes), and labels in the form of the task's."""
        return Predictions.joined([found for _, found in self.answers(images, None, coverage)])

    def answers(
        self,
        images: Sequence[ImageSource],
        on_unreadable: OnUnreadable | None = None,
        coverage: float | None = None,
    ) -> Iterator[tuple[list[int], Predictions]]:
        """As `stream`, with the stack's predictions. A cascade runs only the members it needs."""
        # For prediction sets each fold's own cascade answers too, and may need other members.
        examine = self.examine if coverage else self._examine_as_needed
        for positions, decoded in self._decoded(images, on_unreadable):
            yield positions, self.stack.predict(examine(decoded), coverage)

    def meta_features(self, images: Sequence[ImageSource]) -> MetaFeatures:
        """What the members say of the images."""
        return MetaFeatures.joined([features for _, features in self.stream(images)])

    def stream(
        self, images: Sequence[ImageSource], on_unreadable: OnUnreadable | None = None
    ) -> Iterator[tuple[list[int], MetaFeatures]]:
        """Blocks of the readable images' positions, with what all members say of them.

        An unreadable image is passed to `on_unreadable`, or without that, raises.
        """
        for positions, decoded in self._decoded(images, on_unreadable):
            yield positions, self.examine(decoded)

    def decode(self, image: ImageSource) -> DecodedImage:
        """An image in every form that the model takes. Raises `UnreadableImage`."""
        inputs, pixels, image_features = set(self.inputs.values()), {}, None
        for decoding in {decoding for _, decoding in inputs}:
            sizes = [size for size, other in inputs if other == decoding]
            resized = load_sizes(image, sizes, decoding, strict=True)
            for size, found in zip(sizes, resized, strict=True):
                pixels[size, decoding] = found
        if self.stack.record.image_features:
            from ..data.images import lowlevel

            image_features = lowlevel.describe(image, self.decoding)
        return DecodedImage(
            pixels, image_features, appearance(pixels[self.inputs[self.stack.stages[0][0]]])
        )

    def examine(
        self,
        images: Sequence[DecodedImage],
        known: Mapping[str, MemberOutput] = MappingProxyType({}),
        only: Sequence[str] | None = None,
    ) -> MetaFeatures:
        """What the members say of decoded images. Those whose output is `known` make no pass."""

        def output(name: str) -> MemberOutput:
            if name in known:
                return known[name]
            pixels = np.stack([image.pixels[self.inputs[name]] for image in images])
            return self.members[name].predict(pixels)

        # A graph opens at its first use, on one core, and that takes longer than a few images do.
        names = only or list(self.members)
        at_once = self._unopened.issuperset(names)
        outputs = dict(zip(names, (in_threads if at_once else map)(output, names), strict=True))
        self._unopened.difference_update(names)
        by_fold = {name: output.by_fold for name, output in outputs.items()}
        members = {
            name: p.mean(0, dtype=np.float64).astype(np.float32) for name, p in by_fold.items()
        }
        extra = [image.image_features for image in images if image.image_features is not None]
        return MetaFeatures(
            members,
            np.stack(extra) if extra else None,
            by_fold,
            {name: o.distances for name, o in outputs.items() if o.distances is not None},
            {name: o.embeddings for name, o in outputs.items() if o.embeddings is not None},
            {self.stack.stages[0][0]: np.stack([i.appearance for i in images])} if images else {},
        )

    def _examine_as_needed(self, images: Sequence[DecodedImage]) -> MetaFeatures:
        """A member that an image does not reach gets stand-in values, which are never read."""
        (first, *later), rows = self.stack.stages, np.arange(len(images))
        found = self.examine(images, only=first)
        members, distances = dict(found.members), dict(found.distances)
        for name in chain(*later):
            members[name] = np.full_like(members[first[0]], 1 / len(self.classes))
            distances[name] = np.zeros(len(images))
        found = replace(found, members=members, distances=distances)
        for stage, names in enumerate(later):
            if not len(rows := rows[self.stack.passes_on(stage, found.take(rows))]):
                break
            further = self.examine([images[row] for row in rows], only=names)
            for name in names:
                members[name][rows] = further.members[name]
                distances[name][rows] = further.distances.get(name, 0)
        return found

    def _decoded(
        self, images: Sequence[ImageSource], on_unreadable: OnUnreadable | None
    ) -> Iterator[tuple[list[int], list[DecodedImage]]]:
        with progress_bar("Predicting", len(images), "images") as bar:
            for start in range(0, len(images), _BLOCK_IMAGES):
                block = images[start : start + _BLOCK_IMAGES]
                readable = {}
                for position, decoded in enumerate(in_threads(self._try_decoding, block), start):
                    if isinstance(decoded, UnreadableImage):
                        (on_unreadable or _refuse)(decoded)
                    else:
                        readable[position] = decoded
                if readable:
                    yield list(readable), list(readable.values())
                bar.update(len(block))

    def _try_decoding(self, image: ImageSource) -> DecodedImage | UnreadableImage:
        try:
            return self.decode(image)
        except UnreadableImage as error:
            return error


def _member_files(
    files: ModelFiles, every_member: bool, own: Mapping[str, BackboneSpec]
) -> dict[str, MemberFiles]:
    record, found = files.record(), {}
    for name in record.stack.inputs:
        if record.members[name] is None:
            raise StackfoldError(
                f"The stack uses {name}, whose predictions were imported, so there is no model "
                "for it. To predict, fit a stack without it: 'stackfold train-meta --combine "
                "MEMBER', once for each of the other members."
            )
        found[name] = files.member(name)
        if found[name].record.fingerprint() != record.members[name]:
            raise StackfoldError(
                f"The meta-learner is out of date: {name} changed after it was fitted. "
                "Run 'stackfold train-meta'."
            )
    if not every_member:
        return found
    others = {name: files.member(name) for name in record.members if files.has_member(name)}
    return {
        name: member
        for name, member in others.items()
        if member.record.fingerprint() == record.members[name]
        and (name in own or not kinds.of(member.record).needs_builder)
    }


def _refuse(error: UnreadableImage) -> NoReturn:
    raise error
