"""Changes to many files of a folder that take effect together, or not at all.

The work is done in a draft: a copy made of hard links. Files are only ever replaced, never edited,
so the originals stay as they were. On success a journal lists what differs, and those files are
moved over. If that is cut short, whoever opens the folder next finishes it from the journal.
"""

import os
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from ..utils.hashing import fingerprint
from .files import DRAFT_SUFFIX, DamagedFile, read_json, reading, write_json

#: Holds locks and drafts, and nothing that a finished run needs.
PRIVATE = ".stackfold"

#: For each file, by its relative path: numbers that change when it is replaced.
Stamps = dict[str, list[int]]


@dataclass(frozen=True)
class Transactions:
    """The caller must keep other writers of the same files out, with a lock."""

    folder: Path
    #: The files and folders at the top that take part. The user's own are never touched.
    entries: Collection[str]

    @contextmanager
    def draft(self, resume_key: str | None = None) -> Iterator[Path]:
        """With a `resume_key`, a draft that fails is kept for the next one with that key."""
        home = self.folder / PRIVATE / ("draft" if resume_key is None else "resumable")
        draft = home / self.folder.resolve().name
        start = self._begin(home, draft, resume_key)
        try:
            yield draft
        except BaseException:
            if resume_key is None or stamps(draft, self.entries) == start:
                shutil.rmtree(home, ignore_errors=True)
            raise
        end = stamps(draft, self.entries)
        if end != start:
            journal = {
                "draft": draft.relative_to(self.folder).as_posix(),
                "replace": [name for name in end if end[name] != start.get(name)],
                "delete": [name for name in start if name not in end],
            }
            write_json(self._journal, journal)
            self.finish()
        shutil.rmtree(home, ignore_errors=True)

    def is_unfinished(self) -> bool:
        return self._journal.exists()

    def finish(self) -> None:
        """Carry out the journal. Every step can be repeated."""
        if not self.is_unfinished():
            return
        with reading(self._journal):
            journal = read_json(self._journal)
            draft = self._inside(journal["draft"])
            moves = [(draft / name, self._inside(name)) for name in journal["replace"]]
            doomed = [self._inside(name) for name in journal["delete"]]
        for source, target in moves:
            if source.exists():
                target.parent.mkdir(parents=True, exist_ok=True)
                source.replace(target)
        for path in doomed:
            path.unlink(missing_ok=True)
            with suppress(OSError):  # Only folders that are now empty go.
                os.removedirs(path.parent)
        self._journal.unlink()

    def _begin(self, home: Path, draft: Path, resume_key: str | None) -> Stamps:
        """Make the draft, or take up an earlier one. Returns its stamps as it was made."""
        originals, note = stamps(self.folder, self.entries), home / ".start.json"
        key = fingerprint([resume_key, originals])
        with suppress(DamagedFile):
            if resume_key is not None and (saved := read_json(note))["key"] == key:
                Transactions(draft, self.entries).finish()
                return saved["stamps"]
        shutil.rmtree(home, ignore_errors=True)
        draft.mkdir(parents=True)
        for name in originals:
            with suppress(FileNotFoundError):
                _link(self.folder / name, draft / name)
        start = stamps(draft, self.entries)
        if resume_key is not None:
            write_json(note, {"key": key, "stamps": start})
        return start

    def _inside(self, name: str) -> Path:
        """A run may come from a stranger, so its journal must not reach other files."""
        path = self.folder / name
        if not path.resolve().is_relative_to(self.folder.resolve()):
            raise DamagedFile(self._journal)
        return path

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
    try:
        target.hardlink_to(source)
    except OSError:  # FAT and some network drives have no hard links.
        shutil.copy2(source, target)
