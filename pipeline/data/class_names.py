"""Classes as the user names them: the value of `--classes`, and the words that stand for each."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path

from ..errors import StackfoldError, some
from .sources.grids import read_text

#: Each class's name, in order, with its description or "".
Classes = Mapping[str, str]


def read_classes(given: str, encoding: str | None = None) -> dict[str, str]:
    """From `A,B,C`, or from a file with a line for each class: `name` or `name: description`."""
    path = os.path.expanduser(given)  # noqa: PTH111 (Path raises on a list too long to be a path)
    if os.path.isfile(path):  # noqa: PTH113
        entries = read_text(Path(path), encoding).strip().splitlines()
        entries = entries if len(entries) != 1 else entries[0].split(",")
    elif "," in given:
        entries = given.split(",")
    else:
        raise StackfoldError(
            f"--classes takes names with commas between them, as in 'cat,dog', or a file with a "
            f"line for each class. There is no file '{given}'."
        )
    parted = (unicodedata.normalize("NFC", e).partition(":") for e in entries if e.strip())
    classes = [(name.strip(), description.strip()) for name, _, description in parted]
    names = Counter(name for name, _ in classes)
    if "" in names:
        raise StackfoldError("--classes has a description with no name before its colon.")
    if repeated := [name for name, number in names.items() if number > 1]:
        raise StackfoldError(f"--classes names {some(repeated)} more than once.")
    if len(classes) < 2:
        raise StackfoldError("--classes needs at least two classes.")
    return dict(classes)


def in_words(classes: Classes) -> list[str]:
    """Each class as plain lower-case text, which is what the text tower was trained on."""
    return [_in_words(name, description) for name, description in classes.items()]


def say_something(classes: Classes) -> bool:
    """Whether the classes differ in any word. `0` and `1` do not, nor `grade_a` and `grade_b`."""
    return len({frozenset(_words(text)) for text in in_words(classes)}) > 1


def _in_words(name: str, description: str) -> str:
    """`Red_Apple`, `red-apple` and `RedApple` read alike. A code gives way to its description."""
    name = re.sub(r"[_-]|(?<=[a-z])(?=[A-Z][a-z])", " ", name)
    if description:
        name = f"{name}, {description}" if any(_words(name)) else description
    return " ".join(unicodedata.normalize("NFC", name).lower().split()).rstrip(".")


def _words(text: str) -> Iterable[str]:
    """Runs of letters. One letter is a word only in a script that has such words."""
    return (word for word in re.findall(r"[^\W\d_]+", text) if len(word) > 1 or not word.isascii())
