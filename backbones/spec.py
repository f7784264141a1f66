"""What a backbone declares."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import keras

#: A checkpoint's contents, by name.
Tensors = dict[str, np.ndarray]

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class Checkpoint:
    """A safetensors file on huggingface.co, and the scaling of 0..1 pixels that it expects."""

    repository: str
    revision: str
    mean: tuple[float, float, float] = IMAGENET_MEAN
    std: tuple[float, float, float] = IMAGENET_STD


@dataclass(frozen=True)
class Cost:
    """A forward pass at 224 pixels: the GFLOP of matrix products that take as long."""

    network: float
    tail: float


@dataclass(frozen=True)
class BackboneSpec:
    name: str
    checkpoint: Checkpoint
    #: Builds the network for a (height, width), from normalised pixels to pooled features.
    build: Callable[[tuple[int, int]], keras.Model]
    #: Every layer that has weights, under its name in the checkpoint.
    name_layers: Callable[[keras.Model], dict[str, keras.Layer]]
    #: The last frozen layer at `tail` depth. No connection may bypass it.
    tail_cut: str
    min_side: int = 32
    cost: Cost = Cost(network=1.0, tail=0.3)
    #: Roughly what it adds to a stack, from 0 to 1. A time limit keeps the best for their cost.
    worth: float = 0.15
    #: Rewrites the checkpoint in place for a (height, width), where the two networks differ.
    adapt: Callable[[Tensors, tuple[int, int]], None] = lambda tensors, size: None
