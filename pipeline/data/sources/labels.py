"""Decides which labels are one class, and refuses those that cannot be classes."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace

from ...errors import StackfoldError, some
from ...tasks import multilabel
from ..dataset import TEST, VALIDATION, Row
from .names import means_images, means_unlabelled, squeezed, tidy

MAX_CLASSES = 2000

_FILLERS = {"", "all", "unknown", "none", "dummy", "test", "hidden"}


def refuse_too_many(classes: Collection[object], limit: int = MAX_CLASSES) -> None:
    if len(classes) > limit:
        raise StackfoldError(
            f"The data has {len(classes):,} classes, and the limit is {limit:,}. "
            f"Check that these are the labels: {some(classes, 3)}."
        )


def unify_labels(rows: list[Row], label_case: str) -> list[Row]:
    """Give each class one spelling, also within sets of labels."""
    rows = _renamed(rows, _with_usual_spaces(Counter(n for row in rows for n in _names_in(row))))
    uses: Counter[str] = Counter()
    for row in rows:
        for name in () if row.skipped else _names_in(row):
            uses[name] += row.split != TEST
    is_multilabel = any(row.is_multilabel for row in rows)
    refuse_too_many(uses, multilabel.MAX_LABELS if is_multilabel else MAX_CLASSES)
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
        return _renamed(rows, {name: names[0] for names in spellings.values() for name in names})
    return rows


def _names_in(row: Row) -> list[str]:
    if row.is_multilabel:
        return [name for names in multilabel.split(row.label) for name in names]
    return [row.label] if row.label else []


def _renamed(rows: list[Row], names: Mapping[str, str]) -> list[Row]:
    def renamed(row: Row) -> Row:
        if row.is_multilabel and row.label:
            parts = (
                [names.get(name, name) for name in part] for part in multilabel.split(row.label)
            )
            return replace(row, label=multilabel.join(*parts))
        return replace(row, label=names.get(row.label, row.label))

    return rows if all(old == new for old, new in names.items()) else list(map(renamed, rows))


def _with_usual_spaces(uses: Counter[str]) -> dict[str, str]:
    """Labels that look the same, as with a no-break space, all take the commonest form."""
    usual: dict[str, str] = {}
    return {
        label: usual.setdefault(" ".join(tidy(label).split()), tidy(label))
        for label, _ in uses.most_common()
    }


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
