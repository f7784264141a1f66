"""Reads class folders, with or without split folders above them."""

from pathlib import Path

from stackfold.data.dataset import TEST, TRAIN, Row
from stackfold.data.decode import IMAGE_SUFFIXES
from stackfold.errors import StackfoldError


def image_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.suffix.lower() in IMAGE_SUFFIXES)


def read_folder(root: Path) -> list[Row]:
    has_splits = (root / TRAIN).is_dir()
    rows = []
    for path in image_files(root):
        parts = path.relative_to(root).parts
        split, below = (parts[0], parts[1:]) if has_splits else ("", parts)
        if len(below) > 1 and split in ("", TRAIN, TEST):
            rows.append(Row("/".join(parts), path, below[0], split=split))
    if not rows:
        raise StackfoldError(f"{root} holds no class folders with images.")
    return rows
