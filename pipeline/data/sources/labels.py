"""Decides which labels are one class, and refuses those that cannot be classes."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import replace

from ...errors import StackfoldError, some
from ..dataset import TEST, Row
from .names import tidy

MAX_CLASSES = 2000

_MULTI_LABEL = "Multi-label data is not supported: give each image one class."


def refuse_too_many(classes: Collection[object]) -> None:
    if len(classes) > MAX_CLASSES:
        raise StackfoldError(
            f"The data has {len(classes):,} classes, and the limit is {MAX_CLASSES:,}. "
            f"Check that these are the labels: {some(classes, 3)}."
        )


def unify_labels(rows: list[Row], label_case: str) -> list[Row]:
    rows = [replace(row, label=tidy(row.label)) for row in rows]
    uses: Counter[str] = Counter()
    for row in rows:
        if row.label and not row.skipped:
            uses[row.label] += row.split != TEST
    refuse_too_many(uses)
    spellings = defaultdict(list)
    for label in sorted(uses, key=lambda label: (-uses[label], label)):
        spellings[label.casefold()].append(label)
    clashes = [" / ".join(labels) for labels in spellings.values() if len(labels) > 1]
    if clashes and label_case == "refuse":
        raise StackfoldError(
            f"Some labels differ only in letter case: {some(clashes)}. Pass --label-case merge if "
            "they are one class, or --label-case keep if they are different classes."
        )
    if label_case == "merge":
        usual = {label: labels[0] for labels in spellings.values() for label in labels}
        return [replace(row, label=usual.get(row.label, row.label)) for row in rows]
    return rows


def refuse_multi_label(rows: list[Row]) -> None:
    """A table lists several labels in one cell, or one image on several rows."""
    first_use: dict[str, Row] = {}
    first_listing: dict[object, Row] = {}
    for row in rows:
        if row.label and not row.skipped:
            first_use.setdefault(row.label, row)
            first = first_listing.setdefault(row.path, row)
            if first.label != row.label:
                raise StackfoldError(
                    f"{row.id} is listed as both '{first.label}' and '{row.label}'. {_MULTI_LABEL}"
                )

    def parts_known(label: str, separators: str) -> list[bool]:
        parts = [part.strip(" '\"") for part in re.split(separators, label.strip("[]"))]
        return (
            [part in first_use or f"['{part}']" in first_use for part in parts]
            if len(parts) > 1
            else [False]
        )

    lists = [
        label
        for label in first_use
        if any(parts_known(label, "[;|]")) or all(parts_known(label, ","))
    ]
    # 'Apple Juice' beside 'Apple' and 'Juice' can be a class, but several such labels are lists.
    spaced = [label for label in first_use if all(parts_known(label, " +"))]
    if lists := lists or (spaced if len(spaced) > 2 else []):
        raise StackfoldError(
            f"{first_use[lists[0]].id} has several labels: '{lists[0]}'. {_MULTI_LABEL} If that "
            "is the name of one class, join its words with '_'."
        )
