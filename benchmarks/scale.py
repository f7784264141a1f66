"""How time and memory grow with the number of images, and from fold to fold.

    python benchmarks/scale.py --out results 1000 10000 -- --backbone mobilenetv2 --image-size 96

The images are distinct crops of the ELPV cells. Options after `--` go to stackfold. A size of 0
stands for the demo. Each run starts from a cold trunk cache.
"""

import argparse
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

from stackfold.data.sources.demo import read_demo


def make_images(folder: Path, n_images: int) -> Path:
    cells, rng = read_demo(), np.random.default_rng(0)
    for index in range(n_images):
        cell = cells[index % len(cells)]
        left, top, right, bottom = rng.integers(0, 40, 4)
        (folder / cell.label).mkdir(parents=True, exist_ok=True)
        with Image.open(cell.path) as image:
            crop = image.crop((left, top, image.width - right, image.height - bottom))
        crop.save(folder / cell.label / f"{index}.jpg")
    return folder


def measure(folder: Path, arguments: list[str]) -> str:
    """The wall time, and the peak resident memory overall and during each fold."""
    run, log_file = folder / "run", folder / f"{arguments[0]}.txt"
    command = [sys.executable, "-m", "stackfold", *arguments, "--run", str(run)]
    environment = {**os.environ, "STACKFOLD_CACHE": str(folder / "cache")}
    peaks: dict[int, int] = {}
    started = time.monotonic()
    with log_file.open("w") as log:
        process = psutil.Popen(command, env=environment, stdout=log, stderr=subprocess.STDOUT)
        while process.poll() is None:
            done = len(list(run.glob("features/*/folds/*.json")))
            with suppress(psutil.NoSuchProcess):
                peaks[done] = max(peaks.get(done, 0), process.memory_info().rss)
            time.sleep(0.1)
    if process.returncode:
        raise SystemExit(f"That failed. See {log_file}.")
    by_fold = " ".join(f"{peak / 1e9:.2f}" for peak in peaks.values())
    return f"{time.monotonic() - started:.0f} s | {max(peaks.values()) / 1e9:.2f} GB | {by_fold}"


def main() -> None:
    divider = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="+", type=int)
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_args(sys.argv[1:divider])
    print("images | time | peak memory | peak by fold")
    for size in arguments.sizes:
        folder = arguments.out / str(size)
        folder.mkdir(parents=True)
        data = ["--data", str(make_images(folder / "images", size))] if size else []
        options = ["run", *data, *sys.argv[divider + 1 :]]
        print(f"run on {size or 'the demo'} | {measure(folder, options)}", flush=True)
        if size:
            print(f"predict {size} | {measure(folder, ['predict', data[1]])}", flush=True)


if __name__ == "__main__":
    main()
