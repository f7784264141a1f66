"""The stack as one LiteRT file for phones: the Keras export, converted with float16 weights."""

from collections.abc import Mapping
from pathlib import Path

import keras
import numpy as np
from ai_edge_litert.interpreter import Interpreter

from ...backbones import BackboneSpec
from ...errors import StackfoldError, first_line
from ...members.device import CPU
from ...utils.threads import n_cores
from ..predictor import Predictor
from . import formulas, keras_file


def write(predictor: Predictor, path: Path, own: Mapping[str, BackboneSpec]) -> formulas.Runner:
    if keras.backend.backend() != "tensorflow":
        raise StackfoldError("LiteRT is converted from TensorFlow. Set KERAS_BACKEND=tensorflow.")
    import tensorflow as tf

    with CPU.scope():
        model = keras_file.build(predictor, own)
    inputs = formulas.inputs_of(predictor)

    def classify(*pixels: tf.Tensor) -> dict[str, tf.Tensor]:
        floats = {
            name: tf.cast(values, tf.float32) for name, values in zip(inputs, pixels, strict=True)
        }
        return {"probabilities": model(keras_file.one_or_all(floats), training=False)}

    # One image at a time, since a phone's accelerators need fixed shapes.
    shapes = [tf.TensorSpec((1, *size, 3), tf.uint8, name) for name, (size, _) in inputs.items()]
    archive, saved = keras.export.ExportArchive(), path.with_name("saved_model")
    archive.track(model)
    archive.add_endpoint("serving_default", classify, shapes)
    archive.write_out(saved, verbose=False)
    converter = tf.lite.TFLiteConverter.from_saved_model(str(saved))
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.target_spec.supported_types = [tf.float16]
    try:
        path.write_bytes(converter.convert())
    except Exception as error:  # The converter's own class of error is private.
        raise StackfoldError(
            f"LiteRT has no form for this stack. Use --format onnx.\n({first_line(error)})"
        ) from error
    interpreter = Interpreter(model_content=path.read_bytes(), num_threads=n_cores())
    signature = interpreter.get_signature_runner()

    def run(pixels: Mapping[str, np.ndarray]) -> np.ndarray:
        images = zip(*pixels.values(), strict=True)
        feeds = (dict(zip(pixels, (x[None] for x in image), strict=True)) for image in images)
        return np.concatenate([signature(**feed)["probabilities"] for feed in feeds])

    return run
