"""Finds the file that a table's cell stands for."""

import filecmp
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from ...errors import StackfoldError, some
from ...settings.data import DataSettings
from ..dataset import TEST, TRAIN
from ..images.decode import IMAGE_SUFFIXES
from .folders import walk
from .names import filtered_out, split_mentioned, split_named, tidy

#: Files, each under its path from the folder that is searched.
Files = Iterable[tuple[str, Path]]
_Parts = tuple[str, ...]

_LONGEST_PATH = 1000
# Label Studio serves local files through a query, and puts a hash before the name of an upload.
_SERVED = re.compile(r"^.*\?d=|\?.*$")
_UPLOAD_HASH = re.compile(r"(?<=/)[0-9a-f]{8}-(?=[^/]+$)")


class ImageFinder:
    """Looks for a name where it says, and then among the ends of all the paths in the data.

    The data is `--images`, or else `root`. It is only walked if a name is not where it says.
    Case, extension and leading zeros are ignored only where the exact name is not found.
    """

    def __init__(self, root: Path, settings: DataSettings, listed: Files | None = None) -> None:
        """`listed` are the files to search among, if they are known already."""
        if settings.images and not Path(settings.images).is_dir():
            raise StackfoldError(f"--images {settings.images} is not a folder.")
        self.searched = Path(settings.images or root)
        self._root, self._settings = root, settings
        self._listed = listed
        self._listings: dict[Path, dict[str, list[Path]]] = {}
        self._bases: dict[Path, list[Path]] = {}
        self._found_by_search: set[Path] = set()

    def find(self, name: str, beside: Path, splits: Sequence[str] = ()) -> Path | None:
        """The file that `name` stands for in a table in the folder `beside`, if there is one.

        The row's likely `splits` decide between train/1.jpg and test/1.jpg.
        """
        matches = self._candidates(name, beside)
        if len(matches) > 1:
            matches = [path for path in matches if not self.skipped(name, path)] or matches[:1]
        for split in splits:
            if split and len(matches) > 1:
                matches = [path for path in matches if self._split_of(path) == split] or matches
        # Some downloads hold a folder twice.
        if not all(filecmp.cmp(matches[0], path, shallow=False) for path in matches[1:]):
            top = os.path.commonpath([path.parent for path in matches])
            raise StackfoldError(
                f"'{name}' could be {some(path.relative_to(top).as_posix() for path in matches)} "
                f"in {top or '.'}. Write more of its path in the table, or leave the wrong "
                "files out with --exclude."
            )
        return matches[0] if matches else None

    def skipped(self, name: str, path: Path) -> str:
        """Why the user's patterns leave out the file that was found for `name`."""
        found = self._files[path] if path in self._found_by_search else path.name
        return filtered_out(self._settings, name, found)

    def is_near(self, name: str, beside: Path) -> bool:
        """Whether a file of this name is found without a search."""
        names = (name, *(spelling.rpartition("/")[2] for spelling in _spellings(name)))
        return any(self._where_it_says(name, beside) for name in dict.fromkeys(names) if name)

    def knows(self, name: str, beside: Path) -> bool:
        return bool(name) and bool(self._candidates(name, beside))

    def ends_a_path(self, name: str, beside: Path) -> bool:
        """Whether all of `name` is the end of a file's path, and not just its last part."""
        end = "/" + tidy(name).replace("\\", "/").removeprefix("./").lstrip("/").casefold()
        paths = (tidy(path.absolute().as_posix()) for path in self._candidates(name, beside))
        return any(path.casefold().endswith(end) for path in paths)

    def _candidates(self, name: str, beside: Path) -> list[Path]:
        if matches := self._where_it_says(name, beside):
            return matches
        matches = next(filter(None, map(self._ending_like, _spellings(name))), [])
        self._found_by_search.update(matches)
        return matches

    def _where_it_says(self, name: str, beside: Path) -> list[Path]:
        if beside not in self._bases:
            first = [self.searched] if self._settings.images else []
            bases = [*first, beside, beside / "images", self._root, self._root / "images"]
            self._bases[beside] = [base for base in dict.fromkeys(bases) if base.is_dir()]
        places = [base / name[:_LONGEST_PATH].replace("\\", "/") for base in self._bases[beside]]
        # Unlike Path, os.path takes any text.
        if exact := next(filter(os.path.isfile, places), None):
            return [exact]
        alike = (list(filter(os.path.isfile, self._in_folder(path))) for path in places)
        return next(filter(None, alike), [])

    def _in_folder(self, path: Path) -> list[Path]:
        if path.parent not in self._listings:
            by_key = self._listings[path.parent] = {}
            with suppress(OSError, ValueError):
                for entry in sorted(path.parent.iterdir()):
                    for key in _keys_of_file(entry.name):
                        by_key.setdefault(key, []).append(entry)
        listing = self._listings[path.parent]
        return next((listing[key] for key in _keys_of_cell(path.name) if key in listing), [])

    def _ending_like(self, name: str) -> list[Path]:
        """The files whose paths share the longest end with `name`."""
        folders, file = _folders_and_file(name)
        for start in range(len(folders) + 1):
            for key in _keys_of_cell(file):
                if matches := self._ends.get((*folders[start:], key)):
                    is_other = start and self._is_namesake(matches[0], folders[start - 1 :])
                    return [] if is_other else matches
        return []

    def _is_namesake(self, path: Path, folders: _Parts) -> bool:
        """If cat/1.jpg or train/1.jpg is missing, dog/1.jpg or test/1.jpg does not stand in."""
        splits = {split_named(folders[0]), self._split_of(path)}
        return folders in self._folder_ends or splits == {TRAIN, TEST}

    def _split_of(self, path: Path) -> str:
        folders = self._files.get(path, "").split("/")[:-1]
        return next(filter(None, map(split_mentioned, reversed(folders))), "")

    @cached_property
    def _files(self) -> dict[Path, str]:
        files = walk(self.searched, skip_forbidden=True) if self._listed is None else self._listed
        return {path: name for name, path in files}

    @cached_property
    def _ends(self) -> dict[_Parts, list[Path]]:
        ends = defaultdict(list)
        for path, name in self._files.items():
            folders, file = _folders_and_file(name)
            for key in _keys_of_file(file):
                for start in range(len(folders) + 1):
                    ends[*folders[start:], key].append(path)
        return dict(ends)

    @cached_property
    def _folder_ends(self) -> set[_Parts]:
        folders = {_folders_and_file(name)[0] for name in self._files.values()}
        return {folder[start:] for folder in folders for start in range(len(folder))}


