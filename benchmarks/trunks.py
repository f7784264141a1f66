"""Each frozen network in float32 and in int8: its speed, and how closely their features agree.

python benchmarks/trunks.py FOLDER_OF_CLASS_FOLDERS [BACKBONE...]
"""

import argparse
import logging
import tempfile
import time
from pathlib import Path

import numpy as np

from stackfold import StackClassifier, backbones
from stackfold.data.images.decode import load_pixels
from stackfold.members.trunks import POOLED, Trunk
from stackfold.store.run import Run

N_IMAGES = 32


def measure(backbone: str, precision: str, paths: list[Path]) -> tuple[float, np.ndarray]:
    """Images a second, and the centred features."""
    model = StackClassifier(
        "fast",
        backbones=[{"backbone": backbone, "name": "member", "precision": precision}],
        image_size=224,
        folds=2,
        learner="mean",
        settings={"group": "none"},
    )
    with tempfile.TemporaryDirectory() as folder:
        model.fit(paths[:4], [0, 1, 0, 1]).save(folder)
        files = Run(Path(folder)).model.member("member")
        trunk = Trunk.compiled(files, (POOLED,))
    pixels = np.stack([load_pixels(path, (224, 224), files.record.decoding) for path in paths])
    trunk(pixels[:8])
    started = time.perf_counter()
    features = trunk(pixels)[POOLED][:, 0].astype(float)
    return len(paths) / (time.perf_counter() - started), features


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("backbones", nargs="*", default=list(backbones.registry()))
    arguments = parser.parse_args()
    logging.getLogger("stackfold").setLevel(logging.ERROR)
    files = sorted(path for path in arguments.folder.rglob("*") if path.is_file())
    paths = files[:: max(1, len(files) // N_IMAGES)][:N_IMAGES]

    print("| | float32 | int8 | cosine |\n|---|---|---|---|")
    for name in arguments.backbones:
        (slow, exact), (fast, rounded) = (measure(name, p, paths) for p in ("float32", "int8"))
        # Standardised, as a head sees them.
        a, b = ((x - exact.mean(0)) / (exact.std(0) + 1e-6) for x in (exact, rounded))
        cosine = np.mean((a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1))
        print(f"| `{name}` | {slow:.1f} | {fast:.1f} | {cosine:.3f} |", flush=True)


if __name__ == "__main__":
    main()
