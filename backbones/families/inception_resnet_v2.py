"""InceptionResNetV2: three stages, each a mixing block and then a run of residual blocks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from ..spec import BackboneSpec, Size
from .parts import FINAL, Depths, Tensor, assemble, conv

if TYPE_CHECKING:
    import keras


class _Unit(NamedTuple):
    """A convolution with its batch-norm and ReLU."""

    filters: int
    kernel: int | Size = 1
    stride: int = 1


_Branches = Sequence[Sequence[_Unit]]


class _Stage(NamedTuple):
    mixing_name: str
    mixing: _Branches
    residual_names: Sequence[str]
    residual: _Branches
    scale: float


_LAST_BLOCK = "block8"
_STAGES = (
    _Stage(
        "mixed_5b",
        [[_Unit(96)], [_Unit(48), _Unit(64, 5)], [_Unit(64), _Unit(96, 3), _Unit(96, 3)]],
        [f"repeat-{index}" for index in range(10)],
        [[_Unit(32)], [_Unit(32), _Unit(32, 3)], [_Unit(32), _Unit(48, 3), _Unit(64, 3)]],
        scale=0.17,
    ),
    _Stage(
        "mixed_6a",
        [[_Unit(384, 3, 2)], [_Unit(256), _Unit(256, 3), _Unit(384, 3, 2)]],
        [f"repeat_1-{index}" for index in range(20)],
        [[_Unit(192)], [_Unit(128), _Unit(160, (1, 7)), _Unit(192, (7, 1))]],
        scale=0.1,
    ),
    _Stage(
        "mixed_7a",
        [
            [_Unit(256), _Unit(384, 3, 2)],
            [_Unit(256), _Unit(288, 3, 2)],
            [_Unit(256), _Unit(288, 3), _Unit(320, 3, 2)],
        ],
        [*(f"repeat_2-{index}" for index in range(9)), _LAST_BLOCK],
        [[_Unit(192)], [_Unit(192), _Unit(224, (1, 3)), _Unit(256, (3, 1))]],
        scale=0.2,
    ),
)


def build(spec: BackboneSpec, size: Size) -> keras.Model:
    return assemble(spec, size, _depths)


def _depths(spec: BackboneSpec, pixels: Tensor) -> Depths:
    from keras import layers

    x = _apply(pixels, _Unit(32, 3, 2), "conv2d_1a")
    x = _apply(x, _Unit(32, 3), "conv2d_2a", padded=False)
    x = layers.MaxPooling2D(3, strides=2)(_apply(x, _Unit(64, 3), "conv2d_2b"))
    x = _apply(x, _Unit(80), "conv2d_3b")
    x = layers.MaxPooling2D(3, strides=2)(_apply(x, _Unit(192, 3), "conv2d_4a", padded=False))

    number = 0
    for stage in _STAGES:
        number += 1
        branches = _branches(x, stage.mixing, stage.mixing_name)
        if stage is _STAGES[0]:
            smoothed = layers.AveragePooling2D(3, strides=1, padding="same")(x)
            branches.append(_apply(smoothed, _Unit(64), f"{stage.mixing_name}-branch3-1"))
        else:
            branches.append(layers.MaxPooling2D(3, strides=2)(x))
        x = layers.Concatenate(name=f"block{number}")(branches)
        yield f"block{number}", x

        for name in stage.residual_names:
            number += 1
            y = layers.Concatenate()(_branches(x, stage.residual, name))
            y = conv(x.shape[-1], 1, f"{name}-conv2d")(y)
            if name == _LAST_BLOCK:
                x = layers.Add(name=f"block{number}")([x, y])
            else:
                x = layers.Add()([x, layers.Rescaling(stage.scale)(y)])
                x = layers.ReLU(name=f"block{number}")(x)
            yield f"block{number}", x
    yield FINAL, layers.GlobalAveragePooling2D()(_apply(x, _Unit(1536), "conv2d_7b"))


def _branches(x: Tensor, branches: _Branches, block: str) -> list[Tensor]:
    ends = []
    for branch, units in enumerate(branches):
        y = x
        for step, unit in enumerate(units):
            y = _apply(y, unit, f"{block}-branch{branch}" + (f"-{step}" if len(units) > 1 else ""))
        ends.append(y)
    return ends


def _apply(x: Tensor, unit: _Unit, name: str, padded: bool = True) -> Tensor:
    from keras import layers

    padding = "same" if padded and unit.stride == 1 else "valid"
    options = {"strides": unit.stride, "padding": padding, "use_bias": False}
    x = conv(unit.filters, unit.kernel, f"{name}-conv", **options)(x)
    return layers.ReLU()(layers.BatchNormalization(scale=False, name=f"{name}-bn")(x))
