"""What a backbone declares."""

from __future__ import annotations

import hashlib
import inspect
import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import keras

#: A checkpoint's contents, by name.
Tensors = dict[str, np.ndarray]
#: (height, width) in pixels.
Size = tuple[int, int]

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
#: As both mean and std, this scales pixels to -1..1.
HALF = (0.5, 0.5, 0.5)


class BackboneError(ValueError):
    """A declaration, configuration or checkpoint that cannot be used. The message says why."""


@dataclass(frozen=True)
class Checkpoint:
    """Where pretrained weights are, and the scaling of 0..1 pixels that they expect.

    On huggingface.co, `repository` is OWNER/NAME and `revision` is a commit. A local checkpoint has
    no repository: its revision is "sha256:" and the hash of its weights, and `folder` holds them.
    """

    repository: str
    revision: str
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD
    folder: Path | None = field(default=None, compare=False)


def layers_by_name(network: keras.Model) -> dict[str, keras.Layer]:
    """For layers named as in the checkpoint, with hyphens for the dots that PyTorch refuses."""
    return {layer.name.replace("-", "."): layer for layer in network.layers if layer.weights}


def unchanged(tensors: Tensors, spec: BackboneSpec, size: Size) -> Tensors:
    return tensors


@dataclass(frozen=True)
class Family:
    """An architecture in any size: its builder, and the converter for its checkpoints."""

    name: str
    #: Builds the network as `BackboneSpec.build` describes it.
    build: Callable[[BackboneSpec, Size], keras.Model]
    #: Every layer that has weights, under the name that the converted tensors use.
    name_layers: Callable[[keras.Model], dict[str, keras.Layer]] = layers_by_name
    #: Rewrites a checkpoint's tensors to suit the layers. The layout stays PyTorch's.
    convert: Callable[[Tensors, BackboneSpec, Size], Tensors] = unchanged
    #: Tensors whose names start like this, such as a text tower, are not downloaded or read.
    unused: tuple[str, ...] = ()


@dataclass(frozen=True)
class BackboneSpec:
    """A pretrained network: its family and sizes, its weights, and the depths that give features.

    >>> spec = dataclasses.replace(registry()["dinov2_small"], pooled=("block6.mean", "final"))
    >>> spec.build((224, 224)).output_shape
    [(None, 384), (None, 384)]
    """

    name: str
    family: Family
    #: The sizes that the family's builder takes, as JSON values.
    architecture: Mapping[str, Any] = field(hash=False)
    checkpoint: Checkpoint
    #: The depths that give features, in order: "final", "block6.mean", "block11.class.norm".
    pooled: tuple[str, ...]
    #: The last frozen layer at `tail` depth. Only pooled features of earlier depths may bypass it.
    tail_cut: str
    min_side: int = 32
    #: Sides are best a multiple of this.
    stride: int = 32
    #: Roughly what it adds to a stack, from 0 to 1. A time limit keeps the best for their cost.
    priority: float = 0.15

    def build(self, size: Size) -> keras.Model:
        """A flat model from normalised pixels to a list of (batch, n) vectors, one for each depth.

        It ends at the deepest pooled depth. Kernels are zero until weights are loaded.
        """
        return self.family.build(self, size)

    def name_layers(self, network: keras.Model) -> dict[str, keras.Layer]:
        """Every layer that has weights, under a name that is the same in every build."""
        return self.family.name_layers(network)

    def declaration(self) -> dict[str, Any]:
        """The spec as JSON values, with no local path. `from_declaration` is the inverse."""
        return {
            "name": self.name,
            "family": self.family.name,
            "architecture": json.loads(json.dumps(dict(self.architecture))),
            "checkpoint": {
                "repository": self.checkpoint.repository,
                "revision": self.checkpoint.revision,
                "mean": list(self.checkpoint.mean),
                "std": list(self.checkpoint.std),
            },
            "pooled": list(self.pooled),
            "tail_cut": self.tail_cut,
            "min_side": self.min_side,
            "stride": self.stride,
            "priority": self.priority,
        }

    def architecture_digest(self) -> str:
        """A hash of all that decides the features, apart from the weights and the image size."""
        family, checkpoint = self.family, self.checkpoint
        code = _source_code([family.build, family.name_layers, family.convert])
        scaling = (checkpoint.mean, checkpoint.std)
        described = [family.name, dict(self.architecture), self.pooled, scaling, code]
        return hashlib.sha256(json.dumps(described, sort_keys=True).encode()).hexdigest()[:32]


def _source_code(functions: Iterable[Callable[..., Any]]) -> list[str]:
    """The modules of these functions and of the loader, and the helpers here that they import."""
    folder = Path(__file__).parent
    pending = [inspect.getmodule(function) for function in functions]
    modules: set[ModuleType] = set()
    while pending:
        module = pending.pop()
        if module is not None and module not in modules:
            modules.add(module)
            imported = filter(inspect.isfunction, vars(module).values())
            pending += [
                inspect.getmodule(function)
                for function in imported
                if function.__module__.startswith(f"{__package__}.")
            ]
    files = {folder / "loading.py", *(Path(inspect.getfile(module)) for module in modules)}
    return sorted(file.read_text(encoding="utf-8") for file in files)
