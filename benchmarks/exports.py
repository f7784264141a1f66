"""The size of each export of a run, its score, and its time for one image in each runtime.

    python benchmarks/exports.py runs/clothing --out exports

It times the runtimes that are installed, of ONNX Runtime, OpenCV, OpenVINO and LiteRT.
"""

import argparse
import json
import os
import time
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from stackfold import cli
from stackfold.graphs.quantise import photographs
from stackfold.graphs.runtime import open_session

FILES = {
    "plain.onnx": ["--format", "onnx"],
    "portable.onnx": ["--format", "onnx", "--portable"],
    "model.tflite": ["--format", "litert"],
}


def onnxruntime(path):
    session = open_session(path.read_bytes())
    return lambda pixels: session.run(["probabilities"], {"pixels": pixels})[0]


def cv2(path):
    from cv2 import dnn

    network = dnn.readNetFromONNX(str(path))
    return lambda pixels: network.setInput(pixels, "pixels") or network.forward("probabilities")


def openvino(path):
    from openvino import Core

    model = Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return lambda pixels: model({"pixels": pixels})[0]


def ai_edge_litert(path):
    from ai_edge_litert.interpreter import Interpreter

    classify = Interpreter(str(path), num_threads=os.cpu_count()).get_signature_runner()
    return lambda pixels: classify(pixels=pixels)["probabilities"]


RUNTIMES = {
    "plain.onnx": [onnxruntime],
    "portable.onnx": [onnxruntime, cv2, openvino],
    "model.tflite": [ai_edge_litert],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_args()
    for name, options in FILES.items():
        if not (path := arguments.out / name).exists():
            cli.main(["export", "--run", arguments.run, "--out", str(path), *options])
    size = json.loads((arguments.out / "portable.onnx.json").read_bytes())["inputs"]["pixels"]
    images = photographs((size["height"], size["width"]))[:, None]
    for name, runtimes in RUNTIMES.items():
        path, first = arguments.out / name, None
        for runtime in (runtime for runtime in runtimes if find_spec(runtime.__name__)):
            classify = runtime(path)
            found = np.concatenate([classify(image).copy() for image in images])
            first, started = found if first is None else first, time.perf_counter()
            for image in images:
                classify(image)
            print(
                f"{name}, {path.stat().st_size / 1e6:.0f} MB, in {runtime.__name__}: "
                f"{1000 * (time.perf_counter() - started) / len(images):.0f} ms, "
                f"{np.abs(found - first).max():.1g} from the first runtime"
            )


if __name__ == "__main__":
    main()
