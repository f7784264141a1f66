"""Trunks: from pixels to activations, through the layers that no fold trains."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from ..backbones import BackboneSpec
from ..graphs.runtime import Session
from ..store.model import MemberFiles
from ..store.records import MemberRecord
from ..store.tensors import Arrays
from ..utils.hashing import fingerprint
from .device import Device, start_keras

if TYPE_CHECKING:
    from .network import Network

#: What a tail takes, and the features that are pooled within the trunk.
CUT, POOLED = "cut", "pooled"
#: The identity at `full` depth, where all members of one size share the cached pixels.
NO_TRUNK = "pixels"
FLOAT16_MAX = float(np.finfo(np.float16).max)

#: From a batch of inputs to a batch of each output.
Forward = Callable[[np.ndarray], list[np.ndarray]]


@dataclass(frozen=True)
class Trunk:
    """A member's frozen layers, on ONNX Runtime or on Keras.

    Called with uint8 pixels of shape (images, height, width, 3), it gives activations of shape
    (images, views, ...) under the names `CUT` and `POOLED`, as far as the member's depth has them.
    The views are the image and, with `flips`, its mirror image.
    """

    record: MemberRecord
    #: `None` at `full` depth, where nothing is frozen and the cut holds the pixels.
    forward: Forward | None
    #: Changes whenever the output for the same pixels would.
    identity: str

    def __call__(self, pixels: np.ndarray) -> Arrays:
        views = np.stack([pixels, pixels[:, :, ::-1]][: self.record.n_views], axis=1)
        if self.forward is None:
            return {CUT: views}
        outputs = zip(output_names(self.record), _on_each_view(self.forward, views), strict=False)
        # The cache holds float16. Rounding here makes prediction see what training saw.
        return {name: x.clip(-FLOAT16_MAX, FLOAT16_MAX).astype(np.float16) for name, x in outputs}


def output_names(record: MemberRecord) -> tuple[str, ...]:
    return (POOLED,) if record.depth == "head" else (CUT, POOLED)


def runs_in_keras(record: MemberRecord, device: Device) -> bool:
    """Whether Keras, and not ONNX Runtime, makes the member's forward passes."""
    return record.is_own or (device.kind == "gpu" and record.has_keras_network)


def open_trunk(
    files: MemberFiles, spec: BackboneSpec | None, device: Device, batch_size: int
) -> Trunk:
    record = files.record
    if record.depth == "full":
        return Trunk(record, None, NO_TRUNK)
    if not runs_in_keras(record, device):
        graph = files.trunk.read()["graph"].tobytes()
        return Trunk(record, Session(graph), files.trunk.stated_checksum())
    network = load_network(files, spec, device)
    identity = keras_identity(record, network.spec, device)
    return Trunk(record, network.runner(network.trunk, batch_size), identity)


def keras_identity(record: MemberRecord, spec: BackboneSpec, device: Device) -> str:
    """A compiled trunk is known by its content. One in Keras, by all that it is built from."""
    return fingerprint([record.trunk_fingerprint, spec.architecture_digest(), str(device)])


def load_network(files: MemberFiles, spec: BackboneSpec | None, device: Device) -> "Network":
    """The member in Keras, with the weights that every fold starts from."""
    network = build_network(files.record, spec, device)
    if not files.record.is_own:
        network.assign(files.network.read())
    return network


def build_network(record: MemberRecord, spec: BackboneSpec | None, device: Device) -> "Network":
    """Without `spec`, it is built from the declaration in the record."""
    start_keras()
    from ..backbones import from_declaration
    from .network import Network

    if spec and record.is_own:
        spec = replace(spec, architecture=record.declaration.get("architecture", {}))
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
