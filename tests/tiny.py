"""A small real Keras backbone, so that most tests train in a second.

Run as a script, this is the command line with that backbone registered.
"""

import sys
from dataclasses import replace

from stackfold import backbones
from stackfold.backbones import BackboneSpec, Checkpoint, Family
from stackfold.backbones.families.parts import FINAL, assemble, conv, dense


def depths(spec, x):
    from keras import layers

    for index, filters in enumerate(spec.architecture["widths"]):
        x = conv(filters, 3, f"conv{index}", strides=2)(x)
        x = layers.BatchNormalization(name=f"bn{index}")(x)
        x = layers.ReLU(name=f"relu{index}")(x)
        yield f"block{index + 1}", x
        for number, units in enumerate(spec.architecture.get("units", []) if index == 0 else []):
            x = dense(units, f"dense{number}", activation="gelu")(x)
    yield FINAL, layers.GlobalAveragePooling2D()(x)


def build(spec, size):
    return assemble(spec, size, depths)


FAMILY = Family("tiny", build)
SPEC = BackboneSpec(
    name="tiny",
    family=FAMILY,
    architecture={"widths": [8, 16]},
    checkpoint=Checkpoint("nobody/tiny", "0" * 40),
    pooled=("final", "block1.mean"),
    tail_cut="relu0",
    min_side=8,
    stride=4,
)

# Only networks of a million weights are quantised. These have them in products and in convolutions.
INT8_PRODUCTS = replace(
    SPEC,
    name="tiny_products",
    architecture={"widths": [8, 16], "units": [1024, 1024, 16]},
    tail_cut="dense2",
)
INT8_CONVOLUTIONS = replace(
    SPEC, name="tiny_convolutions", architecture={"widths": [16, 128, 1024]}
)


def register():
    backbones.families()[FAMILY.name] = FAMILY
    backbones.registry()[SPEC.name] = SPEC


if __name__ == "__main__":
    from stackfold import cli

    register()
    sys.exit(cli.main())
