"""How often an explanation's peak lies on a pit of the screws set, and what it costs.

    python benchmarks/explain.py RUN SCREWS_FOLDER [--split train]

The folder holds images/, images.csv and pits.csv. Only pitted images count. One that the model
calls clean is explained as clean, and so counts as a miss in the last column.
"""

import argparse
import csv
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from stackfold.inference.explain import BLEND, explain
from stackfold.inference.loading import SavedModel
from stackfold.inference.predictor import Predictor

N_TIMED = 16


def read_rows(path: Path) -> list[dict[str, str]]:
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def pit_mask(path: Path, pits: Sequence[dict[str, str]], shape: tuple[int, ...]) -> np.ndarray:
    """Whether the centre of each of a map's cells lies in a pit's box."""
    with Image.open(path) as image:
        sides = image.height, image.width
    y, x = ((np.arange(n) + 0.5) * side / n for n, side in zip(shape, sides, strict=True))
    mask = np.zeros(shape, bool)
    for pit in pits:
        left, top, right, bottom = (int(pit[key]) for key in ("left", "top", "right", "bottom"))
        mask |= np.outer((top <= y) & (y <= bottom), (left <= x) & (x <= right))
    return mask


def cpu_milliseconds(work: Callable[[Path], object], paths: Sequence[Path]) -> float:
    work(paths[0])
    started = time.process_time()
    for path in paths:
        work(path)
    return 1000 * (time.process_time() - started) / len(paths)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--split", default="test")
    arguments = parser.parse_args()
    pits = defaultdict(list)
    for row in read_rows(arguments.folder / "pits.csv"):
        pits[row["image"]].append(row)
    paths = [
        arguments.folder / "images" / row["image"]
        for row in read_rows(arguments.folder / "images.csv")
        if row["split"] == arguments.split and row["image"] in pits
    ]
    predictor = Predictor(SavedModel.open(arguments.run).files, device="cpu")

    hits, masks = defaultdict(list), []
    for path, found in zip(paths, explain(predictor, paths), strict=True):
        if found.label == "pitted":
            masks.append(mask := pit_mask(path, pits[path.name], found.heat[BLEND].shape))
            for name, heat in found.heat.items():
                hits[name].append(mask.flat[heat.argmax()])
    counts = {name: np.sum(found) for name, found in hits.items()}
    by_place = np.sum(masks, axis=0)
    counts |= {"the best fixed point": by_place.max(), "a random point": by_place.mean()}
    print(f"| peak on a pit | of {len(masks)} called pitted | of all {len(paths)} |\n|---|---|---|")
    for name, count in counts.items():
        print(f"| {name} | {count / len(masks):.0%} | {count / len(paths):.0%} |")

    jobs: dict[str, Callable[[Path], object]] = {
        "predict": lambda path: predictor.predict([path]),
        "explain": lambda path: next(explain(predictor, [path])),
        "explain, and draw the PNG": lambda path: next(explain(predictor, [path])).as_png(),
    }
    print("\n| one image, model loaded | CPU ms |\n|---|---|")
    for name, job in jobs.items():
        print(f"| {name} | {cpu_milliseconds(job, paths[:N_TIMED]):.0f} |")


if __name__ == "__main__":
    main()
