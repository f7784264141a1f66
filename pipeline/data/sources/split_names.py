"""Finds the user's own split in the file names, as in cat/train_1.jpg beside cat/test_7.jpg."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from ...errors import StackfoldError
from ...settings.data import DataSettings
from ...utils.log import logger
from ..dataset import TEST, TRAIN, VALIDATION, Row
from .names import divides, split_mentioned, split_named, words
from .places import is_complete
from .readings import NAMES, Fit, Reading

# Fewer are strays, such as a test.jpg that someone tried a program on.
_LEAST_HELD_OUT = 0.02


class _Name(NamedTuple):
    """What a file's name says, apart from its numbers."""

    label: str
    split: str
    other_words: tuple[str, ...]


def with_split_of_names(reading: Reading, settings: DataSettings) -> Reading:
    """With the names' split, if it is asked for or is the only one. A doubtful one is pointed out.

    Folders and tables come first, since files keep their names when a set is split anew.
    """
    is_wanted = settings.split_from == NAMES
    if settings.split_from and not is_wanted:
        return reading
    labelled = [row for row in reading.rows if row.label and not row.skipped]
    names = {row.id: _name_of(row) for row in labelled}
    is_split = divides({name.split for name in names.values()})
    if is_wanted and not is_split:
        raise StackfoldError(
            f"--split-from {NAMES} needs file names such as train_1.jpg and test_7.jpg, and "
            f"{settings.data} has none."
        )
    fit = _fit(list(names.values())) if is_split else Fit.POOR
    if is_wanted or (fit == Fit.GOOD and not divides({row.split for row in labelled})):
        rows = [replace(r, split=names[r.id].split) if r.id in names else r for r in reading.rows]
        return replace(reading, rows=rows, split_source="the names")
    unheeded = [r for r in labelled if _is_held_out(names[r.id]) and r.split in ("", TRAIN)]
    if unheeded and fit >= Fit.FAIR:
        logger.info(
            f"If names such as {unheeded[0].path.name} mark your own split, pass --split-from "
            f"{NAMES}."
        )
    return reading


def _name_of(row: Row) -> _Name:
    found = [word for word in words(row.path.stem) if not word.isdecimal()]
    rest = found.copy()
    for word in words(row.label):
        if word in rest:
            rest.remove(word)
    # In the class 'train', both test_train_7.jpg and train_1.jpg may name their split.
    split = split_mentioned(" ".join(rest)) or split_mentioned(" ".join(found))
    return _Name(row.label, split, tuple(word for word in rest if not split_named(word)))


def _is_held_out(name: _Name) -> bool:
    return name.split in (TEST, VALIDATION)


def _fit(names: Sequence[_Name]) -> Fit:
    held_out = [name for name in names if _is_held_out(name)]
    others = [name for name in names if not _is_held_out(name)]
    # A split divides classes. In test/test_1.jpg, the word is the class.
    divided = {name.label for name in held_out} & {name.label for name in others}
    if not divided or len(held_out) < 2:
        return Fit.POOR
    wordings = {name.other_words for name in held_out}
    are_alike = bool(wordings & {name.other_words for name in others})
    # In test_tube_1.jpg, the word belongs to the next one.
    is_phrase = len(wordings) == 1 and any(wordings) and not are_alike
    if any(name.split == TRAIN and name.label in divided for name in others):
        is_everywhere = is_complete(sum(bool(name.split) for name in names), len(names))
        return Fit.GOOD if is_everywhere and not is_phrase else Fit.FAIR
    if is_phrase or len(held_out) < _LEAST_HELD_OUT * len(names):
        return Fit.POOR
    # Only the test images are marked, as in test_7.jpg beside 1.jpg.
    n_tested = Counter(name.label for name in held_out if name.split == TEST)
    is_in_each_class = all(n_tested[name.label] > 1 for name in names)
    is_smaller = len(held_out) <= len(others)
    return Fit.GOOD if are_alike and is_in_each_class and is_smaller else Fit.FAIR
