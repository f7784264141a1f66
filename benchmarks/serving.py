"""Images a second, and the time for one image: a run, its bundle, its ONNX file, and no sharing.

    python benchmarks/serving.py RUN FOLDER_OF_IMAGES

Loading is not counted, and reading the files is. The last row runs every fold's network whole, for
the same members and on the same runtime.
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from stackfold import StackClassifier, stages
from stackfold.data.images.decode import load_pixels
from stackfold.graphs.runtime import open_session
from stackfold.inference.predictor import FirstLevel
from stackfold.settings import presets
from stackfold.store.run import Run

N_IMAGES = 32

Predict = Callable[[Sequence[Path]], object]


def report(name: str, predict: Predict, paths: Sequence[Path]) -> None:
    def seconds(batch: Sequence[Path]) -> float:
        started = time.perf_counter()
        predict(batch)
        return time.perf_counter() - started

    latency = np.median([seconds([path]) for path in paths[:4]][1:])
    print(f"| {name} | {len(paths) / seconds(paths):.1f} | {1000 * latency:,.0f} |", flush=True)


def from_onnx(path: Path) -> Predict:
    session = open_session(str(path))
    size = tuple(session.get_inputs()[0].shape[1:3])
    return lambda paths: session.run(
        None, {"pixels": np.stack([load_pixels(p, size) for p in paths])}
    )


def every_fold_whole(run: Run) -> Predict:
    stack = stages.load_stack(run)
    members = FirstLevel(stack, stack.meta.choice.inputs, presets.resolve([])).members.values()
    folds = [(m, m.network.frozen_tail(), fold.head) for m in members for fold in m.each_fold()]

    def predict(paths: Sequence[Path]) -> None:
        decodings = {member.settings.decoding for member in members}
        pixels = {d: np.stack([load_pixels(path, *d) for path in paths]) for d in decodings}
        for member, tail, head in folds:
            head.predict_proba(tail(member.network.run_trunk(pixels[member.settings.decoding])))

    return predict


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    paths, model = (
        sorted(arguments.folder.iterdir())[:N_IMAGES],
        StackClassifier.load(arguments.run),
    )
    print("| | images a second | ms for one |\n|---|---|---|")
    report("run", model.predict_proba, paths)
    with tempfile.TemporaryDirectory() as scratch:
        bundle, onnx = Path(scratch, "bundle"), Path(scratch, "model.onnx")
        model.export(bundle, "bundle")
        report("bundle", StackClassifier.load(bundle).predict_proba, paths)
        model.export(onnx, "onnx")
        report("ONNX", from_onnx(onnx), paths)
    report("every fold's network whole", every_fold_whole(Run(arguments.run)), paths)


if __name__ == "__main__":
    main()
