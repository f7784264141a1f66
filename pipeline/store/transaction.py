"""Changes to many files of a folder that take effect together, or not at all.

The work is done in a draft: a copy whose arrays are hard links. Files are only ever replaced,
never edited, so the originals stay as they were. On success a journal lists what differs, and those
files are moved over. If that is cut short, the next to open the folder finishes the job.
"""

import os
import shutil
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from ..utils.hashing import fingerprint
from ..utils.log import logger
from .files import (
    DRAFT_SUFFIX,
    PRIVATE,
    DamagedFile,
    change,
    copy_file,
    read_json,
    reading,
    refuse_files_in_use,
    write_json,
)

_BRIEF, _RESUMABLE = "draft", "resumable"
# The rest is copied. People open tables, and on Windows that locks every link to them as well.
_LINKED = (".npy", ".safetensors")

#: For each file, by its relative path: numbers that change when it is replaced.
Stamps = dict[str, list[int]]


@dataclass(frozen=True)
class Transactions:
    """The caller must keep other writers of the same files out, with a lock."""

    folder: Path
    #: The files and folders at the top that take part. The user's own are never touched.
    entries: Collection[str]
    #: Those of them that must be unchanged for a draft to be resumed.
    foundations: Collection[str] = ()

    @contextmanager
    def draft(self, resume_key: str | None = None) -> Iterator[Path]:
        """With a `resume_key`, a draft that fails is kept for the next one with that key."""
        draft = self.folder / PRIVATE / (_BRIEF if resume_key is None else _RESUMABLE)
        start = self._begin(draft, resume_key)
        try:
            yield draft
            end = stamps(draft, self.entries)
            replaced = [name for name in end if end[name] != start.get(name)]
            deleted = [name for name in start if name not in end]
            refuse_files_in_use(self.folder / name for name in replaced + deleted)
        except BaseException:
            if resume_key is None or stamps(draft, self.entries) == start:
                shutil.rmtree(draft, ignore_errors=True)
            raise
        if replaced or deleted:
            place = draft.relative_to(self.folder).as_posix()
            journal = {"draft": place, "replace": replaced, "delete": deleted}
            write_json(self._journal, journal)
            self._carry_out(journal)
        shutil.rmtree(draft, ignore_errors=True)

    def has_resumable_draft(self) -> bool:
        return (self.folder / PRIVATE / _RESUMABLE).exists()

    def is_unfinished(self) -> bool:
        return self._journal.exists()

    def finish(self) -> None:
        """Carry out a journal that was left behind."""
        if self.is_unfinished():
            with reading(self._journal):
                journal = read_json(self._journal)
                names = [journal["draft"], *journal["replace"], *journal["delete"]]
                paths = [(self.folder / name).resolve() for name in names]
            # A run may come from a stranger, so its journal must not reach other files.
            if not all(path.is_relative_to(self.folder.resolve()) for path in paths):
                raise DamagedFile(self._journal, "delete it and run 'stackfold run'")
            self._carry_out(journal)

    def _carry_out(self, journal: Mapping[str, Any]) -> None:
        """Every step can be repeated. Tables go last, so that an open one holds up no model."""
        for name in sorted(journal["replace"], key=lambda name: name.endswith(".csv")):
            source, target = self.folder / journal["draft"] / name, self.folder / name
            if source.exists():
                target.parent.mkdir(parents=True, exist_ok=True)
                if source.stat().st_dev == target.parent.stat().st_dev:
                    change(target, partial(source.replace, target))
                else:  # The user has linked a folder of the run to another disk.
                    copy_file(source, target)
        for path in (self.folder / name for name in journal["delete"]):
            change(path, partial(path.unlink, missing_ok=True))
            with suppress(OSError):  # Only folders that are now empty go.
                os.removedirs(path.parent)
        self._journal.unlink()

    def _begin(self, draft: Path, resume_key: str | None) -> Stamps:
        """Make the draft, or take up an earlier one. Returns its stamps as it was made."""
        note = draft / ".start.json"
        key = resume_key and fingerprint([resume_key, stamps(self.folder, self.foundations)])
        with suppress(DamagedFile):
            saved = read_json(note)
            if saved["key"] == key:
                Transactions(draft, self.entries).finish()
                return saved["stamps"]
            logger.info("An unfinished replacement is dropped, since the run or its data changed.")
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        for name in stamps(self.folder, self.entries):
            with suppress(FileNotFoundError):
                _link(self.folder / name, draft / name)
        start = stamps(draft, self.entries)
        if key:
            write_json(note, {"key": key, "stamps": start})
        return start

    @property
    def _journal(self) -> Path:
        return self.folder / PRIVATE / "journal.json"


def stamps(folder: Path, entries: Collection[str]) -> Stamps:
    found = {}
    for entry in sorted(entries):
        for path in (folder / entry, *sorted((folder / entry).glob("**/*"))):
            with suppress(FileNotFoundError):  # Another process may be training a member.
                if path.is_file() and path.suffix != DRAFT_SUFFIX:
                    status = path.stat()
                    stamp = [status.st_ino, status.st_size, status.st_mtime_ns]
                    found[path.relative_to(folder).as_posix()] = stamp
    return found


def _link(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.suffix in _LINKED:
        with suppress(OSError):  # FAT and some network drives have no hard links.
            return target.hardlink_to(source)
    shutil.copy2(source, target)
    return None
