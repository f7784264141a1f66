"""The fields that a path gives: one for each level of folders, and each part of the file's name."""

import re
from collections.abc import Sequence

#: The file's name without its extension.
STEM = "file stem"
_FOLDER, _PART = "folder level", "name part"


def path_fields(folders: Sequence[str], stem: str) -> dict[str, str]:
    """`folders` are those on the image's way from the data's root."""
    fields = {f"{_FOLDER} {n}": folder for n, folder in enumerate(folders, 1)}
    if stem:
        fields[STEM] = stem
    return fields | {f"{_PART} {n}": part for n, part in enumerate(name_parts(stem), 1)}


def name_parts(stem: str) -> list[str]:
    """'p17_left-2' has the parts 'p17', 'left' and '2'."""
    return re.findall(r"[^\W_]+", stem)


def is_folder_level(field: str) -> bool:
    return bool(re.fullmatch(rf"{_FOLDER} \d+", field))


def is_name_part(field: str) -> bool:
    return bool(re.fullmatch(rf"{_PART} \d+", field))


def is_column(field: str) -> bool:
    """Whether a field is a table's column, and so is named by its header."""
    return not (field == STEM or is_folder_level(field) or is_name_part(field))
