"""Run stackfold's presets and their peers on one data set, each from cold caches.

    python benchmarks/compare.py results/mine fast balanced autogluon -- --data photos/

Options after `--` go to stackfold, which fixes one split for all. Each result is saved as it comes,
and one that exists is kept. `summary.py` makes the table and the plot. The peers need packages that
stackfold does not, so each can have a Python of its own.
"""

import argparse
import csv
import json
import os
import subprocess
import sys
import time
from pathlib import Path

from stackfold.settings.presets import preset_names
from stackfold.store.run import Run

PEERS = Path(__file__).with_name("peers")
# For each peer: the option that names its Python, its script, and the script's arguments.
_PEERS = {
    "textbook": ("python", "textbook.py"),
    "dinov2-probe": ("torch_python", "probe.py", "dinov2_small"),
    "convnext-probe": ("torch_python", "probe.py", "convnext_tiny"),
    "siglip2-probe": ("torch_python", "probe.py", "siglip2_base"),
    "autogluon": ("autogluon_python", "multimodal.py"),
}


def execute(command: list[object], folder: Path) -> float:
    folder.mkdir(parents=True, exist_ok=True)
    environment = {**os.environ, "STACKFOLD_CACHE": str(folder / "cache")}
    started = time.monotonic()
    with (folder / "log.txt").open("w") as log:
        status = subprocess.call(list(map(str, command)), env=environment, stdout=log, stderr=log)
    if status:
        raise SystemExit(f"That failed. See {folder / 'log.txt'}.")
    return time.monotonic() - started


def write_split(out: Path, options: list[str]) -> Path:
    """The images with their labels and sides, in the form that the peers read."""
    run = Run(out / "split" / "run")
    execute(
        [sys.executable, "-m", "stackfold", "prepare", "--run", run.path, *options], out / "split"
    )
    inventory = run.data.read()
    paths = inventory.image_files()
    with (out / "split.csv").open("w", newline="", encoding="utf-8") as file:
        rows = [(paths[s.digest], s.label, s.split) for s in inventory.samples]
        csv.writer(file).writerows([("image", "label", "split"), *rows])
    return out / "split.csv"


def run_preset(preset: str, folder: Path, options: list[str]) -> dict[str, object]:
    run = Run(folder / "run")
    command = [sys.executable, "-m", "stackfold", "run", "--preset", preset, "--run", run.path]
    seconds = execute([*command, *options], folder)
    return {
        "seconds": seconds,
        "accuracy": json.loads((run.path / "metrics.json").read_bytes())["stack"]["accuracy"],
    }


def run_peer(name: str, folder: Path, split: Path, pythons: dict[str, str]) -> dict[str, object]:
    """A peer writes its accuracy, or the time that it extrapolates to."""
    python, script, *arguments = _PEERS[name]
    answer = folder / "answer.json"
    seconds = execute([pythons[python], PEERS / script, split, answer, *arguments], folder)
    return {"seconds": seconds, **json.loads(answer.read_text())}


def main() -> None:
    divider = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="the folder for this data set's results")
    parser.add_argument("contenders", nargs="*", help="default: all but classic")
    parser.add_argument("--torch-python", default=sys.executable, help="has timm and transformers")
    parser.add_argument("--autogluon-python", default=sys.executable)
    arguments, options = parser.parse_args(sys.argv[1:divider]), sys.argv[divider + 1 :]
    names = arguments.contenders or ["fast", "balanced", "best", *_PEERS]
    if unknown := set(names) - {*preset_names(), *_PEERS}:
        parser.error(f"{', '.join(unknown)}: choose from {', '.join([*preset_names(), *_PEERS])}")

    out, pythons = arguments.out.absolute(), {"python": sys.executable, **vars(arguments)}
    split = write_split(out, options)
    for name in names:
        saved = out / f"{name}.json"
        if not saved.exists():
            if name in _PEERS:
                result = run_peer(name, out / name, split, pythons)
            else:
                result = run_preset(name, out / name, options)
            saved.write_text(json.dumps(result))
        print(name, saved.read_text(), flush=True)


if __name__ == "__main__":
    main()
