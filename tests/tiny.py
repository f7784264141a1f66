"""A small real Keras backbone, so that most tests train in a second.

Run as a script, this is the command line with that backbone registered.
"""

import sys

from stackfold import backbones
from stackfold.backbones.spec import BackboneSpec, Checkpoint
from stackfold.cli import main as cli


def build(size):
    import keras

    pixels = x = keras.Input((*size, 3))
    for block, filters in enumerate((8, 16)):
        x = keras.layers.Conv2D(filters, 3, strides=2, name=f"conv{block}")(x)
        x = keras.layers.BatchNormalization(name=f"bn{block}")(x)
        x = keras.layers.ReLU(name=f"relu{block}")(x)
    return keras.Model(pixels, keras.layers.GlobalAveragePooling2D()(x))


def name_layers(network):
    return {layer.name: layer for layer in network.layers if layer.weights}


SPEC = BackboneSpec("tiny", Checkpoint("nobody/tiny", "0" * 40), build, name_layers, "relu0", 8)

if __name__ == "__main__":
    backbones.registry()["tiny"] = SPEC
    sys.exit(cli.main())
