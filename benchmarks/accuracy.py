"""Time `stackfold run` on the benchmark sets, and print a table row as each one finishes.

    python benchmarks/accuracy.py --root DATA --out results elpv clothing -- --depth head

Options after `--` go to stackfold. docs/benchmarks.md describes the sets under DATA.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from importlib.resources import files
from pathlib import Path


def data_options(root: Path) -> dict[str, list[str]]:
    cells = files("elpv_dataset") / "data" / "images"
    return {
        "demo": [],
        "elpv": ["--data", str(root / "elpv.csv"), "--images", str(cells)],
        "clothing": ["--data", str(root / "clothing" / "images.csv")],
        "grocery": ["--data", str(root / "grocery")],
    }


def measure(folder: Path, options: list[str]) -> str:
    """One run from a cold trunk cache. Its log and its run folder stay in `folder`."""
    folder.mkdir(parents=True)
    command = [sys.executable, "-m", "stackfold", "run", "--run", str(folder / "run"), *options]
    environment = {**os.environ, "STACKFOLD_CACHE": str(folder / "cache")}
    started = time.monotonic()
    with (folder / "log.txt").open("w") as log:
        subprocess.run(command, env=environment, stdout=log, stderr=log, check=True)
    seconds = time.monotonic() - started

    metrics = json.loads((folder / "run" / "metrics.json").read_text(encoding="utf-8"))
    scores = {"largest class": metrics["largest_class"], **metrics["members"]}
    scores |= {"mean": metrics["mean"], "stack": metrics["stack"]}
    cells = [f"{name} {s['accuracy']:.1%} / {s['log_loss']:.3f}" for name, s in scores.items()]
    return " | ".join([folder.name, *cells, f"{seconds:.0f} s"])


def main() -> None:
    divider = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="+", choices=data_options(Path()))
    parser.add_argument("--root", type=Path, default=Path())
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_args(sys.argv[1:divider])
    for name in arguments.sets:
        options = data_options(arguments.root)[name] + sys.argv[divider + 1 :]
        print(measure(arguments.out / name, options), flush=True)


if __name__ == "__main__":
    main()
