"""What a cascade saves and costs: whole `predict` commands on each run's test images.

    python benchmarks/cascade.py runs/elpv runs/clothing runs/grocery runs/coffee runs/screws

The runs are left as they are. The accuracies are always those of the whole test set, from the
saved predictions, so `--images 0` gives them without running a network.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from stackfold import stages
from stackfold.members.lifecycle import measure_latencies
from stackfold.migrations import current_run
from stackfold.report.layout import table
from stackfold.settings.meta import MetaSettings
from stackfold.store.files import write_csv
from stackfold.store.meta import MetaFiles
from stackfold.store.run import Run
from stackfold.utils.log import logger

COLUMNS = ("accuracy", "s", "CPU s", "s for one")


def timed(run: Run, images: list[Path]) -> tuple[float, float]:
    """The seconds on the clock, and on the CPU."""
    write_csv(listed := run.path.parent / "images.csv", [["image"], *([str(p)] for p in images)])
    command = [sys.executable, "-m", "stackfold", "predict", "--run", run.path, listed]
    started, before = time.perf_counter(), sum(os.times()[2:4])
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - started, sum(os.times()[2:4]) - before


def measure(run: Run, cascade: bool, n_images: int | None) -> list[float]:
    stack = stages.train_meta(run, MetaSettings(cascade=cascade))
    files = MetaFiles(run, run.data.read())
    test, paths = files.dataset.test, files.inventory.image_files()
    accuracy = 100 * (stack.predict(files.test_features(stack)).labels == test.labels).mean()
    print(run.path.name, stack.record.cascade or stack.record.inputs, flush=True)
    if not (images := [paths[digest] for digest in sorted(test.digests)[:n_images]]):
        return [accuracy, np.nan, np.nan, np.nan]
    one = np.median([timed(run, [image])[0] for image in images[:3]])
    return [accuracy, *timed(run, images), one]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path)
    parser.add_argument("--images", type=int, help="time a sample (default: each whole test set)")
    arguments, found = parser.parse_args(), {}
    logger.setLevel("WARNING")
    for path in arguments.runs:
        with tempfile.TemporaryDirectory() as scratch:
            Run(path).copy_to(copy := Path(scratch, path.name))
            run = current_run(Run(copy))
            measure_latencies(MetaFiles(run, run.data.read()))
            found[path.name] = [measure(run, on, arguments.images) for on in (False, True)]

    rows = [
        [name, *(f"{a:.1f} -> {b:.1f}" for a, b in zip(*pair, strict=True))]
        for name, pair in found.items()
    ]
    print(table([["whole stack -> cascade", *COLUMNS], *rows]))
    whole, cascade = np.array(list(found.values())).swapaxes(0, 1)
    _, on_clock, on_cpu, _ = np.exp(np.log(whole / cascade).mean(axis=0))
    print(
        f"{on_clock:.2f} times as fast in the geometric mean ({on_cpu:.2f} in CPU time), for "
        f"{(cascade - whole)[:, 0].mean():+.2f} points of mean accuracy."
    )


if __name__ == "__main__":
    main()
