"""Sorts a tree's folders into splits, packaging, and those left out. The rest make the levels."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from functools import cache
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


def guess_folders(folders: Iterable[Folder], classes: Collection[str], strict: bool) -> FolderRoles:
    """`classes` are known to be classes. If `strict`, a doubtful folder is taken as no class."""
    sizes = Counter(folders)
    children: dict[Folder, set[str]] = defaultdict(set)
    n_below: Counter[Folder] = Counter()
    for folder, size in sizes.items():
        for depth, name in enumerate(folder):
            children[folder[:depth]].add(name)
            n_below[folder[: depth + 1]] += size
    splits, joint_classes = dict[str, str](), dict[str, str]()
    packaging, left_out, with_siblings = set[str](), set[str](), set[str]()

    def is_packaging(folder: Folder, split: str) -> bool:
        """Whether an only subfolder says nothing, as pets/ above the classes, or test/unknown/."""
        is_nested = is_nearly_all(n_below[folder] - sizes[folder], n_below[folder])
        is_blank = bool(split) and (is_filler(folder[-1]) or split_mentioned(folder[-1]) == split)
        return folder[-1] not in classes and (is_nested or is_blank)

    @cache
    def splits_at(depth: int) -> dict[str, str]:
        names = {folder[depth] for folder in sizes if folder[depth:]}
        return _splits({name: set() for name in names}, classes, False, False)

    def sort(parent: Folder, split: str, is_top: bool) -> None:
        """`is_top` holds until a level has been passed."""
        siblings = {name: children[*parent, name] for name in sorted(children[parent])}
        key = {name: folder_key(len(parent), name) for name in siblings}
        unused = _unused(siblings, classes, is_top, strict).difference(classes)
        if len(siblings) > 1 or not all(siblings.values()):
            siblings = {name: inside for name, inside in siblings.items() if name not in unused}
        if is_top or split:
            found = _splits(siblings, classes, bool(split), strict and not split)
        else:  # A patient's folder may hold only train/, and another's only test/.
            found = {name: s for name, s in splits_at(len(parent)).items() if name in siblings}
        joint = _classes_in_names(found)
        splits.update({key[name]: found[name] for name in found})
        joint_classes.update({key[name]: joint[name] for name in joint})
        # Beside train/, a folder such as extra/ is left out.
        rest = [] if TRAIN in found.values() else [name for name in siblings if name not in found]
        left_out.update(key[name] for name in key.keys() - {*found, *rest})
        is_wrapped = is_top and len(rest) == 1 and is_packaging((*parent, *rest), split)
        if is_wrapped:
            packaging.add(key[rest[0]])
        elif len(rest) > 1:
            with_siblings.update(key[name] for name in rest)
        for name in found:
            sort((*parent, name), found[name], is_top and name not in joint)
        for name in rest:
            sort((*parent, name), split, is_wrapped)

    sort((), "", is_top=True)
    return FolderRoles(
        splits=splits,
        classes=joint_classes,
        packaging=tuple(sorted(packaging - with_siblings)),  # A split's only class is still one.
        left_out=tuple(sorted(left_out - packaging)),
    )


def _unused(siblings: Siblings, classes: Collection[str], is_top: bool, strict: bool) -> set[str]:
    """The folders that are no class, and hold none."""
    unused = set(filter(means_unlabelled, siblings))
    if not is_top:
        return unused
    others = {name for name in siblings.keys() - unused if not split_mentioned(name)}
    flat = {name for name in siblings if not siblings[name]}
    # Some downloads hold the whole set once more, in a folder beside its classes.
    unused |= {n for n in others if siblings[n] <= flat and 2 * len(siblings[n]) > len(siblings)}
    unused |= {name for name in flat if means_images(name) or (strict and name == "all")}
    # pool/1.jpg beside labelled/cat/1.jpg. Several such folders may be the classes themselves.
    loose = (others & flat) - unused if flat.isdisjoint(classes) else set()
    holds_classes = any(_means_data(n) and len(siblings[n]) > 1 for n in others - unused)
    return unused | loose if holds_classes and (strict or len(loose) == 1) else unused


def _splits(
    siblings: Siblings, classes: Collection[str], is_in_split: bool, strict: bool
) -> dict[str, str]:
    """The folders that their names, their siblings or their contents show to be splits."""
    named = {n: split for n in siblings if n not in classes and (split := split_mentioned(n))}
    plain = {name: split for name, split in named.items() if split_named(name.rstrip(digits))}
    named = plain if is_in_split else named
    rest = siblings.keys() - named.keys()
    # test/cat beside cat/ or pets/cat. A sibling called train is a class if test/ has it too.
    beside = siblings[min(rest)] if len(rest) == 1 and TRAIN not in named.values() else set()
    if holders := [n for n in named if siblings[n] & rest or len(siblings[n] & beside) > 1]:
        held = set().union(*(siblings[name] for name in holders))
        return {n: named[n] for n in named if n in holders or (n in plain and n not in held)}
    inside = [sub for name in named for sub in siblings[name]]
    share_classes = len(set(inside)) < len(inside) or _classes_in_names(named)
    if len(set(plain.values())) > 1 or (
        len(set(named.values())) > 1 and (share_classes or not rest)
    ):
        return named
    # test1/ may be a split, but test1/ to test9/ are experiments.
    if len(plain) != 1 or not rest:
        return {}
    [(name, split)] = plain.items()
    if split == TRAIN:
        is_doubtful = len(siblings[name]) > 1
    else:  # 'valid' is more likely a class, as among banknotes.
        is_doubtful = name.casefold() != "valid" and max(len(rest), len(beside)) > 1
    return plain if all(map(_means_data, rest)) or (strict and is_doubtful) else {}


def _classes_in_names(splits: dict[str, str]) -> dict[str, str]:
    """The class of each of train_cat/ and test_cat/. Unlike test_tube/, such folders share some."""
    found = {name: rest for name in splits if (rest := without_split(name))}
    trained = {rest for name, rest in found.items() if splits[name] == TRAIN}
    tested = {rest for name, rest in found.items() if splits[name] != TRAIN}
    is_shared = 2 * len(tested & trained) > len(tested) if tested else len(found) < len(splits)
    return found if len(trained) > 1 and is_shared else {}


def _means_data(name: str) -> bool:
    return means_images(name) or means_labelled(name)
