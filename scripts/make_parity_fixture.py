"""Regenerate tests/fixtures/parity.npz: timm's pooled features for one synthetic picture.

Needs stackfold, torch and timm. The tests that read the file need neither torch nor timm.
"""

from pathlib import Path

import numpy as np
import timm
import torch
from safetensors.torch import load_file

from stackfold import backbones
from stackfold.backbones import weights
from stackfold.backbones.spec import BackboneSpec
from stackfold.config import PRETRAINED

FIXTURE = Path(__file__).parents[1] / "tests" / "fixtures" / "parity.npz"
# Not square, and odd after a few strides, so that a mistake in padding shows.
HEIGHT, WIDTH = 98, 126


def picture() -> np.ndarray:
    y, x = np.mgrid[:HEIGHT, :WIDTH]
    waves = [np.sin(x / 5) * np.cos(y / 9), np.sin((x + 2 * y) / 11), np.cos(np.hypot(x, y) / 3)]
    return (127.5 + 127 * np.stack(waves, axis=-1)).astype(np.uint8)


def reference_features(spec: BackboneSpec, pixels: np.ndarray) -> np.ndarray:
    model = timm.create_model(spec.checkpoint.repository.removeprefix("timm/")).eval()
    model.load_state_dict(load_file(weights.locate(spec, PRETRAINED)))
    # timm's own record of the normalisation, so that the declared one is checked too.
    scaled = (pixels / 255 - model.pretrained_cfg["mean"]) / model.pretrained_cfg["std"]
    batch = torch.tensor(scaled, dtype=torch.float32).permute(2, 0, 1)[None]
    with torch.no_grad():
        return model.forward_head(model.forward_features(batch), pre_logits=True)[0].numpy()


def main() -> None:
    pixels = picture()
    features = {
        name: reference_features(spec, pixels) for name, spec in backbones.registry().items()
    }
    np.savez_compressed(FIXTURE, pixels=pixels, **features)


if __name__ == "__main__":
    main()
