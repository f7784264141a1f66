"""Regenerate tests/fixtures/parity.npz: what timm and transformers make of one synthetic picture.

It holds `NAME/ENTRY`, a sample of the features at every entry that a backbone could pool, and the
files of some tiny random checkpoints. It needs torch, timm and transformers, and the tests do not.
"""

import math
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import timm
import torch
import transformers

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT))  # The declarations need neither Keras nor the rest of stackfold.
import backbones  # noqa: E402

FIXTURE = ROOT / "tests" / "fixtures" / "parity.npz"
# Not square, and odd after a few strides, so that a mistake in padding shows.
HEIGHT, WIDTH = 98, 126
Features = dict[str, torch.Tensor]

#: The names that timm gives to the modules that stackfold counts as blocks.
TIMM_BLOCKS = {
    *("DepthwiseSeparableConv", "InvertedResidual", "DenseLayer", "ConvNeXtBlock"),
    *("Mixed_5b", "Block35", "Mixed_6a", "Block17", "Mixed_7a", "Block8"),
}


def picture() -> np.ndarray:
    y, x = np.mgrid[:HEIGHT, :WIDTH]
    waves = [np.sin(x / 5) * np.cos(y / 9), np.sin((x + 2 * y) / 11), np.cos(np.hypot(x, y) / 3)]
    return (127.5 + 127 * np.stack(waves, axis=-1)).astype(np.uint8)


def as_batch(mean: Sequence[float], std: Sequence[float]) -> torch.Tensor:
    return torch.tensor((picture() / 255 - mean) / std, dtype=torch.float32).permute(2, 0, 1)[None]


def record_means(blocks: Sequence[torch.nn.Module]) -> Features:
    """A dictionary that the next forward pass fills with each block's mean over positions."""
    features = {}

    def record(block: torch.nn.Module, inputs: tuple, output: torch.Tensor) -> None:
        if type(block).__name__ == "DenseLayer":  # It returns only the channels that it adds.
            output = torch.cat([*inputs[0], output], dim=1)
        features[f"block{len(features) + 1}.mean"] = output.mean((2, 3))

    for block in blocks:
        block.register_forward_hook(record)
    return features


def from_timm(model: torch.nn.Module) -> Features:
    features = record_means([m for m in model.modules() if type(m).__name__ in TIMM_BLOCKS])
    batch = as_batch(model.pretrained_cfg["mean"], model.pretrained_cfg["std"])
    final = model.forward_head(model.forward_features(batch), pre_logits=True)
    return features | {"final": final}


def from_transformers(model: torch.nn.Module, processor: object) -> Features:
    batch = as_batch(processor.image_mean, processor.image_std)
    model = getattr(model, "vision_model", model.base_model)
    kind = model.config.model_type
    if kind == "convnext":
        features = record_means([block for stage in model.encoder.stages for block in stage.layers])
        final = model(batch).pooler_output
        return features | {"final": final}

    # stackfold pads to whole patches, where transformers would drop the remainder.
    patch = model.config.patch_size
    batch = torch.nn.functional.pad(batch, (0, -WIDTH % patch, 0, -HEIGHT % patch))
    outputs = []
    for block in model.modules():
        if type(block).__name__.endswith("Layer"):
            block.register_forward_hook(lambda block, inputs, output: outputs.append(output))
    result = model(batch, **({} if kind == "dinov2" else {"interpolate_pos_encoding": True}))
    has_class_token = not kind.startswith("siglip")
    features = {}
    for number, tokens in enumerate(outputs, start=1):
        features[f"block{number}.mean"] = tokens[:, int(has_class_token) :].mean(1)
        if has_class_token:
            features[f"block{number}.class"] = tokens[:, 0]
    norm = model.layernorm if has_class_token else model.post_layernorm
    features |= {f"{entry}.norm": norm(vector) for entry, vector in features.items()}
    final = result.last_hidden_state[:, 0] if has_class_token else result.pooler_output
    return features | {"final": final}


