"""Copies labelled files into a folder for each class."""

import os
import re
import shutil
from collections.abc import Sequence
from itertools import count
from pathlib import Path

from ..store.files import LITTER
from ..tasks import Task
from ..tasks.multilabel import NONE
from ..utils.hashing import file_digest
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
        # Paths are kept as hashes, which are small.
        self._used: set[int] = set()
        self._next_number: dict[int, int] = {}
        #: The files from before that were passed over, by the name that was wanted and by content.
        self._earlier: dict[tuple[Path, str], list[Path]] = {}

    def add(self, source: Path, answer: Answer) -> None:
        """With several labels, it goes into the folder of each."""
        for name in [None] if answer.refer else self._task.parts(answer.label) or [NONE]:
            wanted = self._folders[name] / source.name
            free = self._first_free(wanted)
            target = self._earlier_copy(source, wanted) or free
            self._used.add(_key(target))
            if target == free:
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(source, self._draft)
                state = source.stat()
                os.utime(self._draft, ns=(state.st_atime_ns, state.st_mtime_ns))
                self._draft.rename(target)

    def count_others(self) -> int:
        """The files in the classes' folders that are not this job's copies."""
        files = (path for folder in self._folders.values() for path in folder.glob("*"))
        return sum(_key(path) not in self._used and path.name not in LITTER for path in files)

    def _first_free(self, wanted: Path) -> Path:
        """Of a.jpg, a-2.jpg, ... Each is passed over once, however many files share the name."""
        for number in count(self._next_number.get(hash(wanted), 1)):
            path = wanted.with_stem(f"{wanted.stem[:200]}-{number}") if number > 1 else wanted
            if _key(path) not in self._used:
                if not os.path.lexists(path):
                    break
                if path.is_file():
                    self._earlier.setdefault((wanted, file_digest(path)), []).append(path)
        if number > 1:
            self._next_number[hash(wanted)] = number
        return path

    def _earlier_copy(self, source: Path, wanted: Path) -> Path | None:
        """One that stands for no other file of this job."""
        if not self._earlier:
            return None
        same = self._earlier.get(key := (wanted, file_digest(source)), [])
        while same:
            path = same.pop()
            if not same:
                del self._earlier[key]
            if _key(path) not in self._used:
                return path
        return None


def _key(path: Path) -> int:
    """Some file systems ignore case. Two names with one hash only cost the second a number."""
    return hash(str(path).casefold())
