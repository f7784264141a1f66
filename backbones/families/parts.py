"""What the builders share: pooling at the declared depths, and layers that start at zero.

Kernels start at zero because drawing random ones takes time, and loading replaces them all.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, TypeAlias

from ..spec import BackboneError, BackboneSpec, Size

if TYPE_CHECKING:
    import keras

Tensor: TypeAlias = "keras.KerasTensor"
#: A network's activations from first to last, each under the name by which it is pooled.
Depths: TypeAlias = Iterator[tuple[str, Tensor]]
#: The name of a network's usual feature vector.
FINAL = "final"


def pool_map(x: Tensor, depth: str, method: str) -> Tensor | None:
    """A feature map's mean, or the map as it is, or `None` if there is no such method."""
    from keras import layers

    if method == "map":
        return x
    return layers.GlobalAveragePooling2D()(x) if method == "mean" else None


def assemble(
    spec: BackboneSpec,
    size: Size,
    depths: Callable[[BackboneSpec, Tensor], Depths],
    pool: Callable[[Tensor, str, str], Tensor | None] = pool_map,
) -> keras.Model:
    """Build as far as the deepest entry of `spec.pooled`, and give each entry an output."""
    import keras

    if not spec.pooled or len(set(spec.pooled)) < len(spec.pooled):
        raise BackboneError(f"{spec.name} must pool at least one depth, and none twice.")
    wanted = {entry.partition(".")[0] for entry in spec.pooled}
    pixels = keras.Input((*size, 3))
    reached: dict[str, Tensor] = {}
    for depth, x in depths(spec, pixels):
        reached[depth] = x
        if wanted <= reached.keys():
            break

    outputs = []
    for entry in spec.pooled:
        depth, _, method = entry.partition(".")
        vector = reached.get(FINAL) if entry == FINAL else None
        if depth != FINAL and depth in reached:
            vector = pool(reached[depth], depth, method)
        if vector is None:
            last = [name for name in reached if name != FINAL][-1]
            raise BackboneError(
                f"{spec.name} cannot pool '{entry}'. Name '{FINAL}', or one of its blocks and a "
                f"method, as in '{last}.mean'."
            )
        outputs.append(vector)
    return keras.Model(pixels, outputs)


def dense(units: int, name: str, **options: Any) -> keras.Layer:
    from keras import layers

    return layers.Dense(units, kernel_initializer="zeros", name=name, **options)


def conv(filters: int, kernel: int | Size, name: str, **options: Any) -> keras.Layer:
    from keras import layers

    return layers.Conv2D(filters, kernel, kernel_initializer="zeros", name=name, **options)


def depthwise(kernel: int, name: str, **options: Any) -> keras.Layer:
    from keras import layers

    return layers.DepthwiseConv2D(kernel, depthwise_initializer="zeros", name=name, **options)
