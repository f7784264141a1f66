"""Finds the user's own split in a table, whatever its column is called and however it is coded."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

from ...errors import StackfoldError, some
from ..dataset import TEST, TRAIN, VALIDATION
from .columns import Mark, Table, mark
from .names import split_mentioned, split_named, squeezed, words

_USUAL = re.compile(".*(split|partition|traintest|trainval).*|set|subset")
_MAY_BE_USUAL = re.compile("usage|dataset|.*(train|test).*")
_MAY_BE_CODED = re.compile("usage|use|dataset|phase|stage|mode|role|purpose|part")
# With any other word, as in 'test_result', a column of 0 and 1 may be about something else.
_AROUND_A_FLAG = re.compile(
    r"is|in|for|used?|as|of|the|my|only|final|official|flag|(sub)?set|split|fold|part|group|data|"
    r"(image|img|photo|sample|example|row|patient|subject|case)s?"
)
_ABBREVIATIONS = {"tr": TRAIN, "trn": TRAIN, "va": VALIDATION, "te": TEST, "tst": TEST}
_MOST_VALUES = 8
# Of two codes, the rarer is the test set only if it is clearly so.
_MOST_TESTED = 0.4
# Where nearly every row 'is valid', the word has its everyday meaning.
_MOST_VALIDATED = 0.8


def split_columns(table: Table, used: Collection[int]) -> list[int]:
    """The columns that hold the split. Several may each mark one part, as is_test does."""
    free = [column for column in range(len(table.header)) if column not in used]
    names = {column: squeezed(table.header[column]) for column in free}
    for holds_split in (
        lambda c: names[c] == "split" and not _flagged_split(table, c),
        lambda c: _USUAL.fullmatch(names[c]) and holds_split_words(table, c),
        lambda c: holds_split_words(table, c),
        lambda c: _flagged_split(table, c),
        lambda c: _USUAL.fullmatch(names[c]) and _holds_codes(table, c),
    ):
        if found := list(filter(holds_split, free)):
            return found
    return []


def may_hold_split(table: Table, column: int) -> bool:
    """Whether a column that is not evidently the split could still be one."""
    name, values = table.header[column], table.distinct(column)
    is_telling = (
        any(usual.fullmatch(squeezed(name)) for usual in (_USUAL, _MAY_BE_CODED))
        or split_mentioned(name)
        or any(map(split_mentioned, values))
    )
    return len(values) in (2, 3) if is_telling else len(values) == 2 and column in table.flags


def read_splits(table: Table, columns: Sequence[int], tested: str = "") -> list[str]:
    """Each row's split. `tested` is the value that marks the test set, if the user gave one."""
    if not columns:
        return table.values(None)
    if not tested and all(flagged := [_flagged_split(table, column) for column in columns]):
        return _read_flags(table, columns, flagged)

    column = table.only(list(columns), "that could be the split", "Choose with --split-from.")
    table.refuse_swallowed_lines(column)
    values = table.values(column)
    sizes = Counter(filter(None, values))
    if tested:
        splits = {v: TEST if v.casefold() == tested.casefold() else TRAIN for v in sizes}
        if TEST not in splits.values():
            raise StackfoldError(
                f"{table.path}: the column '{table.header[column]}' has no value '{tested}'. "
                f"It holds {some(sorted(sizes))}."
            )
    else:
        splits = _decoded(sizes) or {value: _split_of_cell(value) for value in sizes}
    for line, value in zip(table.lines, values, strict=True):
        if value and not splits[value]:
            name = table.header[column]
            raise StackfoldError(
                f"{table.path}, line {line}: the split '{value}' is none of train, validation and "
                f"test. The column '{name}' holds {some(f'{v} ({n:,})' for v, n in sizes.items())}"
                f". Correct it, name the test set's value as in --split-from \"{name}="
                f'{max(sizes, key=lambda v: (splits[v] == TEST, -sizes[v]))}", or pass '
                "--split-from none."
            )
    return [splits.get(value, "") for value in values]


def _read_flags(table: Table, columns: Sequence[int], flagged: list[str]) -> list[str]:
    rest = TEST if set(flagged) == {TRAIN} else TRAIN
    splits = []
    for line, cells, marks in zip(table.lines, table.rows, table.marks(columns), strict=True):
        for column, found in zip(columns, marks, strict=True):
            if found in (Mark.ILLEGIBLE, Mark.UNCERTAIN) and cells[column] != "-":
                raise StackfoldError(
                    f"{table.path}, line {line}: '{cells[column]}' in the column "
                    f"'{table.header[column]}' is neither 0 nor 1. Correct it, or pass "
                    "--split-from none."
                )
        marked = {split for split, found in zip(flagged, marks, strict=True) if found is Mark.ON}
        splits.append(next((split for split in (TEST, VALIDATION, TRAIN) if split in marked), rest))
    return splits


def _is_code(value: str) -> bool:
    return value.isdecimal() or mark(value) in (Mark.ON, Mark.OFF)


def _split_of_cell(value: str) -> str:
    return split_mentioned(value) or _ABBREVIATIONS.get(value.casefold(), "")


def holds_split_words(table: Table, column: int) -> bool:
    values = table.distinct(column)
    if not 0 < len(values) <= _MOST_VALUES:
        return False
    mentioned = {_split_of_cell(value) for value in values} - {""}
    if TRAIN in mentioned and len(mentioned) > 1:
        return True
    name = squeezed(table.header[column])
    if _USUAL.fullmatch(name):
        return any(map(split_named, values))
    is_likely = _MAY_BE_USUAL.fullmatch(name) or TEST in mentioned
    return bool(is_likely) and all(map(split_named, values))


def _holds_codes(table: Table, column: int) -> bool:
    values = table.distinct(column)
    return 1 < len(values) <= 3 and (all(map(_is_code, values)) or column in table.flags)


def _flagged_split(table: Table, column: int) -> str:
    """The split whose rows a column such as is_valid marks. Else empty."""
    name = table.header[column]
    split = split_mentioned(name)
    is_plain = all(split_named(word) or _AROUND_A_FLAG.fullmatch(word) for word in words(name))
    if not (split and is_plain and column in table.flags):
        return ""
    share = table.marks([column]).count([Mark.ON]) / len(table.rows)
    return split if 0 < share < (_MOST_VALIDATED if "valid" in words(name) else 1) else ""


def _decoded(sizes: Counter[str]) -> dict[str, str]:
    """What the codes stand for, where their sizes leave no doubt. Training is the largest part."""
    if not sizes or not all(map(_is_code, sizes)):
        return {}
    (largest, size), *rest = sizes.most_common()
    if size < (1 - _MOST_TESTED) * sizes.total():
        return {}
    if len(rest) == 1:
        return {largest: TRAIN, rest[0][0]: TEST}
    in_order = dict(zip(sorted(sizes), (TRAIN, VALIDATION, TEST), strict=False))
    return in_order if len(sizes) == 3 and in_order[largest] == TRAIN else {}
