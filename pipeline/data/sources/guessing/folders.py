"""Sorts a tree's folders into splits, packaging, and those left out. The rest make the levels."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from string import digits

from ...dataset import TRAIN
from ...roles import Folder, FolderRoles, folder_key
from ..names import (
    is_filler,
    means_images,
    means_labelled,
    means_unlabelled,
    split_mentioned,
    split_named,
    without_split,
)
from .scoring import is_nearly_all

#: The names of sibling folders, each with those of its own subfolders.
Siblings = dict[str, set[str]]


def guess_folders(folders: Iterable[Folder], classes: Collection[str]) -> list[FolderRoles]:
    """One reading, or two: a doubtful folder is no class in the first, and is one in the last.

    `folders` has that of each image. `classes` are names that are known to be classes.
    """
    tree = _Tree(folders, classes)
    strict, usual = tree.roles(strict=True), tree.roles(strict=False)
    return [usual] if strict == usual else [strict, usual]


class _Tree:
    def __init__(self, folders: Iterable[Folder], classes: Collection[str]) -> None:
        self._classes = classes
        self._n_inside = Counter(folders)
        self._n_below: Counter[Folder] = Counter()
        self._children: dict[Folder, set[str]] = defaultdict(set)
        for folder, size in self._n_inside.items():
            for depth, name in enumerate(folder):
                self._children[folder[:depth]].add(name)
                self._n_below[folder[: depth + 1]] += size

    def roles(self, strict: bool) -> FolderRoles:
        splits, classes = {}, {}
        packaging, left_out, with_siblings = set[str](), set[str](), set[str]()

        def sort(parent: Folder, split: str, is_top: bool) -> None:
            """`is_top` holds until a level has been passed."""
            siblings = {n: self._children[*parent, n] for n in sorted(self._children[parent])}
            key = {name: folder_key(len(parent), name) for name in siblings}
            unused = self._unused(siblings, is_top, strict)
            kept = {name: inside for name, inside in siblings.items() if name not in unused}
            found = self._splits(kept, bool(split), strict and is_top)
            joint = _classes_in_names(found)
            splits.update({key[name]: found[name] for name in found})
            classes.update({key[name]: joint[name] for name in joint})
            rest = [name for name in kept if name not in found]
            if TRAIN in found.values():  # extra/ beside train/ and test/
                unused, rest = {*unused, *rest}, []
            left_out.update(key[name] for name in unused)
            is_wrapped = is_top and len(rest) == 1 and self._is_packaging((*parent, *rest), split)
            (packaging if is_wrapped else with_siblings).update(
                key[n] for n in rest if is_wrapped or rest[1:]
            )
            for name in found:
                sort((*parent, name), found[name], is_top and name not in joint)
            for name in rest:
                sort((*parent, name), split, is_wrapped)

        sort((), "", is_top=True)
        # The only class of one split is no packaging.
        wrappers = tuple(sorted(packaging - with_siblings))
        unused = tuple(sorted(left_out - packaging))
        return FolderRoles(splits=splits, classes=classes, packaging=wrappers, left_out=unused)

    def _is_packaging(self, folder: Folder, split: str) -> bool:
        """Whether an only subfolder says nothing, as pets/ above the classes, or test/unknown/."""
        name = folder[-1]
        is_nested = is_nearly_all(
            self._n_below[folder] - self._n_inside[folder], self._n_below[folder]
        )
        is_blank = bool(split) and (is_filler(name) or split_mentioned(name) == split)
        return name not in self._classes and (is_nested or is_blank)

    def _unused(self, siblings: Siblings, is_top: bool, strict: bool) -> set[str]:
        """The folders that are no class, and hold none."""
        unused = set(filter(means_unlabelled, siblings))
        if is_top:
            flat = {name for name, inside in siblings.items() if not inside}
            # Some downloads hold the whole set once more, in a folder beside its classes.
            unused |= {
                n
                for n, sub in siblings.items()
                if not split_mentioned(n) and sub <= flat and 2 * len(sub) > len(siblings)
            }
            nested = [name for name in siblings.keys() - unused if len(siblings[name]) > 1]
            unused |= {name for name in flat if means_images(name) or (strict and name == "all")}
            # pool/1.jpg beside labelled/cat/1.jpg. Several such folders may be the classes.
            loose = {name for name in flat - unused if not split_mentioned(name)}
            if any(map(_means_data, nested)) and (strict or len(loose) == 1):
                unused |= loose if loose.isdisjoint(self._classes) else set()
        return unused.difference(self._classes) if len(unused) < len(siblings) else set()

    def _splits(self, siblings: Siblings, is_in_split: bool, strict: bool) -> dict[str, str]:
        """The folders that their names, their siblings or their contents show to be splits."""
        named = {n: s for n in siblings if n not in self._classes and (s := split_mentioned(n))}
        plain = {name: split for name, split in named.items() if split_named(name.rstrip(digits))}
        named = plain if is_in_split else named
        rest = siblings.keys() - named.keys()
        # test/cat beside cat/ or pets/cat. A sibling called train is a class if test/ has it too.
        beside = siblings[min(rest)] if len(rest) == 1 and TRAIN not in named.values() else set()
        holders = {
            n: s for n, s in named.items() if siblings[n] & rest or len(siblings[n] & beside) > 1
        }
        if holders:
            held = set().union(*(siblings[name] for name in holders))
            return {name: plain[name] for name in plain if name not in held} | holders
        inside = Counter(sub for name in named for sub in siblings[name])
        share_classes = max(inside.values(), default=0) > 1 or bool(_classes_in_names(named))
        if len(set(named.values())) > 1 and (
            not rest or share_classes or len(set(plain.values())) > 1
        ):
            return named
        # test1/ may be a split, but test1/ to test9/ are experiments.
        if len(plain) != 1 or not rest:
            return {}
        [(name, split)] = plain.items()
        # 'valid' is more likely a class, as among banknotes.
        has_classes = (
            len(siblings[name]) > 1
            if split == TRAIN
            else name.casefold() != "valid" and (len(rest) > 1 or len(beside) > 1)
        )
        return (
            plain
            if all(map(_means_data, rest)) or (strict and has_classes and not is_in_split)
            else {}
        )


def _classes_in_names(splits: dict[str, str]) -> dict[str, str]:
    """The class of each of train_cat/ and test_cat/. Unlike test_tube/, such folders share some."""
    found = {name: rest for name in splits if (rest := without_split(name, splits[name]))}
    trained = {rest for name, rest in found.items() if splits[name] == TRAIN}
    tested = {rest for name, rest in found.items() if splits[name] != TRAIN}
    is_shared = 2 * len(tested & trained) > len(tested) if tested else len(found) < len(splits)
    return found if len(trained) > 1 and is_shared else {}


def _means_data(name: str) -> bool:
    return means_images(name) or means_labelled(name)
