"""What prediction costs: the whole `predict` command on one image, and a model that is loaded.

    python benchmarks/serving.py RUN FOLDER_OF_IMAGES

Reading the files is counted throughout.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from stackfold import StackClassifier
from stackfold.data.images.decode import Decoding, load_pixels
from stackfold.graphs.runtime import open_session

N_IMAGES = 32

Predict = Callable[[Sequence[Path]], object]


def seconds(predict: Predict, paths: Sequence[Path]) -> float:
    started = time.perf_counter()
    predict(paths)
    return time.perf_counter() - started


def report(name: str, predict: Predict, paths: Sequence[Path]) -> None:
    latency = np.median([seconds(predict, [path]) for path in paths[:4]][1:])
    seconds(predict, paths[:8])
    rate = len(paths) / seconds(predict, paths)
    print(f"| {name} | {1000 * latency:,.0f} | {rate:.1f} |", flush=True)


def from_command(run: Path) -> Predict:
    command = [sys.executable, "-m", "stackfold", "predict", "--run", run]
    return lambda paths: subprocess.run([*command, *paths], check=True, capture_output=True)


def from_onnx(path: Path) -> Predict:
    session = open_session(path.read_bytes())
    size = tuple(session.get_inputs()[0].shape[1:3])
    return lambda paths: session.run(
        None, {"pixels": np.stack([load_pixels(path, size, Decoding()) for path in paths])}
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    paths = sorted(arguments.folder.iterdir())[:N_IMAGES]
    print("| | ms for one image | images a second |\n|---|---|---|")
    report("the command, loading included", from_command(arguments.run), paths)
    model = StackClassifier.load(arguments.run)
    report("loaded in Python", model.predict_proba, paths)
    with tempfile.TemporaryDirectory() as scratch:
        model.export(exported := Path(scratch, "model.onnx"), "onnx")
        report("the ONNX export, loaded", from_onnx(exported), paths)


if __name__ == "__main__":
    main()
