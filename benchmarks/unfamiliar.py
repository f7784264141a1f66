"""The share of each run's test images that each run's model flags as unfamiliar.

    python benchmarks/unfamiliar.py runs/elpv runs/clothing runs/coffee

A model's own test set shows its false alarms, and is taken whole. Of the others, it sees a sample.
"""

import argparse
from pathlib import Path

from stackfold.inference.loading import SavedModel
from stackfold.inference.predictor import Predictor
from stackfold.report.layout import percent, table
from stackfold.store.run import Run


def sample_of(run: Run, n_images: int) -> list[Path]:
    inventory = run.data.read()
    files, digests = inventory.image_files(), inventory.dataset().test.digests
    return [files[digest] for digest in sorted(digests)[:n_images]]  # Hashes sort at random.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path)
    parser.add_argument("--images", type=int, default=50, help="from each other set")
    arguments = parser.parse_args()
    samples = {path: sample_of(Run(path), arguments.images) for path in arguments.runs}
    rows = [["model", *(path.name for path in samples)]]
    for path in samples:
        predictor, own = Predictor(SavedModel.from_run(path).files), Run(path).results.metrics()
        shares = (
            own["unfamiliar"] if other == path else predictor.predict(images).unfamiliar.mean()
            for other, images in samples.items()
        )
        rows.append([path.name, *map(percent, shares)])
    print(table(rows))


if __name__ == "__main__":
    main()
