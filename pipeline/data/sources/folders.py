"""Lists the files below a folder."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ..images.decode import IMAGE_SUFFIXES, looks_like_image
from .formats import TABLE_SUFFIXES
from .names import tidy

_LITTER = {"__macosx", "@eadir", "$recycle.bin", "dicomdir"}
_NOTES = {".db", ".ini", ".json", ".md", ".pdf", ".xml", ".xmp", ".zip", *TABLE_SUFFIXES}
# Listed all the same, so that the user hears that they were left out.
_UNREAD_FORMATS = {".exr", ".jxl", ".psd", ".svg", ".tga"}


@dataclass(frozen=True)
class Listing:
    """A folder's files in order of name, each under its path from `root`, written with '/'."""

    root: Path
    images: dict[str, Path]
    others: dict[str, Path]

    @classmethod
    def of(cls, root: Path) -> "Listing":
        listing = cls(root, {}, {})
        for name, path in walk(root):
            (listing.images if _is_image(path) else listing.others)[name] = path
        return listing


def image_files(folder: Path) -> Iterator[Path]:
    return (path for _, path in walk(folder) if _is_image(path))


def walk(root: Path, skip_forbidden: bool = False) -> Iterator[tuple[str, Path]]:
    """Every visible file with its path from `root`. Links are followed, but not in circles."""

    def below(folder: Path, prefix: str, ancestors: frozenset[Path]) -> Iterator[tuple[str, Path]]:
        real = folder.resolve()
        if real in ancestors or (skip_forbidden and not os.access(folder, os.R_OK | os.X_OK)):
            return
        with os.scandir(folder) as entries:
            ordered = sorted(entries, key=lambda entry: tidy(entry.name))
        for entry in ordered:
            if entry.name.startswith(".") or entry.name.casefold() in _LITTER:
                continue
            if entry.is_dir():
                yield from below(folder / entry.name, f"{prefix}{entry.name}/", ancestors | {real})
            else:
                yield prefix + entry.name, folder / entry.name

    return below(root, "", frozenset())


def _is_image(path: Path) -> bool:
    suffix = path.suffix.lower()
    if suffix in IMAGE_SUFFIXES or suffix in _UNREAD_FORMATS:
        return True
    # Scanners name their files IM0001 or 1.2.840.IMA, and browsers photo.jpg_large.
    return suffix not in _NOTES and path.is_file() and looks_like_image(path)
