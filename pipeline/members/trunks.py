"""Trunks: from pixels to activations, through the layers that no fold trains."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from ..backbones import BackboneSpec, from_declaration
from ..data.images.decode import DECODER_VERSION
from ..graphs.runtime import Session
from ..store.cache import ActivationCache, Cache
from ..store.model import MemberFiles
from ..store.records import MemberRecord
from ..store.tensors import Arrays
from ..utils.hashing import fingerprint
from .device import Device, start_keras

if TYPE_CHECKING:
    from .network import Network

#: What a tail takes, and the features that are pooled within the trunk.
CUT, POOLED = "cut", "pooled"
CHUNK_IMAGES = 64
FLOAT16_MAX = float(np.finfo(np.float16).max)

#: From a batch of inputs to a batch of each output.
Forward = Callable[[np.ndarray], list[np.ndarray]]


@dataclass(frozen=True)
class Trunk:
    """A member's frozen layers, on ONNX Runtime or on Keras.

    Called with uint8 pixels of shape (images, height, width, 3), it gives activations of shape
    (images, views, ...) under its `outputs`' names.
    The views are the image and, with `flips`, its mirror image.
    """

    record: MemberRecord
    #: `None` at `full` depth, where nothing is frozen and the cut holds the pixels.
    forward: Forward | None
    #: Changes whenever the output for the same pixels would.
    identity: str
    outputs: tuple[str, ...]
    #: Whether Keras, and not ONNX Runtime, makes the member's passes.
    is_in_keras: bool = False

    @classmethod
    def compiled(cls, files: MemberFiles, outputs: tuple[str, ...]) -> Self:
        """It is known by its content."""
        graph = files.trunk.read_bytes("graph")
        return cls(files.record, Session(graph), files.trunk.stated_checksum(), outputs)

    @classmethod
    def in_keras(cls, network: "Network", outputs: tuple[str, ...], batch_size: int) -> Self:
        """It is known by all that it is built from."""
        record, code = network.record, network.spec.architecture_digest()
        identity = fingerprint([record.trunk_fingerprint, code, str(network.device)])
        return cls(record, network.runner(network.trunk, batch_size), identity, outputs, True)

    @classmethod
    def of_pixels(cls, record: MemberRecord, is_in_keras: bool) -> Self:
        """All such members of one size share the cached pixels."""
        return cls(record, None, "pixels", (CUT,), is_in_keras)

    def __call__(self, pixels: np.ndarray) -> Arrays:
        views = np.stack([pixels, pixels[:, :, ::-1]][: self.record.n_views], axis=1)
        if self.forward is None:
            return {CUT: views}
        outputs = zip(self.outputs, _on_each_view(self.forward, views), strict=False)
        # The cache holds float16. Rounding here makes prediction see what training saw.
        return {name: x.clip(-FLOAT16_MAX, FLOAT16_MAX).astype(np.float16) for name, x in outputs}

    def cached_in(self, cache: Cache) -> ActivationCache:
        """Its outputs so far. The key is all but the image that shapes them."""
        record = self.record
        pixels = record.fingerprint("image_size", "flips"), record.decoding.model_dump(mode="json")
        return cache.activations(
            {"decoder": DECODER_VERSION, "pixels": pixels, "trunk": self.identity}
        )


def build_network(record: MemberRecord, spec: BackboneSpec | None, device: Device) -> "Network":
    """Without `spec`, it is built from the declaration in the record. It has no weights yet."""
    start_keras()
    from .network import Network

    return Network(spec or from_declaration(record.declaration), record, device)


def pooled_features(activations: Arrays, tail: Forward | None) -> np.ndarray:
    """What a head takes: the trunk's features and then the tail's, averaged over the views."""
    parts = [activations[POOLED]] if POOLED in activations else []
    if tail is not None:
        parts += _on_each_view(tail, activations[CUT])
    return np.hstack([part.mean(axis=1, dtype=np.float32) for part in parts])


def _on_each_view(forward: Forward, views: np.ndarray) -> list[np.ndarray]:
    outputs = forward(views.reshape(-1, *views.shape[2:]))
    return [output.reshape(*views.shape[:2], *output.shape[1:]) for output in outputs]
