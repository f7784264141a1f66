"""Proposes a part of the file names as the labels, as in cat.12.jpg or Abyssinian_7.jpg."""

import os
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from ..dataset import TEST, TRAIN, VALIDATION
from .names import (
    VIEW_WORDS,
    means_labelled,
    means_masks,
    means_remainder,
    split_mentioned,
    split_named,
    squeezed,
    tidy,
    words,
)
from .places import Tree, folder_of, is_complete, placed_rows
from .readings import NAMES, Fit, Reading

# A name's parts are its numbers and the runs of words between them.
_PARTS = re.compile(r"\d+|[^\W\d_](?:\D*[^\W\d_])?")
_PARTS_TRIED = 4
_NO_CLASS = re.compile(
    f"{VIEW_WORDS}|img|im|image|images|photo|pic|picture|dsc[a-z]?|pxl|mvimg|gopr|dji|pict|sam|"
    "screenshot|whatsappimage|download|frame|scan|file|copy|untitled|patient|case|subject"
)


def propose(images: Mapping[str, Path], folder_labels: Mapping[str, str]) -> list[Reading]:
    """The readings of `images`, each keyed by the part's position, as in 'names:1'.

    `folder_labels` are the classes that the folders give, if they give any.
    """
    places = Tree(images).places()
    parts = {
        name: _PARTS.findall(tidy(path.stem))
        for name, path in images.items()
        if not any(map(means_masks, folder_of(name)))
    }
    training = [n for n in parts if places[folder_of(n)].split not in (TEST, VALIDATION)]
    # The folders may have taken labelled/ or train/ for a class, beside images of any name.
    classes = set(folder_labels.values())
    holders = _labelled_folders(classes)
    is_set_apart = 0 < len(holders) < len(classes)
    holders = holders or {name for name in classes if split_named(name) == TRAIN}
    training = [name for name in training if folder_labels.get(name) in holders] or training
    readings = []
    for position in range(_PARTS_TRIED):
        labels = {name: found[position] for name, found in parts.items() if len(found) > position}
        sizes = Counter(labels[name] for name in training if name in labels)
        # A running number is no label.
        if not (is_complete(sizes.total(), len(training)) and 1 < len(sizes) <= sizes.total() / 3):
            continue
        is_word = {label: not label.isdecimal() for label in sizes}
        # img_cat and img_dog are cat and dog.
        prefix = re.sub(r"[^\W_]+$", "", os.path.commonprefix(list(sizes)))  # noqa: RUF071
        of_words = 2 * sum(size for label, size in sizes.items() if is_word[label]) > sizes.total()
        labels = {
            name: label.removeprefix(prefix)
            for name, label in labels.items()
            if is_word.get(label) == of_words
        }
        example = next(iter(labels)).rpartition("/")[2]
        rows = placed_rows(images, places, labels)
        reading = Reading(f"{NAMES}:{position + 1}", f"names such as {example}", Fit.POOR, rows)
        reading = _with_split_of_labels(reading)
        if of_words and is_complete(sum(name in labels for name in training), len(training)):
            fit = _fit(labels, parts, folder_labels, is_set_apart)
            reading = replace(reading, fit=fit, is_set_apart=is_set_apart)
        readings.append(reading)
    return readings


def _labelled_folders(classes: set[str]) -> set[str]:
    """Those of the supposed classes that hold the labelled images, as labelled/ beside rest/."""
    kept = {name for name in classes if not means_remainder(name)}
    return set(filter(means_labelled, classes)) or (
        kept if len(kept) == 1 < len(classes) else set()
    )


def _with_split_of_labels(reading: Reading) -> Reading:
    """train_cat_1.jpg and test_cat_2.jpg are of one class."""
    labels, splits = {}, {}
    for name in reading.classes:
        pieces = re.split(r"[ _.-]+", name)
        labels[name] = "_".join(piece for piece in pieces if not split_named(piece))
        splits[name] = next(filter(None, map(split_named, pieces)), "")
    if not all([*labels.values(), *splits.values()]) or len(set(splits.values())) < 2:
        return reading
    rows = [
        replace(row, label=labels[row.label], split=splits[row.label]) if row.label else row
        for row in reading.rows
    ]
    return replace(reading, rows=rows, split_source="the names")


def _fit(
    labels: Mapping[str, str],
    parts: Mapping[str, list[str]],
    folder_labels: Mapping[str, str],
    is_set_apart: bool,
) -> Fit:
    sizes = Counter(labels.values())
    unlikely = [
        size
        for label, size in sizes.items()
        if (len(label) < 2 and label.isascii())
        or split_named(label)
        or _NO_CLASS.fullmatch(squeezed(label))
    ]
    # train_img and test_img differ only in their split.
    wordings = {tuple(word for word in words(label) if not split_named(word)) for label in sizes}
    is_only_split = len(wordings) == 1 and any(map(split_mentioned, sizes))
    if is_only_split or 2 * sum(unlikely) >= sizes.total():
        return Fit.POOR
    # indoor/cat.1.jpg beside outdoor/cat.2.jpg is as good a reading as that of the folders.
    pairs = {(folder_labels.get(name), label) for name, label in labels.items()}
    n_folders = len(set(folder_labels.values()))
    is_crossed = len(pairs) == n_folders * len(sizes) and len(sizes) <= n_folders
    is_plain = all(len(parts[name]) == 2 and parts[name][1].isdecimal() for name in labels)
    is_in_train = all(split_named(folder or "") == TRAIN for folder, _ in pairs)
    is_likely = is_set_apart or (is_plain and (is_crossed or is_in_train))
    return Fit.GOOD if is_likely else Fit.FAIR
