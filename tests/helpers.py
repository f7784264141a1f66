"""Small synthetic image sets, and readers for what a run writes."""

import csv
import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from PIL import Image

REPOSITORY = Path(__file__).parents[1]
SHARED = REPOSITORY.parent / "shared"
needs_shared = pytest.mark.skipif(
    not SHARED.is_dir(), reason="needs the real sample files in a folder 'shared' beside this one"
)

TINY_CLI = [sys.executable, str(Path(__file__).with_name("tiny.py"))]
TINY = ["--backbone", "tiny", "--weights", "none", "--image-size", "16", "--device", "cpu"]
HEAD = [*TINY, "--depth", "head"]
CLASSES = ("red", "green", "blue")


def as_typed(arguments):
    """The words of a command, in which a later option replaces one of `TINY`'s or `HEAD`'s."""
    words = [str(argument) for argument in arguments]
    for option in (
        "--weights",
        "--image-size",
        "--device",
        "--depth",
        "--epochs",
        "--folds",
        "--seed",
    ):
        while words.count(option) > 1:
            del words[words.index(option) : words.index(option) + 2]
    return words


def picture(seed, channel=None, size=(32, 32), tint=70):
    """Smooth random colours. The class shows as a tint in one channel."""
    coarse = np.random.default_rng(seed).integers(0, 180, (5, 5, 3), dtype=np.uint8)
    if channel is not None:
        coarse[..., channel] += tint
    return Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC)


def save(image, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)
    return path


def make_folders(root, per_class=10, classes=CLASSES, seed=0):
    for channel, name in enumerate(classes):
        for index in range(per_class):
            save(picture([seed, channel, index], channel % 3), root / name / f"{index:02}.png")
    return root


def make_rows(folder, n_images=60, n_classes=3, tint=70):
    """Images in `folder`, and their rows: three folds, with the last fifth as the test set."""
    rows = []
    for index in range(n_images):
        channel, in_test = index % n_classes, index >= 0.8 * n_images
        save(picture(index, channel, tint=tint), folder / f"{index:03}.png")
        rows.append(
            {
                "image": f"{index:03}.png",
                "label": CLASSES[channel],
                "split": "test" if in_test else "train",
                "fold": "" if in_test else index // n_classes % 3,
            }
        )
    return rows


def make_tagged(folder, n_images=90):
    """As `make_rows`, but each channel is tinted or not, on its own, and has a 0/1 column."""
    rows, rng = [], np.random.default_rng(0)
    for index in range(n_images):
        has = rng.random(3) < [0.5, 0.4, 0.3]
        save(picture(index, np.flatnonzero(has)), folder / f"{index:03}.png")
        split = "test" if index >= 0.8 * n_images else "train"
        marks = dict(zip(CLASSES, has.astype(int).tolist(), strict=True))
        rows.append({"image": f"{index:03}.png", **marks, "split": split})
    return rows


def write_table(path, rows, columns=None):
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, columns or list(rows[0]), extrasaction="ignore")
        writer.writeheader()
        writer.writerows(rows)
    return path


def read_table(path):
    with Path(path).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def probabilities(path):
    rows = read_table(path)
    return np.array([[float(row[key]) for key in row if key.startswith("p_")] for row in rows])


def features(run, member="tiny", part="oof"):
    return np.load(Path(run) / "features" / member / f"{part}.npy")


def metrics(run):
    return json.loads((Path(run) / "metrics.json").read_text(encoding="utf-8"))


def in_new_process(*arguments, command=TINY_CLI, **environment):
    return subprocess.run(
        [*command, *as_typed(arguments)],
        capture_output=True,
        text=True,
        env={**os.environ, **environment},
        check=False,
    )


def files_of(folder):
    """Every file's content, but for a run's locks and drafts."""
    found = (path for path in Path(folder).rglob("*") if ".stackfold" not in path.parts)
    return {path.relative_to(folder): path.read_bytes() for path in found if path.is_file()}


@contextmanager
def interrupted_at(nth):
    """Presses Ctrl-C as the nth file is about to take its place. Yields the files so far."""
    files, replace = [], Path.replace

    def counted(source, target):
        files.append(target)
        if len(files) == nth:
            raise KeyboardInterrupt
        return replace(source, target)

    with mock.patch.object(Path, "replace", counted):
        yield files
