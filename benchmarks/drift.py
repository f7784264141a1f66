"""How often `predict` reports drift: for images like the training ones, and for darker ones.

    python benchmarks/drift.py runs/elpv runs/clothing runs/grocery runs/coffee runs/screws

Each trial draws a batch of whole groups from the training images, and tests it against the rest.
Darkening changes what is measured in the pixels. The networks' saved answers are kept.
"""

import argparse
from pathlib import Path

import numpy as np

from stackfold.data.images.decode import load_pixels
from stackfold.migrations import readable_run
from stackfold.report.layout import percent, table
from stackfold.stacking.drift import appearance, find_shifts, fit_baselines, measures_of
from stackfold.store.meta import APPEARANCE_SAMPLE, MetaFiles
from stackfold.store.run import Run

SIZES = (24, 200)
TRIALS = 500


def alarms(path: Path) -> list[float]:
    """The share of the batches with an alarm, as they are and then darker, for each size."""
    run = readable_run(Run(path))
    files = MetaFiles(run, run.data.read())
    oof, held_out, paths = files.out_of_fold(False), files.held_out(), files.inventory.image_files()
    stack = run.model.stack()
    first = run.model.member(stack.stages[0][0]).record
    plain = measures_of(oof.features, first.name, stack.record.familiarity)
    darker, rng = plain.copy(), np.random.default_rng(0)
    for row, digest in enumerate(files.dataset.train.digests):
        pixels = load_pixels(paths[digest], first.image_size, files.inventory.decoding)
        plain[row, :-1] = appearance(pixels)
        darker[row, :-1] = appearance((0.9 * pixels).round().astype(np.uint8))

    def trial(measures: np.ndarray, size: int) -> bool:
        order = np.argsort(rng.permutation(oof.units.max() + 1)[oof.units], kind="stable")
        batch = order[:size]
        rest = rng.permutation(np.flatnonzero(~np.isin(oof.units, oof.units[batch])))
        known = plain[rest]
        known[APPEARANCE_SAMPLE:, :-1] = np.nan
        baselines = fit_baselines(known, held_out[rest], oof.units[rest])
        counts = np.bincount(held_out[batch].argmax(axis=1), minlength=len(oof.classes))
        return bool(find_shifts(baselines, measures[batch].mean(axis=0), counts))

    return [np.mean([trial(m, n) for _ in range(TRIALS)]) for m in (plain, darker) for n in SIZES]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path)
    header = ["", *(f"{n} {kind}" for kind in ("usual", "10% darker") for n in SIZES)]
    rows = [[path.name, *map(percent, alarms(path))] for path in parser.parse_args().runs]
    print(table([header, *rows]))


if __name__ == "__main__":
    main()
