"""Steps that several converters take."""

import math
import re
from collections.abc import Mapping

import numpy as np

from ..families.transformer import FINAL_NORM, norm_copy_name, patch_grid
from ..spec import BackboneSpec, Size, Tensors


def renamed(tensors: Tensors, replacements: Mapping[str, str]) -> Tensors:
    """Apply regular expressions to every name, one after the other."""
    for pattern, replacement in replacements.items():
        tensors = {re.sub(pattern, replacement, name): value for name, value in tensors.items()}
    return tensors


def fold_scale(tensors: Tensors, scale: str, into: str) -> None:
    """Merge a scale for each channel into the linear layer before it, which saves a layer."""
    tensors[f"{into}.weight"] = (tensors[f"{into}.weight"].T * tensors[scale]).T
    tensors[f"{into}.bias"] = tensors[f"{into}.bias"] * tensors[scale]


def copy_final_norm(tensors: Tensors, spec: BackboneSpec) -> None:
    """Give each pooled entry that ends in ".norm" the weights of a transformer's final norm."""
    for depth, tokens, _ in (entry.split(".") for entry in spec.pooled if entry.endswith(".norm")):
        for part in ("weight", "bias"):
            tensors[f"{norm_copy_name(depth, tokens)}.{part}"] = tensors[f"{FINAL_NORM}.{part}"]


def embed_patches(
    tensors: Tensors, projection: str, positions: np.ndarray, spec: BackboneSpec, size: Size
) -> None:
    """Make the "tokens" layer of a patch convolution and a square of (side², width) positions."""
    side, width = math.isqrt(len(positions)), positions.shape[-1]
    down, across = (_bicubic(side, length) for length in patch_grid(spec, size))
    resampled = across @ np.tensordot(down, positions.reshape(side, side, width), 1)
    tensors["tokens.bias"] = resampled.reshape(-1, width) + tensors[f"{projection}.bias"]
    channels_last = tensors[f"{projection}.weight"].transpose(0, 2, 3, 1)
    tensors["tokens.weight"] = channels_last.reshape(width, -1)


def _bicubic(old: int, new: int) -> np.ndarray:
    """PyTorch's bicubic resize as a matrix. Pillow's and Keras's use another kernel."""
    centres = (np.arange(new) + 0.5) * old / new - 0.5
    taps = np.floor(centres).astype(int)[:, None] + np.arange(-1, 3)
    d = np.abs(taps - centres[:, None])
    weights = np.where(d <= 1, 1.25 * d**3 - 2.25 * d**2 + 1, -0.75 * (d - 1) * (d - 2) ** 2)
    return np.einsum("nt,nto->no", weights, np.eye(old)[taps.clip(0, old - 1)])
