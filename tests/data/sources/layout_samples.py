"""Lays out folders and tables. Listing decodes nothing, so the files hold only their numbers."""

import re
import shlex
from pathlib import Path

import pytest

from stackfold.data.sources import list_labelled
from stackfold.errors import StackfoldError
from stackfold.settings.data import DataSettings

ROOT = Path("set")
IMAGES = range(24)
UNSPLIT = [""] * 24
TWO_WAY = ["train"] * 16 + ["test"] * 8
THREE_WAY = ["train"] * 16 + ["validation"] * 4 + ["test"] * 4


def fields(i):
    return {
        "i": i,
        "label": ("cat", "dog")[i % 2],
        "number": i % 2,
        "other": 1 - i % 2,
        "two": TWO_WAY[i],
        "three": THREE_WAY[i],
        "is_test": i >= 16,
        "half": 1 + i // 12,
        "group": i // 4,
        "code": f"{i // 4 * 37 + 10:x}{'abcdef'[i // 4]}{i // 4}zu",
        "own_group": f"{i // 4}{i % 2}",
        "place": ("indoor", "outdoor")[i // 12],
        "variant": ("color", "grayscale")[i // 12],
    }


def write(name, text):
    path = ROOT / name
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a", encoding="utf-8") as file:
        file.write(text)


def put(pattern, images=IMAGES):
    for i in images:
        write(pattern.format(**fields(i)), f"image {i}")


def table(name, header, row, images=IMAGES):
    """Each image's row goes to the table that `name` gives for it."""
    for i in images:
        path = name.format(**fields(i))
        first = f"{header}\n" if header and not (ROOT / path).exists() else ""
        write(path, f"{first}{row.format(**fields(i))}\n")


def read(data=ROOT, **settings):
    """The rows that are in use, by the number of their image."""
    rows = list_labelled(DataSettings(data=str(data), **settings), Path("cache"))
    used = [row for row in rows if row.label and not row.skipped]
    return dict(sorted((int(row.path.read_text().split()[1]), row) for row in used))


def check(rows, splits=UNSPLIT, classes=("cat", "dog")):
    expected = {i: (classes[i % 2], split or "train") for i, split in enumerate(splits)}
    assert {i: (row.label, row.split or "train") for i, row in rows.items()} == expected


def refusal(data=ROOT, **settings):
    with pytest.raises(StackfoldError) as caught:
        read(data, **settings)
    return str(caught.value)


def choices(message):
    """The classes that each option in a refusal leads to."""
    found = []
    for flags in re.findall(r'\n  (--.*?"):', message):
        words = shlex.split(flags)
        settings = {}
        for flag, value in zip(words[::2], words[1::2], strict=True):
            name = flag[2:].replace("-", "_")
            settings[name] = [settings[name], value] if name in settings else value
        rows = read(**settings)
        found.append(sorted({row.label for row in rows.values()}))
    return found