def from_hub(repository: str, revision: str) -> Features:
    """With the checkpoint's own mean and std, so that the declared ones are checked too."""
    if repository.startswith("timm/"):
        return from_timm(timm.create_model(f"hf-hub:{repository}@{revision}", True).eval())
    model = transformers.AutoModel.from_pretrained(repository, revision=revision).eval()
    processor = transformers.AutoImageProcessor.from_pretrained(repository, revision=revision)
    return from_transformers(model, processor)


def scrambled(model: torch.nn.Module, dtype: torch.dtype) -> torch.nn.Module:
    """Random biases, norms and scales too, which would otherwise start at 0 or 1."""
    for parameter in model.parameters():
        parameter.normal_(std=0.4)
    return model.to(dtype).eval()


def tiny_checkpoints(folder: Path) -> Iterator[tuple[str, Features]]:
    """Save a checkpoint of each kind in a subfolder, and give its name and features."""
    t = transformers
    sizes = {"hidden_size": 8, "num_hidden_layers": 3, "num_attention_heads": 2}
    vision = {**sizes, "image_size": 20, "patch_size": 5}
    mlp = {"intermediate_size": 12}
    towers = t.SiglipConfig(
        vision_config=vision | mlp, text_config={**sizes, **mlp, "vocab_size": 8}
    )
    stages = {"depths": [1, 2, 3, 2], "hidden_sizes": [3, 4, 5, 6]}
    models = {
        "vit": t.ViTForImageClassification(t.ViTConfig(**vision, **mlp)),
        "vit_unbiased": t.ViTModel(t.ViTConfig(**vision, **mlp, qkv_bias=False)),
        "dinov2": t.Dinov2ForImageClassification(t.Dinov2Config(**vision, mlp_ratio=2)),
        "dinov2_swiglu": t.Dinov2Model(t.Dinov2Config(**vision, use_swiglu_ffn=True)),
        "siglip": t.SiglipModel(towers),
        "siglip_tower": t.SiglipVisionModel(t.SiglipVisionConfig(**vision, **mlp)),
        "convnext": t.ConvNextForImageClassification(t.ConvNextConfig(**stages)),
    }
    halved = {"vit_unbiased": torch.float16, "siglip_tower": torch.bfloat16}
    processor = t.ViTImageProcessor(image_mean=[0.3, 0.4, 0.5], image_std=[0.2, 0.3, 0.4])
    for name, model in models.items():
        scrambled(model, halved.get(name, torch.float32)).save_pretrained(folder / name)
        processor.save_pretrained(folder / name)
        yield name, from_transformers(model.float(), processor)

    changes = {"depths": stages["depths"], "dims": stages["hidden_sizes"]}
    model = scrambled(timm.create_model("convnext_atto", num_classes=2, **changes), torch.float32)
    timm.models.save_for_hf(
        model, folder / "convnext_timm", model_args=changes, safe_serialization=True
    )
    yield "convnext_timm", from_timm(model)


def sample(vector: torch.Tensor) -> np.ndarray:
    """At most 64 evenly spaced features, which keeps the fixture small."""
    return vector[0, :: math.ceil(vector.shape[1] / 64)].numpy()


def main() -> None:
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    arrays = {"pixels": picture()}
    for name, spec in backbones.registry().items():
        if name == "patches":  # Its layers are among those of convnext_tiny.
            continue
        features = from_hub(spec.checkpoint.repository, spec.checkpoint.revision)
        arrays |= {f"{name}/{entry}": sample(vector) for entry, vector in features.items()}
    with tempfile.TemporaryDirectory() as folder:
        for name, features in tiny_checkpoints(Path(folder)):
            arrays |= {f"{name}/{entry}": sample(vector) for entry, vector in features.items()}
            for file in Path(folder, name).iterdir():
                arrays[f"files/{name}/{file.name}"] = np.fromfile(file, np.uint8)
    np.savez_compressed(FIXTURE, **arrays)


if __name__ == "__main__":
    main()
