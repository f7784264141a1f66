"""Lists the files below a folder."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path

from ..images.decode import IMAGE_SUFFIXES, looks_like_image
from .formats import TABLE_SUFFIXES
from .names import tidy

_LITTER = {"__macosx", "@eadir", "$recycle.bin", "dicomdir"}
_OWN_PICTURES = ".gradcam."  # What `explain` draws.
_NOTES = {".db", ".ini", ".json", ".md", ".pdf", ".xml", ".xmp", ".zip", *TABLE_SUFFIXES}
# Listed all the same, so that the user hears that they were left out.
_UNREAD_FORMATS = {".exr", ".jxl", ".psd", ".svg", ".tga"}


def image_files(folder: Path) -> Iterator[Path]:
    return (path for _, path in walk(folder) if is_image(path))


def walk(root: Path, skip_forbidden: bool = False) -> Iterator[tuple[str, Path]]:
    """Every file with its path from `root`, in order of name, but for litter and our own output.

    Links are followed, but not in circles.
    """

    def below(folder: Path, prefix: str, ancestors: frozenset[Path]) -> Iterator[tuple[str, Path]]:
        try:
            real, names = folder.resolve(), sorted(os.listdir(folder), key=tidy)  # noqa: PTH208
        except OSError:
            if skip_forbidden:
                return
            raise
        if real in ancestors or (prefix and is_own_folder(names)):
            return
        for name in names:
            if name.startswith(".") or name.casefold() in _LITTER or _OWN_PICTURES in name:
                continue
            if os.path.isdir(path := folder / name):  # noqa: PTH112 (never raises)
                yield from below(path, f"{prefix}{name}/", ancestors | {real})
            else:
                yield prefix + name, path

    return below(root, "", frozenset())


def is_own_folder(names: Collection[str]) -> bool:
    """Whether a folder with these entries is a run, or holds other results of ours."""
    return ".stackfold" in names or ("samples.csv" in names and "excluded.csv" in names)


def is_image(path: Path) -> bool:
    suffix = path.suffix.lower()
    if suffix in IMAGE_SUFFIXES or suffix in _UNREAD_FORMATS:
        return True
    # Scanners name their files IM0001 or 1.2.840.IMA, and browsers photo.jpg_large.
    return suffix not in _NOTES and path.is_file() and looks_like_image(path)
