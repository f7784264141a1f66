"""Checks the GPU path in under ten minutes: training, agreement with the CPU, and speed.

    python benchmarks/gpu.py
    python benchmarks/gpu.py --on-cpu --image-size 64    # the same code path, without a GPU

It makes its own images, and needs only MobileNetV2's weights. It exits with 1 if a check fails.
"""

import argparse
import logging
import os
import tempfile
import time

import numpy as np
from PIL import Image, ImageDraw

from stackfold import StackClassifier
from stackfold.members import device

LEAST_ACCURACY = 0.9
LEAST_AGREEMENT = 0.97


def shapes(n_images: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Discs and squares on mottled grounds."""
    rng, images = np.random.default_rng(seed), []
    for index in range(n_images):
        ground = Image.fromarray(rng.integers(0, 120, (6, 6, 3), np.uint8)).resize((128, 128))
        left, top = rng.integers(4, 60, 2).tolist()
        draw = ImageDraw.Draw(ground)
        colour = tuple(rng.integers(170, 256, 3).tolist())
        (draw.ellipse, draw.rectangle)[index % 2]((left, top, left + 60, top + 60), colour)
        images.append(np.asarray(ground))
    return np.stack(images), np.arange(n_images) % 2


def timed_probabilities(model: StackClassifier, images: np.ndarray) -> tuple[np.ndarray, float]:
    model.predict_proba(images[:64])  # Loading and tracing are not counted.
    started = time.perf_counter()
    return model.predict_proba(images), len(images) / (time.perf_counter() - started)


def check(depth: str, arguments: argparse.Namespace) -> bool:
    (images, labels), (new, truth) = shapes(arguments.images, 0), shapes(arguments.images, 1)
    model = StackClassifier(
        backbones=["mobilenetv2"],
        depth=depth,
        image_size=arguments.image_size,
        folds=2,
        epochs=None if depth == "head" else 2,
        weights=arguments.weights,
        learner="mean",
        device="gpu",
    )
    started = time.perf_counter()
    model.fit(images, labels)
    seconds = time.perf_counter() - started
    on_gpu, gpu_rate = timed_probabilities(model, new)
    on_cpu, cpu_rate = timed_probabilities(model.set_params(device="cpu"), new)
    accuracy = np.mean(on_gpu.argmax(axis=1) == truth)
    agreement = np.mean(on_gpu.argmax(axis=1) == on_cpu.argmax(axis=1))
    print(
        f"| {depth} | {seconds:.0f} | {accuracy:.1%} | {agreement:.1%} | "
        f"{np.abs(on_gpu - on_cpu).max():.3f} | {gpu_rate:.0f} | {cpu_rate:.0f} |",
        flush=True,
    )
    return bool(accuracy >= LEAST_ACCURACY and agreement >= LEAST_AGREEMENT)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--on-cpu", action="store_true", help="treat the CPU as if it were a GPU")
    parser.add_argument("--weights", default="pretrained", help="or a folder, to work offline")
    parser.add_argument("--image-size", type=int, default=224)
    parser.add_argument("--images", type=int, default=256)
    arguments = parser.parse_args()
    logging.getLogger("stackfold").setLevel(logging.WARNING)
    if arguments.on_cpu:
        device.has_gpu = lambda: True

    print(
        "| depth | seconds to train | accuracy | same label as the CPU | largest difference "
        "| images a second | on the CPU |\n|---|---|---|---|---|---|---|"
    )
    with tempfile.TemporaryDirectory() as cache:
        os.environ["STACKFOLD_CACHE"] = cache
        passed = [check(depth, arguments) for depth in ("head", "tail", "full")]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    raise SystemExit(main())
