"""Takes apart folder names that join a split and a class, such as train_cat and test_cat."""

import re
from collections import defaultdict
from collections.abc import Collection

from ..dataset import TRAIN
from .names import split_named
from .places import Folder

_SEPARATORS = " _.-"
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")


def taken_apart(folders: Collection[Folder]) -> dict[Folder, Folder]:
    """Each folder as it would be with train/cat/ in place of train_cat/."""
    children: dict[Folder, set[str]] = defaultdict(set)
    for folder in folders:
        for depth, name in enumerate(folder):
            children[folder[:depth]].add(name)
    joint = {parent: _joint_names(names) for parent, names in children.items()}
    return {
        folder: tuple(
            part
            for depth, name in enumerate(folder)
            for part in joint[folder[:depth]].get(name, (name,))
        )
        for folder in folders
    }


def _joint_names(siblings: set[str]) -> dict[str, tuple[str, ...]]:
    """The split and the class of each. Unlike test_tube and train_station, these share classes."""
    # Of two such words, as in test_train, the class is the one that leaves the fewest classes.
    by_position = (
        {name: parts for name in siblings if (parts := _split_and_rest(name, position))}
        for position in (0, -1)
    )
    joint = min(by_position, key=lambda found: len({rest for _, rest in found.values()}))
    trained = {rest for split, rest in joint.values() if split == TRAIN}
    tested = {rest for split, rest in joint.values() if split != TRAIN}
    others = siblings - joint.keys()
    is_beside_splits = not tested and bool(others) and all(map(split_named, others))
    is_shared = 2 * len(tested & trained) > len(tested) and len(joint) > len(others)
    return joint if len(trained) > 1 and (is_shared or is_beside_splits) else {}


def _split_and_rest(name: str, position: int) -> tuple[str, ...]:
    """Empty unless the name has both."""
    found = [word for word in _WORD.finditer(name) if split_named(word[0])]
    if not found or split_named(name):
        return ()
    word = found[position]
    before, after = name[: word.start()], name[word.end() :]
    rest = (before + after.lstrip(_SEPARATORS)).strip(_SEPARATORS)
    return (split_named(word[0]), rest) if rest else ()
