"""Turns a PyTorch-layout checkpoint, or a seed, into values for a Keras network's variables."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from ..errors import StackfoldError
from .spec import Tensors

if TYPE_CHECKING:
    import keras

_TORCH_NAMES = {
    "kernel": "weight",
    "bias": "bias",
    "gamma": "weight",
    "beta": "bias",
    "moving_mean": "running_mean",
    "moving_variance": "running_var",
}


def layers_by_name(network: keras.Model) -> dict[str, keras.Layer]:
    """For layers named as in the checkpoint, with hyphens for the dots that PyTorch refuses."""
    return {layer.name.replace("-", "."): layer for layer in network.layers if layer.weights}


def fold_scale(tensors: Tensors, scale: str, into: str) -> None:
    """Merge a scale for each channel into the linear layer before it, which saves a layer."""
    tensors[f"{into}.weight"] = tensors[f"{into}.weight"] * tensors[scale][:, None]
    tensors[f"{into}.bias"] = tensors[f"{into}.bias"] * tensors[scale]


def load_checkpoint(
    layers: dict[str, keras.Layer], path: Path, adapt: Callable[[Tensors], None]
) -> None:
    try:
        tensors = load_file(path)
        adapt(tensors)
        for prefix, layer in layers.items():
            for variable in layer.weights:
                value = tensors[f"{prefix}.{_TORCH_NAMES[variable.name]}"]
                if variable.name == "kernel":
                    value = _to_keras_layout(value, layer)
                # Attention keeps an axis for its heads.
                variable.assign(value.reshape(variable.shape))
            unscaled = getattr(layer, "scale", True) is False
            if unscaled and not np.allclose(tensors[f"{prefix}.weight"], 1):
                raise ValueError(f"{prefix} has a scale, which the Keras network lacks")
    except (SafetensorError, KeyError, ValueError, TypeError) as error:
        raise StackfoldError(
            f"{path} is damaged, or holds the weights of another network ({error}). "
            "Delete it and download it again."
        ) from error


def randomise(layers: dict[str, keras.Layer], seed: int) -> None:
    """He-initialise the kernels. Keras's own start makes frozen activations vanish in float16."""
    rng = np.random.default_rng(seed)
    for layer in layers.values():
        for variable in layer.weights:
            if variable.name == "kernel":
                fan_in = np.prod(variable.shape[: 2 if _is_depthwise(layer) else -1])
                noise = rng.standard_normal(tuple(variable.shape), dtype=np.float32)
                variable.assign(noise * np.float32(np.sqrt(2 / fan_in)))


def _is_depthwise(layer: keras.Layer) -> bool:
    return hasattr(layer, "depth_multiplier")


def _to_keras_layout(value: np.ndarray, layer: keras.Layer) -> np.ndarray:
    if value.ndim == 4:
        return value.transpose((2, 3, 0, 1) if _is_depthwise(layer) else (2, 3, 1, 0))
    return value.T
