"""How time grows with the number of classes, at a few images a class.

    python benchmarks/classes.py --out results 100 400 2000 -- --backbone mobilenetv2 --depth head

Each class is a random pattern, and each of its images another crop of it, with noise. Options
after `--` go to stackfold. Each run starts from a cold trunk cache, and its three commands are
timed apart. CPU time, unlike wall time, hardly depends on what else the machine is doing.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from PIL import Image

SIDE = 224


def make_images(folder: Path, n_classes: int, per_class: int) -> Path:
    for label in range(n_classes):
        rng = np.random.default_rng(label)
        pattern = Image.fromarray(rng.integers(0, 256, (6, 6, 3), np.uint8))
        (folder / f"class{label}").mkdir(parents=True)
        for index in range(per_class):
            left, top = rng.uniform(0, 2, 2)
            box = left, top, left + 4, top + 4
            crop = pattern.resize((SIDE, SIDE), Image.Resampling.BICUBIC, box)
            noisy = np.asarray(crop) + rng.integers(-20, 21, (SIDE, SIDE, 1))
            image = Image.fromarray(noisy.clip(0, 255).astype(np.uint8))
            image.save(folder / f"class{label}" / f"{label * per_class + index}.jpg")
    return folder


def measure(folder: Path, arguments: list[str]) -> np.ndarray:
    """One command's wall and CPU seconds. Windows reports no CPU time for a child process."""
    command = [sys.executable, "-m", "stackfold", *arguments, "--run", str(folder / "run")]
    environment = {**os.environ, "STACKFOLD_CACHE": str(folder / "cache")}
    log_file = folder / f"{arguments[0]}.txt"

    def now() -> np.ndarray:
        times = os.times()
        return np.array([time.monotonic(), times.children_user + times.children_system])

    started = now()
    with log_file.open("w") as log:
        if subprocess.call(command, env=environment, stdout=log, stderr=subprocess.STDOUT):
            raise SystemExit(f"That failed. See {log_file}.")
    return now() - started


def main() -> None:
    divider = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="+", type=int, help="numbers of classes")
    parser.add_argument("--per-class", type=int, default=5)
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_args(sys.argv[1:divider])

    print("classes | train-oof | train-meta | evaluate | in all | growth from the size before")
    before = None
    for size in arguments.sizes:
        folder = arguments.out / str(size)
        images = make_images(folder / "images", size, arguments.per_class)
        train = ["train-oof", "--data", str(images), *sys.argv[divider + 1 :]]
        costs = [measure(folder, command) for command in (train, ["train-meta"], ["evaluate"])]
        total = np.sum(costs, axis=0)
        cells = [f"{wall:.0f} s ({cpu:.0f} s CPU)" for wall, cpu in (*costs, total)]
        growth = f"{total[0] / before:.1f} times" if before else ""
        print(size, *cells, growth, sep=" | ", flush=True)
        before = total[0]


if __name__ == "__main__":
    main()
