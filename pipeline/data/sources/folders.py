"""Reads class folders, with or without split folders above them."""

import re
from collections.abc import Iterator
from pathlib import Path

from ...errors import StackfoldError, some
from ...settings.data import DataSettings
from ...utils.log import logger
from ..dataset import TEST, TRAIN, Row
from ..images.decode import IMAGE_SUFFIXES, looks_like_image
from .names import filtered_out, split_named, squeezed, tidy

_LITTER = {"__macosx", "@eadir", "$recycle.bin", "dicomdir"}
_NOTES = {".csv", ".db", ".ini", ".json", ".md", ".pdf", ".txt", ".xml", ".xmp"}
# Listed all the same, so that the user hears that they were left out.
_UNREAD_FORMATS = {".exr", ".jxl", ".psd", ".svg", ".tga"}
# What people call the single folder that Keras needs around unlabelled images.
_NO_CLASS = {"unknown", "unlabelled", "unlabeled", "images", "all"}

Parts = tuple[str, ...]


def image_files(folder: Path, ancestors: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Every image below `folder`, in order of name. Links are followed, but not in circles."""
    if (real := folder.resolve()) in ancestors:
        return
    for path in sorted(folder.iterdir(), key=lambda path: tidy(path.name)):
        if path.name.startswith(".") or path.name.casefold() in _LITTER:
            continue
        if path.is_dir():
            yield from image_files(path, ancestors | {real})
        elif _is_image(path):
            yield path


def _is_image(path: Path) -> bool:
    suffix = path.suffix.lower()
    if suffix in IMAGE_SUFFIXES or suffix in _UNREAD_FORMATS:
        return True
    # Scanners name their files IM0001 or 1.2.840.IMA, and browsers photo.jpg_large.
    return suffix not in _NOTES and path.is_file() and looks_like_image(path)


def read_folder(root: Path, settings: DataSettings) -> list[Row]:
    files = {path.relative_to(root).as_posix(): path for path in image_files(root)}
    skipped = {name: filtered_out(settings, name) for name in files}
    kept = {name: tuple(name.split("/")) for name in files if not skipped[name]}
    if not kept:
        cause = "that the include and exclude patterns keep" if files else "in a supported format"
        raise StackfoldError(f"{root} holds no images {cause}.")

    # Unpacking an archive often leaves one folder around everything.
    while len({parts[0] for parts in kept.values()}) == 1 and min(map(len, kept.values())) > 2:
        root /= next(iter(kept.values()))[0]
        kept = {name: parts[1:] for name, parts in kept.items()}
        logger.info(f"Reading the folders in {root}")

    kept = _with_plain_split_names(kept)
    if _has_split_folders(root, list(kept.values())):
        places = _places_under_splits(kept)
    else:
        places = {name: ("", parts[0] if len(parts) > 1 else "") for name, parts in kept.items()}
    if not any(label for _, label in places.values()):
        raise StackfoldError(
            f"{root} has images but no class folders. Put each class's images in a folder of its "
            "own, or pass --data with a table of image and label."
        )
    rows = []
    for name, path in files.items():
        split, label = places.get(name, ("", ""))
        rows.append(Row(name, path, label, split=split, skipped=skipped[name]))
    return rows


def _with_plain_split_names(paths: dict[str, Parts]) -> dict[str, Parts]:
    """Two more layouts as train/ and test/: pets_train beside pets_test, and test among classes."""
    tops = {parts[0] for parts in paths.values() if len(parts) > 1}
    nested = [parts for parts in paths.values() if len(parts) > 2]
    splits = {
        top: next(filter(None, map(split_named, re.split(r"[ _.-]", top))), "") for top in tops
    }
    if nested and all(splits.values()) and len(set(splits.values())) > 1:
        renamed: dict[str, Parts] = {
            top: (top if split_named(top) else splits[top],) for top in tops
        }
    else:
        classes = {top for top in tops if not split_named(top)}
        if any(splits[top] == TRAIN for top in tops - classes) or not any(
            parts[0] not in classes and parts[1] in classes for parts in nested
        ):
            return paths
        renamed = {top: (TRAIN, top) for top in classes}
    return {name: (*renamed.get(top, (top,)), *below) for name, (top, *below) in paths.items()}


def _has_split_folders(root: Path, paths: list[Parts]) -> bool:
    """`train` and `valid` can also be classes, as among vehicles or banknotes."""
    nested = [parts for parts in paths if len(parts) > 1]
    splits = {parts[0]: split_named(parts[0]) for parts in nested}
    named = [folder for folder, split in splits.items() if split]
    training = [parts for parts in nested if splits[parts[0]] == TRAIN]
    if len(named) == len(splits) > 1:
        return True
    if not training or sum(len(parts) == 2 for parts in training) > len(training) / 2:
        return False
    if len(named) > 1 or len(splits) == 1:
        return True
    raise StackfoldError(
        f"In {root}, '{named[0]}' could be the training set or a class like "
        f"{some(sorted(splits.keys() - named), 3)}. For the training set, pass --data "
        f"{root / named[0]}. For a class, rename the folder."
    )


def _places_under_splits(paths: dict[str, Parts]) -> dict[str, tuple[str, str]]:
    """Each image's split and class. Outside the split folders it has neither."""
    places = {}
    for name, (top, *below) in paths.items():
        if below and (split := split_named(top)):
            if len(below) > 1 and below[0].casefold() == top.casefold():
                del below[0]  # train/train/cat, as archives unpack.
            places[name] = (split, below[0] if len(below) > 1 else "")
    classes = {label for split, label in places.values() if split == TRAIN}
    tested = {label for split, label in places.values() if split == TEST}
    if len(tested) == 1 and not tested & classes and squeezed(*tested) in _NO_CLASS:
        return {name: (s, "" if s == TEST else label) for name, (s, label) in places.items()}
    return places
