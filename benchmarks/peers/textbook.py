"""The textbook recipe as a plain Keras loop: `textbook.py SPLIT ANSWER`.

It takes hours, so some steps are timed and the rest is extrapolated: five folds of ten epochs for
each network, built and traced anew for each fold, with the held-out fold scored after each epoch.
Early stopping could shorten that. Reading the images, which would lengthen it, is not counted.
"""

import csv
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path

import keras
import numpy as np

FOLDS, EPOCHS, TIMED_SECONDS = 5, 10, 12
BATCH_SIZES = {"MobileNetV2": 10, "DenseNet121": 16, "InceptionResNetV2": 16}


def first_and_later(step: Callable[[], object], seconds: float) -> tuple[float, float]:
    """The time of the first step, which traces, and the median of those that follow."""
    times: list[float] = []
    while len(times) < 4 or sum(times[1:]) < seconds:
        started = time.perf_counter()
        step()
        times.append(time.perf_counter() - started)
    return times[0], float(np.median(times[1:]))


def seconds_for(name: str, n_train: int, n_test: int, n_classes: int) -> float:
    started, size = time.perf_counter(), BATCH_SIZES[name]
    model = getattr(keras.applications, name)(
        weights=None, input_shape=(224, 224, 3), classes=n_classes
    )
    model.compile(keras.optimizers.Adam(1e-4), "categorical_crossentropy")
    building = time.perf_counter() - started
    images = np.random.default_rng(0).random((size, 224, 224, 3), dtype=np.float32)
    labels = np.eye(n_classes)[np.arange(size) % n_classes]
    tracing, training = first_and_later(lambda: model.train_on_batch(images, labels), TIMED_SECONDS)
    _, predicting = first_and_later(lambda: model.predict_on_batch(images), TIMED_SECONDS / 4)
    print(f"{name}: trains {size / training:.1f} and predicts {size / predicting:.1f} images/s")

    held_out = n_train / FOLDS
    epoch = ((n_train - held_out) * training + held_out * predicting) / size
    return FOLDS * (building + tracing + EPOCHS * epoch + (held_out + n_test) * predicting / size)


def main(split: str, answer: str) -> None:
    rows = list(csv.DictReader(Path(split).read_text(encoding="utf-8").splitlines()))
    n_train = sum(row["split"] == "train" for row in rows)
    sizes = n_train, len(rows) - n_train, len({row["label"] for row in rows})
    seconds = sum(seconds_for(name, *sizes) for name in BATCH_SIZES)
    Path(answer).write_text(json.dumps({"seconds": seconds, "extrapolated": True}))


if __name__ == "__main__":
    main(*sys.argv[1:])
