"""Fills a Keras network's variables from a checkpoint in PyTorch's layout, or from a seed."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from safetensors import SafetensorError, safe_open

from .spec import BackboneError, BackboneSpec, Size, Tensors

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


def converted(spec: BackboneSpec, size: Size, path: Path) -> Tensors:
    """A safetensors file's tensors, by the names of the network's layers. It needs no Keras."""
    return spec.family.convert(_read(path, spec.family.unused), spec, size)


def load_checkpoint(spec: BackboneSpec, network: keras.Model, size: Size, path: Path) -> None:
    """Convert a safetensors file, and assign it to a network that `spec.build(size)` made."""
    try:
        tensors = converted(spec, size, path)
        for prefix, layer in spec.name_layers(network).items():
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
        reason = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise BackboneError(
            f"{path} is damaged, or holds the weights of another network ({reason}). "
            f"Replace it with the weights of {spec.name}."
        ) from error


def randomise(spec: BackboneSpec, network: keras.Model, seed: int) -> None:
    """He-initialise the kernels. Keras's own start makes frozen activations vanish in float16."""
    rng = np.random.default_rng(seed)
    for layer in spec.name_layers(network).values():
        for variable in layer.weights:
            if variable.name == "kernel":
                fan_in = np.prod(variable.shape[: 2 if _is_depthwise(layer) else -1])
                noise = rng.standard_normal(tuple(variable.shape), dtype=np.float32)
                variable.assign(noise * np.float32(np.sqrt(2 / fan_in)))


def _read(path: Path, unused: tuple[str, ...]) -> Tensors:
    import ml_dtypes  # noqa: F401 (importing it adds bfloat16 to NumPy)

    def read(name: str) -> np.ndarray:
        # While the file stays open, all that was read from it stays in memory a second time.
        with safe_open(path, "numpy") as file:
            return file.get_tensor(name).astype(np.float32, copy=False)

    with safe_open(path, "numpy") as file:
        return {name: read(name) for name in list(file.keys()) if not name.startswith(unused)}


def _is_depthwise(layer: keras.Layer) -> bool:
    return hasattr(layer, "depth_multiplier")


def _to_keras_layout(value: np.ndarray, layer: keras.Layer) -> np.ndarray:
    if value.ndim == 4:
        return value.transpose((2, 3, 0, 1) if _is_depthwise(layer) else (2, 3, 1, 0))
    return value.T
