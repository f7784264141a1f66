"""What an answer costs: from `predict`, from a loaded model, from `serve` and from `review`.

    python benchmarks/serving.py RUN FOLDER_OF_IMAGES [--only predict|serve|review]

Reading the files is counted throughout.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from unittest import mock

import httpx
import numpy as np
import psutil
from fastapi.testclient import TestClient

from stackfold import StackClassifier
from stackfold.app import review
from stackfold.app.session import Session
from stackfold.data.images.decode import Decoding, load_pixels
from stackfold.data.placements import Placements
from stackfold.graphs.runtime import open_session
from stackfold.inference.loading import SavedModel
from stackfold.inference.predictor import Predictor
from stackfold.settings.splits import SplitSettings
from stackfold.store.meta import MetaFiles
from stackfold.store.model import MemberFiles
from stackfold.store.run import Run

N_IMAGES = 32
N_REVIEWED, N_CORRECTED = 50_000, 2_000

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


def measure_predict(run: Path, paths: Sequence[Path]) -> None:
    print("| | ms for one image | images a second |\n|---|---|---|")
    report("the command, loading included", from_command(run), paths)
    model = StackClassifier.load(run)
    report("loaded in Python", model.predict_proba, paths)
    with tempfile.TemporaryDirectory() as scratch:
        model.export(exported := Path(scratch, "model.onnx"), "onnx")
        report("the ONNX export, loaded", from_onnx(exported), paths)


def measure_serve(run: Path, paths: Sequence[Path]) -> None:
    """The server and the bare model take turns, so that other load falls on both alike."""
    command = [sys.executable, "-m", "stackfold", "serve", "--run", run, "--port", "0"]
    predictor = Predictor(SavedModel.open(run).files, device="cpu")
    server = psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
    try:
        client = httpx.Client(base_url=server.stdout.readline().split()[-1], timeout=60)

        def ask(images: Sequence[Path]) -> list[float]:
            answer = client.post("/predict", content=images[0].read_bytes()).json()
            return list(answer["probabilities"].values())

        expected = np.vstack([predictor.predict([path]).probabilities for path in paths])
        pairs = [(seconds(predictor.predict, [p]), seconds(ask, [p])) for p in [*paths] * 4]
        bare, served = 1000 * np.array(pairs).T
        print(
            f"Medians of {len(pairs)}: {np.median(bare):.1f} ms in Python, {np.median(served):.1f} "
            f"ms over HTTP, and {np.median(served - bare):.1f} ms between the two of a pair.\n"
        )
        print("| requests from 8 clients | images a second | largest difference | memory, MB |")
        print("|---|---|---|---|")
        with ThreadPoolExecutor(8) as clients:
            for turn in range(1, 5):
                started = time.perf_counter()
                found = np.array(list(clients.map(ask, [[path] for path in paths] * 3)))
                rate = len(found) / (time.perf_counter() - started)
                error = np.abs(found - np.tile(expected, (3, 1))).max()
                memory = server.memory_info().rss / 1e6
                print(f"| {turn * len(found)} | {rate:.1f} | {error:.0e} | {memory:.0f} |")
    finally:
        server.terminate()
        server.wait()


@contextmanager
def enlarged(path: Path) -> Iterator[Run]:
    """A copy of the run in which its training images, under new ids, repeat to `N_REVIEWED`."""
    with tempfile.TemporaryDirectory() as scratch:
        Run(path).copy_to(Path(scratch))
        run = Run(Path(scratch))
        inventory = run.data.read()
        train = [sample for sample in inventory.samples if sample.split == "train"]
        rows = np.arange(N_REVIEWED) % len(train)
        held_out, neighbours = MetaFiles(run, inventory).held_out()[rows], MemberFiles.neighbours
        samples = tuple(replace(train[row], id=f"{n}.jpg") for n, row in enumerate(rows))
        placements = Placements.of(samples, SplitSettings())
        run.data.write(inventory.model_copy(update={"samples": samples, "placements": placements}))
        run.corrections.write({sample.id: sample.label for sample in samples[:N_CORRECTED]})

        def repeated(member: MemberFiles) -> object:
            return replace(found := neighbours(member), points=found.points[rows])

        with (
            mock.patch.object(MetaFiles, "held_out", lambda files: held_out),
            mock.patch.object(MemberFiles, "neighbours", repeated),
        ):
            yield run


def measure_review(path: Path, paths: Sequence[Path]) -> None:
    with enlarged(path) as run:
        started = time.perf_counter()
        app = review.create_app(Session(run), max_bytes=1)
        print(f"{N_REVIEWED:,} images open in {time.perf_counter() - started:.1f} s.\n")
        print("| request | median ms |\n|---|---|")
        with TestClient(app, base_url="http://127.0.0.1") as client:
            keys = client.get("/api/keys").json()[-20:]
            for method, route in [
                ("GET", "/api/keys?among=suspects"),
                ("GET", "/api/keys"),
                ("GET", "/api/facets"),
                ("GET", "/api/images/KEY"),
                ("GET", "/pictures/full/KEY"),
                ("POST", "/api/choices"),
            ]:
                replies = (
                    client.request(
                        method,
                        route.replace("KEY", card["key"]),
                        json={"seen": {card["key"]: [card["label"], None]}, "label": ""},
                    )
                    for card in client.get("/api/images", params={"key": keys}).json()
                )
                times = [reply.raise_for_status().elapsed.total_seconds() for reply in replies]
                print(f"| {method} {route} | {1000 * np.median(times):.0f} |")


def main() -> None:
    parts = {"predict": measure_predict, "serve": measure_serve, "review": measure_review}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", choices=parts)
    arguments = parser.parse_args()
    paths = sorted(arguments.folder.iterdir())[:N_IMAGES]
    for name in [arguments.only] if arguments.only else parts:
        parts[name](arguments.run, paths)
        print()


if __name__ == "__main__":
    main()
