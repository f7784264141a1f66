"""Regenerate tests/fixtures/parity.npz: the reference networks' features for one synthetic picture.

Needs stackfold, torch, timm and transformers. The tests that read the file need none of the three.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import timm
import torch
from safetensors.torch import load_file
from transformers import Dinov2Model

from stackfold import backbones
from stackfold.backbones.spec import BackboneSpec
from stackfold.members import weights
from stackfold.settings.schema import PRETRAINED

FIXTURE = Path(__file__).parents[1] / "tests" / "fixtures" / "parity.npz"
# Not square, and odd after a few strides, so that a mistake in padding shows.
HEIGHT, WIDTH = 98, 126


def picture() -> np.ndarray:
    y, x = np.mgrid[:HEIGHT, :WIDTH]
    waves = [np.sin(x / 5) * np.cos(y / 9), np.sin((x + 2 * y) / 11), np.cos(np.hypot(x, y) / 3)]
    return (127.5 + 127 * np.stack(waves, axis=-1)).astype(np.uint8)


def as_batch(pixels: np.ndarray, mean: Sequence[float], std: Sequence[float]) -> torch.Tensor:
    return torch.tensor((pixels / 255 - mean) / std, dtype=torch.float32).permute(2, 0, 1)[None]


def from_timm(spec: BackboneSpec, pixels: np.ndarray) -> torch.Tensor:
    model = timm.create_model(spec.checkpoint.repository.removeprefix("timm/")).eval()
    model.load_state_dict(load_file(weights.locate(spec, PRETRAINED)))
    parts = []
    if spec.name == "convnext_tiny":
        model.get_submodule(spec.tail_cut).register_forward_hook(
            lambda module, inputs, output: parts.append(output.mean((2, 3)))
        )
    # timm's own record of the normalisation, so that the declared one is checked too.
    batch = as_batch(pixels, model.pretrained_cfg["mean"], model.pretrained_cfg["std"])
    return torch.hstack(
        [model.forward_head(model.forward_features(batch), pre_logits=True), *parts]
    )


def from_dinov2(spec: BackboneSpec, pixels: np.ndarray) -> torch.Tensor:
    source = spec.checkpoint
    model = Dinov2Model.from_pretrained(source.repository, revision=source.revision).eval()
    batch = as_batch(pixels, timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD)
    earlier, last = model(batch, output_hidden_states=True).hidden_states[-2:]
    parts = (last[:, 0], earlier[:, 0], earlier[:, 1:].mean(1))
    return torch.hstack([model.layernorm(part) for part in parts])


def main() -> None:
    pixels = picture()
    features = {}
    for name, spec in backbones.registry().items():
        with torch.no_grad():
            reference = from_dinov2 if name.startswith("dinov2") else from_timm
            features[name] = reference(spec, pixels)[0].numpy()
    np.savez_compressed(FIXTURE, pixels=pixels, **features)


if __name__ == "__main__":
    main()
