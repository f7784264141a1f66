"""Sorts out a tree's folders: splits, wrappers, folders of unlabelled images, and the rest.

The rest are the levels that may be classes, groups or variants.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from string import digits
from typing import NamedTuple

from ..dataset import TEST, TRAIN, VALIDATION, Row
from .labels import without_filler_labels
from .names import (
    means_images,
    means_labelled,
    means_unlabelled,
    split_mentioned,
    split_named,
    squeezed,
)

#: A folder's path from the data's root.
Folder = tuple[str, ...]

_FEW = 0.1


class Place(NamedTuple):
    """What a folder's path says of the images in it."""

    split: str = ""
    levels: tuple[str, ...] = ()
    #: Why the folders below these levels are not read.
    left_out: str = ""


def folder_of(name: str) -> Folder:
    return tuple(name.split("/")[:-1])


class Tree:
    """The folders that hold the images called `names`. `a_class` is known to be a class."""

    def __init__(self, names: Iterable[str], a_class: str = "") -> None:
        self.sizes = Counter(map(folder_of, names))
        self._a_class = a_class
        self._children: dict[Folder, dict[str, int]] = defaultdict(dict)
        for folder, size in self.sizes.items():
            for depth, name in enumerate(folder):
                siblings = self._children[folder[:depth]]
                siblings[name] = siblings.get(name, 0) + size
        self._sure_splits = {parent: self._find_splits(parent) for parent in list(self._children)}
        self._has_splits = any(self._sure_splits.values())
        self._have_siblings = {
            name
            for parent in self._sure_splits
            if len(rest := [n for n in self._ordinary(parent) if not self._split(n)]) > 1
            for name in rest
            if not self._repeats_siblings(parent, name)
        }

    def places(self, strict: bool = False) -> dict[Folder, Place]:
        """If `strict`, a doubtful folder, such as a lone train/, test/ or all/, is no class."""
        places: dict[Folder, Place] = {(): Place()}
        for parent in sorted(self._sure_splits, key=len):
            for name, place in self._below(parent, places[parent], strict).items():
                places[*parent, name] = place
        return {folder: places[folder] for folder in self.sizes}

    def _below(self, parent: Folder, place: Place, strict: bool) -> dict[str, Place]:
        names = self._names(parent)
        if place.left_out:
            return dict.fromkeys(names, place)
        splits = self._splits_in(parent, place, strict)
        ordinary = set(self._ordinary(parent)) - splits.keys()
        if not place.levels:
            ordinary = self._may_lead_to_classes(parent, ordinary, strict)
        if strict and not place.levels:
            ordinary -= {"all", "All"} - {self._a_class}
        beside = TRAIN if splits and not place.split else place.split
        places = {}
        for name in names:
            if name in splits:
                places[name] = place._replace(split=splits[name])
            elif name not in ordinary:
                places[name] = place._replace(left_out=f"in {name}/, which is no class")
            elif TRAIN in splits.values():
                places[name] = place._replace(left_out=f"in {name}/, which is no split")
            elif not place.levels and len(ordinary) == 1 and self._is_wrapper(parent, name):
                places[name] = place._replace(split=beside)
            else:
                places[name] = Place(beside, (*place.levels, name))
        return places

    def _splits_in(self, parent: Folder, place: Place, strict: bool) -> dict[str, str]:
        if sure := self._sure_splits[parent]:
            # A test set stays one, whatever is inside it.
            return sure if place.split in ("", TRAIN) else dict.fromkeys(sure, place.split)
        names = self._names(parent)
        if place.split:  # Archives unpack to train/train/cat.
            is_repeated = len(names) == 1 and self._split(names[0]) == place.split
            return {names[0]: place.split} if is_repeated else {}
        if len(names) == 1 and not place.levels:
            return {}
        splits = {}
        # test1/ may be a split, but test1/ to test9/ are experiments.
        n_mentions = Counter(self._split(name) for name in names if not split_named(name))
        for name in names:
            if not (split := split_named(name.rstrip(digits))) or n_mentions[split] > 1:
                continue
            is_doubtful = strict and not place.levels and self._may_be_split(parent, name)
            is_parent_of_splits = self._sure_splits.get((*parent, name))
            if self._split(name) and (self._has_splits or is_doubtful) and not is_parent_of_splits:
                splits[name] = split
        return splits

    def _find_splits(self, parent: Folder) -> dict[str, str]:
        """The subfolders that their names, their siblings or their contents show to be splits."""
        names = self._names(parent)
        splits = {name: split for name in names if (split := self._split(name))}
        if not splits:
            return {}
        rest = set(self._ordinary(parent)) - splits.keys()
        plain = {name: split for name, split in splits.items() if split_named(name)}
        kinds = set(splits.values())
        if len(kinds) > 1 and not rest:
            return splits
        inside = {name: set(self._names((*parent, name))) for name in splits}
        # test/cat beside cat/. A sibling called train is then a class if test/ has it too.
        if holders := {name: split for name, split in splits.items() if inside[name] & rest}:
            classes = set().union(*(inside[name] for name in holders))
            return {name: plain[name] for name in plain.keys() - classes} | holders
        if TRAIN in kinds and len(kinds) > 1:
            share_classes = sum(map(len, inside.values())) > len(set().union(*inside.values()))
            if share_classes or len(set(plain.values())) > 1:
                return splits
        # pets-test-set/cat beside pets/cat.
        if TRAIN not in kinds and len(rest) == 1:
            classes = set(self._names((*parent, *rest)))
            if all(len(classes & found) > 1 for found in inside.values()):
                return splits
        return plain if len(names) > 1 and all(map(_means_data, rest)) else {}

    def _may_lead_to_classes(self, parent: Folder, names: set[str], strict: bool) -> set[str]:
        """Those of the sibling folders `names` that can be a class or hold the classes."""
        inside = {name: set(self._names((*parent, name))) for name in names}
        flat = {name for name in names if not inside[name]}
        nested = {name for name in names if len(inside[name]) > 1}
        no_classes = {name for name in flat if means_images(name)}
        no_classes |= {name for name in nested if self._repeats_siblings(parent, name)}
        # pool/1.jpg beside labelled/cat/1.jpg. Several such folders may be the classes themselves.
        is_beside_data = any(map(_means_data, nested - no_classes))
        if is_beside_data and (strict or len(flat) == 1) and self._a_class not in names:
            no_classes |= flat
        return names - (no_classes - {self._a_class})

    def _repeats_siblings(self, parent: Folder, name: str) -> bool:
        """Some downloads hold the whole set once more, in a folder beside its classes."""
        inside = self._names((*parent, name))
        are_siblings = all((*parent, other) in self.sizes for other in inside)
        is_most = 2 * len(inside) > len(self._names(parent))
        return are_siblings and is_most and (*parent, name) not in self.sizes

    def _may_be_split(self, parent: Folder, name: str) -> bool:
        if self._split(name) == TRAIN:
            return len(self._names((*parent, name))) > 1
        others = [other for other in self._names(parent) if other != name]
        has_classes = len(others) > 1 or any(len(self._names((*parent, n))) > 1 for n in others)
        # 'valid' is more likely a class, as among banknotes.
        return has_classes and squeezed(name) != "valid"

    def _is_wrapper(self, parent: Folder, name: str) -> bool:
        """Whether an only folder is just packaging, and not the only class of its split."""
        inside = self._children.get((*parent, name), {})
        is_nested = sum(inside.values()) >= (1 - _FEW) * self._children[parent][name]
        return is_nested and name not in self._have_siblings and name != self._a_class

    def _ordinary(self, parent: Folder) -> list[str]:
        return [n for n in self._names(parent) if n == self._a_class or not means_unlabelled(n)]

    def _split(self, name: str) -> str:
        return "" if name == self._a_class else split_mentioned(name)

    def _names(self, parent: Folder) -> list[str]:
        return list(self._children.get(parent, ()))


def _means_data(name: str) -> bool:
    return means_images(name) or means_labelled(name)


def is_complete(n_labelled: int, n_images: int) -> bool:
    return n_labelled >= (1 - _FEW) * n_images


def placed_rows(
    images: Mapping[str, Path], places: Mapping[Folder, Place], labels: Mapping[str, str]
) -> list[Row]:
    """A row for each image. Those that `labels` lacks are unlabelled, or skipped if they are many.

    A few are more likely misplaced than meant to be left out, so the user is warned of them.
    """
    rows = [
        Row(name, path, labels.get(name, ""), split=places[folder_of(name)].split)
        for name, path in images.items()
    ]
    rows = without_filler_labels(rows)
    hidden = {TEST, VALIDATION} - {row.split for row in rows if row.label}
    in_use = [row for row in rows if row.split not in hidden]
    if is_complete(sum(bool(row.label) for row in in_use), len(in_use)):
        return rows
    return [
        row
        if row.label or row.split in hidden
        else replace(row, skipped=places[folder_of(row.id)].left_out or "without a class")
        for row in rows
    ]
