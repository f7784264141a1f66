"""Finds the file that a table's cell stands for."""

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from ...errors import StackfoldError, some
from ..images.decode import IMAGE_SUFFIXES
from .names import tidy


class ImageFinder:
    """Tries the name as written, then without regard to extension, case or leading zeros."""

    def __init__(self, folders: Sequence[Path]) -> None:
        self.folders = folders
        self._listings: dict[Path, dict[str, list[Path]]] = {}

    def find(self, name: str) -> Path:
        """The file, or the first place where it would have been."""
        relative = Path(name.replace("\\", "/"))
        candidates = [folder / relative for folder in self.folders]
        for path in candidates:
            if os.path.isfile(path):  # noqa: PTH113 (unlike Path, it takes any text)
                return path
        for path in candidates:
            matches = self._matches(path)
            if len(matches) > 1:
                raise StackfoldError(
                    f"'{name}' could be {some(match.name for match in matches)} in "
                    f"{path.parent}. Write the whole file name in the table."
                )
            if matches:
                return matches[0]
        return candidates[0]

    def _matches(self, path: Path) -> list[Path]:
        listing = self._listing(path.parent)
        name = tidy(path.name)
        # A spreadsheet turns the id 007 into 7.
        keys = (f"exact:{name}", f"loose:{name.casefold()}", f"number:{name.lstrip('0')}")
        return next((listing[key] for key in keys if key in listing), [])

    def _listing(self, folder: Path) -> dict[str, list[Path]]:
        if folder not in self._listings:
            listing = defaultdict(list)
            for path in self._entries(folder):
                names = [tidy(path.name)]
                if path.suffix.lower() in IMAGE_SUFFIXES:
                    names.append(stem := tidy(path.stem))
                    if stem.isdecimal():
                        listing[f"number:{stem.lstrip('0')}"].append(path)
                for name in names:
                    listing[f"exact:{name}"].append(path)
                    listing[f"loose:{name.casefold()}"].append(path)
            self._listings[folder] = dict(listing)
        return self._listings[folder]

    def _entries(self, folder: Path) -> list[Path]:
        try:
            return sorted(folder.iterdir())
        except (OSError, ValueError):
            # Folders too may be spelled in another case or Unicode form.
            others = [] if folder == folder.parent else self._matches(folder)
            return sorted(others[0].iterdir()) if len(others) == 1 and others[0].is_dir() else []
