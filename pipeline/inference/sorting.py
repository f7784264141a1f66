"""Copies labelled files into a folder for each class."""

import filecmp
import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from ..tasks import Task
from ..tasks.multilabel import NONE
from .tables import Answer

#: The folder of the images that a person should look at.
REFER = "refer"

# What some file system would refuse, take for a path or a device, or hide.
_UNSAFE = re.compile(r'[<>:"/\\|?*\x00-\x1f]|^\.|[. ]$|(?i:^(?=(con|prn|aux|nul|(com|lpt)\d)\b))')
_LONGEST_NAME = 60


class Sorter:
    """It only adds files. One that an earlier job has copied is recognised, and left as it is.

    Args:
        folder: where the classes' folders go.
        draft: a place on the same disk, where a copy lies until it is whole.
    """

    def __init__(self, folder: Path, draft: Path, classes: Sequence[str], task: Task) -> None:
        self._draft, self._task = draft, task
        self._folders: dict[str | None, Path] = {}
        taken = set()
        for name in (*classes, NONE, None):
            safe = _UNSAFE.sub("_", (name or REFER)[:_LONGEST_NAME])
            while safe.casefold() in taken:
                safe += "_"
            taken.add(safe.casefold())
            self._folders[name] = folder / safe
        #: Each name that this job has given out or passed over, with the next number to try for it.
        self._numbers: dict[int, int] = {}

    def add(self, source: Path, answer: Answer) -> None:
        """With several labels, it goes into the folder of each."""
        for name in [None] if answer.refer else self._task.parts(answer.label) or [NONE]:
            target = self._place(source, self._folders[name] / source.name)
            if not target.exists():
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(source, self._draft)
                state = source.stat()
                os.utime(self._draft, ns=(state.st_atime_ns, state.st_mtime_ns))
                self._draft.rename(target)

    def _place(self, source: Path, wanted: Path) -> Path:
        """The first of a.jpg, a-2.jpg, ... that is free, or holds this file from an earlier job."""
        target, number = wanted, self._numbers.get(_key(wanted), 2)
        while _key(target) in self._numbers or not _may_hold(target, source):
            target, number = wanted.with_stem(f"{wanted.stem[:200]}-{number}"), number + 1
        self._numbers[_key(target)], self._numbers[_key(wanted)] = 2, number
        return target


def _key(path: Path) -> int:
    """Some file systems ignore case. Two names with one hash only cost the second a number."""
    return hash(str(path).casefold())


def _may_hold(target: Path, source: Path) -> bool:
    return not os.path.lexists(target) or (target.is_file() and filecmp.cmp(source, target, False))
