"""Coverage over random splits, and how many planted wrong labels are found.

    python benchmarks/honesty.py results/clothing -- --preset fast

It reads the `split.csv` that `compare.py` wrote there. Options after `--` go to stackfold.
"""

import argparse
import csv
import sys
import tempfile
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np

from stackfold import cli
from stackfold.store.meta import MetaFiles
from stackfold.store.run import Run

COVERAGE, FLIPPED_SHARE = 0.9, 0.05


def read(path: Path) -> list[dict[str, str]]:
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def train(rows: list[dict[str, str]], columns: list[str], folder: Path, options: list[str]) -> Run:
    folder.mkdir()
    with (folder / "data.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([columns, *([row[c] for c in columns] for row in rows)])
    with redirect_stdout(sys.stderr):
        if cli.main(
            ["run", "--data", str(folder / "data.csv"), "--run", str(folder / "run"), *options]
        ):
            raise SystemExit(2)
    return Run(folder / "run")


def coverage(run: Run) -> float:
    files, stack = MetaFiles(run, run.data.read()), run.model.stack()
    sets, truth = (
        stack.prediction_sets(files.test_features(stack), COVERAGE),
        files.dataset.test.labels,
    )
    return sets[np.arange(len(truth)), truth].mean()


def share_found(rows: list[dict[str, str]], folder: Path, options: list[str]) -> float:
    rng, classes = np.random.default_rng(0), sorted({row["label"] for row in rows})
    training = [row for row in rows if row["split"] == "train"]
    flipped = rng.choice(training, round(FLIPPED_SHARE * len(training)), replace=False)
    for row in flipped:
        row["label"] = rng.choice([name for name in classes if name != row["label"]])
    ranking = read(
        train(rows, ["image", "label", "split"], folder, options).path / "label_issues.csv"
    )
    top = {row["id"] for row in ranking[: len(ranking) // 10]}
    return np.mean([row["image"] in top for row in flipped])


def main() -> None:
    divider = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--splits", type=int, default=3)
    arguments, options = parser.parse_args(sys.argv[1:divider]), sys.argv[divider + 1 :]
    rows = read(arguments.results / "split.csv")
    with tempfile.TemporaryDirectory() as scratch:
        for seed in map(str, range(arguments.splits)):
            at_random = [*options, "--split-from", "none", "--seed", seed]
            run = train(rows, ["image", "label"], Path(scratch, seed), at_random)
            print(f"coverage, seed {seed}: {coverage(run):.1%}", flush=True)
        found = share_found(rows, Path(scratch, "flipped"), options)
        print(f"flipped labels in the top tenth: {found:.1%}")


if __name__ == "__main__":
    main()
