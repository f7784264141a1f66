"""Each frozen network in int8 and in float32: does the quicker one cost accuracy?

    python benchmarks/precision.py --out results --data photos/ --test-size 0

Other options go to `stackfold train-oof`. The scores are out of fold, on the same folds.
"""

import argparse
import sys
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np

from stackfold import cli
from stackfold.store.run import Run

# MobileNetV2 is never quantised.
BACKBONES = ("densenet121", "inceptionresnetv2", "convnext_tiny", "dinov2_small", "siglip2_base")
PRECISIONS = ("int8", "float32")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--networks", nargs="+", default=BACKBONES)
    arguments, options = parser.parse_known_args()

    print("| | int8 | float32 | difference | log-loss, int8 | float32 |\n" + "|---" * 6 + "|")
    for name in arguments.networks:
        is_right, losses = [], []
        for precision in PRECISIONS:
            run = Run(arguments.out / precision)
            command = ["train-oof", "--run", str(run.path), "--backbone", name, "--depth", "head"]
            with redirect_stdout(sys.stderr):
                status = cli.main([*command, "--precision", precision, *options])
            if status:
                raise SystemExit(status)
            dataset = run.data.read().dataset()
            oof = run.features(name).read(run.saved_record(name), dataset).oof
            is_right.append(100.0 * (oof.argmax(axis=1) == dataset.train.labels))
            losses.append(dataset.task.log_loss(dataset.train.labels, oof))
        gaps = is_right[0] - is_right[1]
        print(
            f"| `{name}` | {is_right[0].mean():.1f} | {is_right[1].mean():.1f} "
            f"| {gaps.mean():+.1f} ± {gaps.std() / np.sqrt(len(gaps)):.1f} "
            f"| {losses[0]:.3f} | {losses[1]:.3f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