def _spellings(name: str) -> Iterable[str]:
    relative = name[:_LONGEST_PATH].replace("\\", "/")
    served = unquote(_SERVED.sub("", relative))
    return dict.fromkeys((relative, served, _UPLOAD_HASH.sub("", served)))


def _folders_and_file(name: str) -> tuple[_Parts, str]:
    *folders, file = name.split("/")
    return tuple(tidy(folder).casefold() for folder in folders if folder not in ("", ".")), file


def _keys_of_file(name: str) -> Iterator[str]:
    name = tidy(name)
    stem, suffix = os.path.splitext(name)  # noqa: PTH122 (faster)
    is_image = suffix.lower() in IMAGE_SUFFIXES
    for spelling in (name, stem.strip()) if is_image else (name,):
        yield f"exact:{spelling}"
        yield f"loose:{spelling.casefold()}"
    if is_image and stem.isdecimal():
        yield f"number:{stem.lstrip('0')}"


def _keys_of_cell(name: str) -> tuple[str, ...]:
    name = tidy(name)
    # A spreadsheet turns the id 007 into 7, and pandas turns 7 into 7.0.
    number = name.removesuffix(".0").lstrip("0") if name else "none"
    return f"exact:{name}", f"loose:{name.casefold()}", f"number:{number}"
