"""Declares a backbone from the config.json that transformers or timm saved beside its weights."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from itertools import accumulate
from typing import Any

import numpy as np

from .families import CONVNEXT, DINOV2, SIGLIP, VIT
from .spec import HALF, IMAGENET_MEAN, IMAGENET_STD, BackboneError, BackboneSpec, Checkpoint

Config = Mapping[str, Any]

#: Somebody who names a checkpoint wants it in the stack.
_PRIORITY = 1.0
_ACTIVATIONS = {"gelu": "gelu", "gelu_pytorch_tanh": "gelu_tanh", "gelu_new": "gelu_tanh"}
#: timm's config.json only names a size. These are its blocks and its first width, which doubles.
_TIMM_CONVNEXTS = {
    "convnext_atto": ([2, 2, 6, 2], 40),
    "convnext_femto": ([2, 2, 6, 2], 48),
    "convnext_pico": ([2, 2, 6, 2], 64),
    "convnext_nano": ([2, 2, 8, 2], 80),
    "convnext_tiny": ([3, 3, 9, 3], 96),
    "convnext_small": ([3, 3, 27, 3], 96),
    "convnext_base": ([3, 3, 27, 3], 128),
    "convnext_large": ([3, 3, 27, 3], 192),
    "convnext_xlarge": ([3, 3, 27, 3], 256),
    "convnext_xxlarge": ([3, 4, 30, 3], 384),
}
#: The arguments to timm's ConvNeXt that are either read or have no effect on the features.
_TIMM_FREE_OPTIONS = {"depths", "dims", "num_classes", "drop_rate", "drop_path_rate"}
_TIMM_FIXED_OPTIONS = {"in_chans": 3, "global_pool": "avg"}


def from_config(name: str, config: Config, checkpoint: Checkpoint) -> BackboneSpec:
    """The spec that a config.json describes, pooled at depths in proportion to its own."""
    kind = _kind(config)
    if kind not in _READERS:
        raise BackboneError(
            f"Its architecture is '{kind}'. Those that can be built are ViT, DINOv2, SigLIP and "
            "ConvNeXt as transformers saves them, and timm's plain ConvNeXts. Export any other "
            "to ONNX, and pass that file as the backbone."
        )
    try:
        _option(config, "quantization_config", None)
        return BackboneSpec(
            name=name, checkpoint=checkpoint, priority=_PRIORITY, **_READERS[kind](config)
        )
    except (TypeError, AttributeError) as error:
        raise BackboneError(f"Its config.json has a value of the wrong type ({error}).") from error


def read_normalisation(
    config: Config, preprocessor: Config
) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """The mean and std for 0..1 pixels. What the files leave out is as usual for the family."""
    symmetric = _kind(config).startswith(("vit", "siglip"))
    mean, std = (HALF, HALF) if symmetric else (IMAGENET_MEAN, IMAGENET_STD)
    try:
        from_timm = config.get("pretrained_cfg", config)
        mean = preprocessor.get("image_mean", from_timm.get("mean", mean))
        std = preprocessor.get("image_std", from_timm.get("std", std))
        values = np.array([np.broadcast_to(mean, 3), np.broadcast_to(std, 3)], dtype=float)
        if preprocessor.get("do_normalize") is False:
            values[0], values[1] = 0, 1
        unscaled = preprocessor.get("do_rescale") is False
        white = 255 * (1.0 if unscaled else float(preprocessor.get("rescale_factor", 1 / 255)))
        if not (np.isfinite(values).all() and values[1].min() > 0 and white > 0):
            raise ValueError("each must be finite, and the std and scale above zero")
    except (TypeError, ValueError, AttributeError) as error:
        raise BackboneError(f"Its mean and std for pixels cannot be used ({error}).") from error
    mean, std = (values / white).round(12).tolist()
    return tuple(mean), tuple(std)


def _kind(config: Config) -> str:
    return str(config.get("architecture") or config.get("model_type") or "not stated")


def _vit(config: Config) -> dict[str, Any]:
    return {"family": VIT, **_with_class_token(_transformer(config, 16, "gelu", 1e-12))}


def _dinov2(config: Config) -> dict[str, Any]:
    sizes = _transformer(config, 14, "gelu", 1e-6)
    sizes["mlp_width"] = int(sizes["width"] * _positive(config, "mlp_ratio", 4.0))
    if config.get("use_swiglu_ffn"):
        # Two thirds as wide, rounded up to a multiple of 8.
        sizes |= {"activation": "swiglu", "mlp_width": -(-(2 * sizes["mlp_width"] // 3) // 8) * 8}
    return {"family": DINOV2, **_with_class_token(sizes)}


def _siglip(config: Config) -> dict[str, Any]:
    config = config.get("vision_config") or config
    _option(config, "vision_use_head", True)
    sizes = _transformer(config, 16, "gelu_pytorch_tanh", 1e-6)
    pooled = ("final", *_means_at(sizes["blocks"], 1 / 2, 2 / 3, 5 / 6, 1))
    return {"family": SIGLIP, "pooled": pooled, "tail_cut": "layernorm", **_on_patches(sizes)}


def _transformer(config: Config, patch: int, activation: str, epsilon: float) -> dict[str, Any]:
    """The sizes. A config.json leaves out those that equal the defaults of transformers."""
    _option(config, "num_channels", 3)
    trained_size = config.get("image_size")
    if isinstance(trained_size, list) and len(set(trained_size)) > 1:
        raise BackboneError(f"Its image_size is {trained_size}, and only a square is supported.")
    others = [name for name in _ACTIVATIONS if name != activation]
    sizes = {
        "patch": _positive(config, "patch_size", patch),
        "blocks": _positive(config, "num_hidden_layers", 12),
        "heads": _positive(config, "num_attention_heads", 12),
        "width": _positive(config, "hidden_size", 768),
        "mlp_width": _positive(config, "intermediate_size", 3072),
        "activation": _ACTIVATIONS[_option(config, "hidden_act", activation, *others)],
        "epsilon": _positive(config, "layer_norm_eps", epsilon),
    }
    if sizes["width"] % sizes["heads"]:
        raise BackboneError("Its hidden_size is not a multiple of its num_attention_heads.")
    return sizes


def _with_class_token(sizes: dict[str, Any]) -> dict[str, Any]:
    blocks = sizes["blocks"]
    if blocks == 1:
        return {"pooled": ("final", "block1.mean"), "tail_cut": "tokens", **_on_patches(sizes)}
    # The last block's patches are left out, so that it stays cheap to train.
    cut = f"block{blocks - 1}"
    middle = [e for e in _means_at(blocks, 1 / 2, 2 / 3, 5 / 6) if e != f"block{blocks}.mean"]
    pooled = ("final", f"{cut}.class.norm", f"{cut}.mean.norm", *middle)
    return {"pooled": pooled, "tail_cut": cut, **_on_patches(sizes)}


def _on_patches(sizes: dict[str, Any]) -> dict[str, Any]:
    return {"architecture": sizes, "min_side": 2 * sizes["patch"], "stride": sizes["patch"]}


def _means_at(n_blocks: int, *fractions: float) -> list[str]:
    return _means(*(max(1, round(n_blocks * fraction)) for fraction in fractions))


def _means(*numbers: int) -> list[str]:
    return [f"block{number}.mean" for number in sorted(set(numbers))]


def _transformers_convnext(config: Config) -> dict[str, Any]:
    _option(config, "num_channels", 3)
    _option(config, "hidden_act", "gelu")
    return _convnext(
        blocks=config.get("depths") or [3, 3, 9, 3],
        widths=config.get("hidden_sizes") or [96, 192, 384, 768],
        patch=_positive(config, "patch_size", 4),
        epsilon=1e-6,
        final_epsilon=_positive(config, "layer_norm_eps", 1e-12),
    )


def _timm_convnext(config: Config) -> dict[str, Any]:
    blocks, width = _TIMM_CONVNEXTS[config["architecture"]]
    changes = config.get("model_args") or {}
    for option in sorted(changes.keys() - _TIMM_FREE_OPTIONS):
        _option(changes, option, _TIMM_FIXED_OPTIONS.get(option))
    epsilon = 1e-5 if config["architecture"] == "convnext_xxlarge" else 1e-6
    return _convnext(
        blocks=changes.get("depths", blocks),
        widths=changes.get("dims", [width << stage for stage in range(4)]),
        patch=4,
        epsilon=epsilon,
        final_epsilon=epsilon,
    )


def _convnext(**sizes: Any) -> dict[str, Any]:
    blocks, widths = sizes["blocks"], sizes["widths"]
    whole = all(type(number) is int and number > 0 for number in (*blocks, *widths))
    if not whole or not len(blocks) == len(widths) > 1:
        raise BackboneError(f"Its depths {blocks} and widths {widths} make no two or more stages.")
    # The stage before the last holds most of the blocks. Pool before, halfway through and after
    # it, and then the first block of the last stage.
    start, end = [0, *accumulate(blocks)][-3:-1]
    pooled = _means(max(start, 1), (start + end + 1) // 2, end, end + 1)
    stride = sizes["patch"] << (len(blocks) - 1)
    return {
        "family": CONVNEXT,
        "architecture": sizes,
        "pooled": ("final", *pooled),
        "tail_cut": f"block{min(end + 1, sum(blocks) - 1)}",
        "min_side": stride,
        "stride": stride,
    }


def _positive(config: Config, key: str, default: float) -> Any:
    """A number above zero, which must be whole if the default is."""
    value = config.get(key, default)
    if type(value) not in (int, type(default)) or not value > 0:
        raise BackboneError(f"Its {key} is {value!r}, where one number above zero is needed.")
    return value


def _option(config: Config, key: str, default: Any, *others: Any) -> Any:
    """A value that is one of those which the builder supports."""
    value = config.get(key, default)
    if value not in (default, *others):
        raise BackboneError(
            f"It has the option {key}={value!r}, which is not supported. Export it to ONNX, and "
            "pass that file as the backbone."
        )
    return value


_READERS: dict[str, Callable[[Config], dict[str, Any]]] = {
    "vit": _vit,
    "dinov2": _dinov2,
    "siglip": _siglip,
    "siglip_vision_model": _siglip,
    "convnext": _transformers_convnext,
    **dict.fromkeys(_TIMM_CONVNEXTS, _timm_convnext),
}
