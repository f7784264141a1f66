"""Decides which labels are one class, and refuses those that cannot be classes."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import replace

from ...errors import StackfoldError, some
from ..dataset import TEST, VALIDATION, Row
from .names import means_images, means_unlabelled, squeezed, tidy

MAX_CLASSES = 2000

_FILLERS = {"", "all", "unknown", "none", "dummy", "test", "hidden"}
_QUOTED_LIST = re.compile(r"""\[\s*(["']).*\1\s*,\s*\1.*\1\s*\]|\[\s*\d+\s*,[\d\s,]+\]""")


def refuse_too_many(classes: Collection[object]) -> None:
    if len(classes) > MAX_CLASSES:
        raise StackfoldError(
            f"The data has {len(classes):,} classes, and the limit is {MAX_CLASSES:,}. "
            f"Check that these are the labels: {some(classes, 3)}."
        )


def unify_labels(rows: list[Row], label_case: str) -> list[Row]:
    rows = _with_usual_spaces(rows)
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


def _with_usual_spaces(rows: list[Row]) -> list[Row]:
    """Labels that look the same, as with a no-break space, all take the commonest form."""
    usual: dict[str, str] = {}
    forms = {
        label: usual.setdefault(" ".join(tidy(label).split()), tidy(label))
        for label, _ in Counter(row.label for row in rows).most_common()
    }
    return [r if forms[r.label] == r.label else replace(r, label=forms[r.label]) for r in rows]


def without_filler_labels(rows: list[Row]) -> list[Row]:
    """A test set whose only label is 'unknown', -1 or the like, and is no class, is unlabelled."""
    by_split = defaultdict(set)
    for row in rows:
        by_split[row.split].add(row.label)
    hidden = set()
    for split in by_split.keys() & {TEST, VALIDATION}:
        labels = by_split[split] - {""}
        classes = set().union(*(by_split[other] for other in by_split.keys() - {TEST, VALIDATION}))
        if len(labels) == 1 and not labels & classes and _is_filler(*labels):
            hidden.add(split)
    return [replace(row, label="") if row.split in hidden else row for row in rows]


def _is_filler(label: str) -> bool:
    is_named = squeezed(label) in _FILLERS or means_unlabelled(label) or means_images(label)
    return is_named or label in ("-1", "-1.0")


def several_labels(finding: str, with_single: str) -> StackfoldError:
    return StackfoldError(
        f"{finding}. Multi-label data is not supported: give each image one class, or pass "
        f"--task single to {with_single}."
    )


def one_label_each(rows: list[Row], task: str) -> list[Row]:
    """A table may give an image several labels on several rows, or as a list in one cell."""
    first_listing: dict[object, Row] = {}
    conflicts = set()
    for row in rows:
        if row.label and not row.skipped:
            first = first_listing.setdefault(row.path, row)
            if first.label != row.label:
                if task != "single":
                    name = row.id if row.id == first.id else f"{row.path} ({first.id}, {row.id})"
                    finding = f"{name} is listed as both '{first.label}' and '{row.label}'"
                    raise several_labels(finding, "leave out such images")
                conflicts.add(row.path)
    if task != "single":
        _refuse_lists({row.label: row for row in reversed(first_listing.values())})
    return [replace(r, skipped="has several labels") if r.path in conflicts else r for r in rows]


def _refuse_lists(examples: dict[str, Row]) -> None:
    def parts_known(label: str, separators: str) -> list[bool]:
        parts = [part.strip(" '\"") for part in re.split(separators, label.strip("[]"))]
        if len(parts) == 1:
            return [False]
        return [part in examples or f"['{part}']" in examples for part in parts]

    lists = [
        label
        for label in examples
        if any(parts_known(label, "[;|]"))
        or all(parts_known(label, ","))
        or _QUOTED_LIST.search(label[:1000])
    ]
    # 'Apple Juice' beside 'Apple' and 'Juice' can be a class, but several such labels are lists.
    spaced = [label for label in examples if all(parts_known(label, " +"))]
    if lists := lists or (spaced if len(spaced) > 2 else []):
        finding = f"{examples[lists[-1]].id} seems to have several labels: '{lists[-1]}'"
        raise several_labels(finding, "take each cell as the name of one class")
