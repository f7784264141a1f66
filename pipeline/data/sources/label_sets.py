"""Decides whether images have one label each or several, and brings the rows into that form.

Several labels can come as 0/1 columns, as a list in one cell, or as one image on several rows.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable
from dataclasses import replace

from ...errors import StackfoldError, some
from ...tasks.multilabel import NONE, SEPARATOR, UNKNOWN_MARK, join, split
from ..dataset import TEST, VALIDATION, Row
from .names import means_unlabelled

_QUOTED_LIST = re.compile(r"""\[\s*(["']).*\1\s*,\s*\1.*\1\s*\]|\[\s*\d+\s*,[\d\s,]+\]""")
_SPACES = " +"
_WORDS_FOR_NONE = {NONE, "none", "[]", "-"}
#: Up to this share of the rows may be gaps or slips in single-label data. More are meant.
_STRAY_SHARE = 0.1


def settle_task(rows: list[Row], task: str, is_from_table: bool) -> list[Row]:
    """Afterwards, either every row is a set of labels or none is."""
    is_asked = task == "multilabel"
    if any(row.is_multilabel for row in rows):
        rows = _without_unmarked_test_set(rows)
        if is_asked or (task == "auto" and not _are_one_hot(rows)):
            return _from_flags(rows)
        return [_as_one_class(row, is_one_hot=task == "auto") for row in rows]
    if not is_from_table:
        return _from_cells(rows, None) if is_asked else rows
    cells = {row.label for row in rows if not row.skipped} - {""}
    separator = list_separator(cells, is_asked)
    if separator == _SPACES and task == "auto":
        raise StackfoldError(
            f"Labels such as '{max(cells, key=lambda cell: (cell.count(' '), cell))}' may be one "
            "class each, or lists with spaces. Pass --task single or --task multilabel."
        )
    return _from_cells(rows, separator) if is_asked or (separator and task == "auto") else rows


def list_separator(cells: Collection[str], is_sure: bool = False) -> str | None:
    """The pattern that parts these cells, if some are lists. A class's name may hold one too."""

    def parts_known(cell: str, separator: str) -> list[bool]:
        parts = _parts(cell, separator)
        return [part in cells or f"['{part}']" in cells for part in parts] if parts[1:] else [False]

    if any(_QUOTED_LIST.search(cell[:1000]) for cell in cells):
        return ","
    if any(re.search("[;|]", c) if is_sure else any(parts_known(c, "[;|]")) for c in cells):
        return "[;|]"
    if any("," in cell if is_sure else all(parts_known(cell, ",")) for cell in cells):
        return ","
    # 'Apple Juice' beside 'Apple' and 'Juice' can be a class, but several such labels may be lists.
    n_spaced = sum(all(parts_known(cell, _SPACES)) for cell in cells)
    return _SPACES if n_spaced > (0 if is_sure else 2) else None


def parse_set(cell: str, separator: str | None = "[;|]") -> str:
    """A cell as a set of labels, in which '?rust' means that rust is unknown."""
    if cell.casefold() in _WORDS_FOR_NONE:
        return NONE
    parts = _parts(cell, separator) if separator else [cell]
    present, unknown = split(SEPARATOR.join(parts))
    return join(present, set(unknown) - set(present)) if parts else NONE


def refuse_reserved_names(names: Iterable[str]) -> None:
    if bad := [n for n in names if SEPARATOR in n or n.startswith(UNKNOWN_MARK) or n == NONE]:
        raise StackfoldError(
            f"The name of a 0/1 column cannot hold '{SEPARATOR}', begin with '{UNKNOWN_MARK}', or "
            f"be '{NONE}'. Rename {some(map(repr, bad))}."
        )


def merge_listings(rows: list[Row], task: str, image_of: Callable[[Row], Hashable]) -> list[Row]:
    """An image that is listed under different labels has them all, or is a mistake."""
    listings = defaultdict(list)
    for row in rows:
        if row.label and not row.skipped:
            listings[image_of(row)].append(row)
    differing = {key: same for key, same in listings.items() if len({r.label for r in same}) > 1}
    if not differing:
        return rows
    if task in ("single", "ordinal"):
        return [
            replace(r, skipped="has several labels") if image_of(r) in differing else r
            for r in rows
        ]
    if not rows[0].is_multilabel:
        if len(differing) <= max(2, _STRAY_SHARE * len(listings)):
            first, *others = next(iter(differing.values()))
            other = next(row for row in others if row.label != first.label)
            name = first.id if first.id == other.id else f"{first.path} ({first.id}, {other.id})"
            raise StackfoldError(
                f"{name} is listed as both '{first.label}' and '{other.label}'. Correct that, or "
                "pass --task multilabel if images can have several labels, or --task single to "
                "leave out such images."
            )
        return merge_listings(_from_cells(rows, None), task, image_of)

    merged = []
    for row in rows:
        same = differing.get(image_of(row), []) if row.label and not row.skipped else []
        if not same:
            merged.append(row)
        elif row is next(other for other in same if other.split == row.split):
            label = parse_set(SEPARATOR.join(other.label for other in same if other.label != NONE))
            merged.append(replace(row, label=label))
    return merged


def _parts(cell: str, separator: str) -> list[str]:
    parts = (part.strip(" '\"") for part in re.split(separator, cell.strip("[]")))
    return [part for part in parts if part]


def _without_unmarked_test_set(rows: list[Row]) -> list[Row]:
    """A test set of nothing but zeros or blanks, as in competitions, is unlabelled."""
    hidden = {TEST, VALIDATION} - {row.split for row in rows if split(row.label)[0]}
    return [replace(row, label="") if row.split in hidden else row for row in rows]


def _are_one_hot(rows: list[Row]) -> bool:
    counts = [len(split(row.label)[0]) for row in rows if row.label and not row.skipped]
    n_zeros = sum(row.label == NONE for row in rows if not row.skipped)
    return max(counts, default=0) <= 1 and n_zeros <= max(1, _STRAY_SHARE * len(counts))


def _from_flags(rows: list[Row]) -> list[Row]:
    classes = {name for row in rows for name in split(row.label)[0]}

    def settled(row: Row) -> Row:
        present, unknown = split(row.label)
        if unknown and not present and classes <= set(unknown):
            return replace(row, label="", skipped=row.skipped or "has no known label")
        return _unless_marked_unlabelled(row)

    return [replace(settled(row), is_multilabel=True) for row in rows]


def _as_one_class(row: Row, is_one_hot: bool) -> Row:
    """In one-hot data, one label that is present settles all the others."""
    if not row.is_multilabel:
        return row
    present, unknown = split(row.label)
    row = replace(_unless_marked_unlabelled(row), is_multilabel=False)
    if len(present) > 1 or (unknown and not is_one_hot):
        reason = "has several labels" if len(present) > 1 else "has an uncertain label"
        return replace(row, label="", skipped=row.skipped or reason)
    return replace(row, label=present[0] if present and row.label else "")


def _unless_marked_unlabelled(row: Row) -> Row:
    if any(map(means_unlabelled, split(row.label)[0])):  # Roboflow's column 'Unlabeled'
        return replace(row, label="", skipped=row.skipped or "is marked as unlabelled")
    return row


def _from_cells(rows: list[Row], separator: str | None) -> list[Row]:
    """Blank cells are gaps, unless they are many and no word is used for 'none'."""
    labelled = {row.split for row in rows if row.label}
    sets = {cell: parse_set(cell, separator) for cell in {row.label for row in rows} - {""}}
    cells = [row.label for row in rows if row.split in labelled and not row.skipped]
    if separator and cells.count("") > _STRAY_SHARE * len(cells) and NONE not in sets.values():
        sets[""] = NONE
    return [
        replace(
            row, label=sets.get(row.label, "") if row.split in labelled else "", is_multilabel=True
        )
        for row in rows
    ]
