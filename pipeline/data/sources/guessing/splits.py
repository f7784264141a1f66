"""Proposes the user's own split: in folders, in the names of tables or files, or in columns."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import PurePosixPath

from ....errors import StackfoldError, some, unknown_name
from ....settings.data import DataSettings
from ....utils.log import logger
from ...dataset import TEST, TRAIN, VALIDATION
from ...roles import Meanings
from ..field_table import BLANK, FOLDERS, NAMES, OFF, ON, Field, FieldTable, mark
from ..names import split_mentioned, split_named, split_of_table, squeezed, words
from ..reading import read_splits
from .scoring import Proposal, Score, best, is_nearly_all

_USUAL = re.compile(".*(split|partition|traintest|trainval).*|set|subset")
# With any other word, as in 'test_result', a column of 0 and 1 may be about something else.
_AROUND_A_FLAG = re.compile(
    r"is|in|for|used?|as|of|the|my|only|final|official|flag|(sub)?set|split|fold|part|group|data|"
    r"(image|img|photo|sample|example|row|patient|subject|case)s?"
)
_ABBREVIATIONS = {"tr": TRAIN, "trn": TRAIN, "va": VALIDATION, "te": TEST, "tst": TEST}
_AS_THEY_ARE = {split: split for split in (TRAIN, VALIDATION, TEST)}
# Where the words leave a doubt, the training set is the part that has this share of the rows.
_LEAST_TRAINED = 0.6


@dataclass(frozen=True, eq=False)
class _Split(Proposal):
    field: Field
    meanings: dict[str, str]


def guess_split(
    table: FieldTable,
    columns: list[Field],
    labels: list[str],
    settings: DataSettings,
    stored: Mapping[str, str],
    is_table_given: bool,
) -> tuple[Meanings, str]:
    """The fields that give the split, and their description. `stored` has an old run's splits."""
    if settings.ignores_split:
        return {}, ""
    proposals = list(_proposals(table, columns, labels, is_table_given))
    if settings.split_from:
        proposals = _asked_for(table, proposals, labels, settings)
    elif TEST in stored.values():
        proposals = [
            replace(p, score=max(p.score, Score.POSSIBLE))
            for p in proposals
            if _was_used(p, table, stored)
        ]
    else:
        _refuse_doubtful_flag(proposals)
    usable = [proposal for proposal in proposals if proposal.score > Score.UNLIKELY]
    chosen = best(usable, _agree, f"{settings.data} has several splits.")
    for other in usable:
        # Files keep their names when a set is split anew, so names never add to another split.
        is_idle = other.field.name == NAMES and any(map(_divides, (p.values for p in chosen)))
        if other not in chosen and not is_idle and all(_agree(other, p) for p in chosen):
            chosen.append(other)
    if not settings.split_from:
        _mention_unused(proposals, chosen, columns, table)
    source = " and ".join(dict.fromkeys(proposal.description for proposal in chosen))
    return {proposal.field.name: proposal.meanings for proposal in chosen}, source


def split_values(column: Field) -> dict[str, str] | None:
    """What each value stands for, if a column's name or its values show that it is the split."""
    name, sizes = squeezed(column.header), column.sizes
    if flagged := _flagged_split(column):
        rest = TEST if flagged == TRAIN else TRAIN
        marks = {ON: flagged, OFF: rest, BLANK: rest}
        return {v: marks[mark(v)] for v in ("", *sizes) if mark(v) in marks} | {"-": rest}
    if not 0 < len(sizes) <= 8:
        return _in_words(column) if name == "split" and sizes else None
    in_words, is_usual = _in_words(column), _USUAL.fullmatch(name)
    kinds = set(in_words.values())
    is_plain = all(map(split_named, sizes)) and TEST in kinds
    if {TRAIN} < kinds or is_plain or (is_usual and any(map(split_named, sizes))):
        return in_words
    are_codes = len(sizes) in (2, 3) and (column.is_ticks or all(map(str.isdecimal, sizes)))
    return _decoded(sizes) if is_usual and are_codes else {} if name == "split" else None


def _proposals(
    table: FieldTable, columns: list[Field], labels: list[str], is_table_given: bool
) -> Iterator[_Split]:
    found = {column: values for column in columns if (values := split_values(column)) is not None}
    for column, meanings in found.items():
        # Beside is_test or is_valid, a 0 in is_train does not say which of them an image is.
        if _flagged_split(column) == TRAIN and len(found) > 1:
            meanings = dict.fromkeys(meanings, TRAIN)
        n_valid = sum(size for value, size in column.sizes.items() if mark(value) == ON)
        # Where nearly every row 'is valid', the word has its everyday meaning.
        if "valid" not in words(column.header) or n_valid < 0.8 * sum(table.listed(column)):
            yield _proposal(table, column, meanings, labels, Score.LIKELY)
    for name, listed in table.tables.items():
        meanings = {other: split_of_table(other) for other in listed.sizes}
        kinds, stem = set(meanings.values()), squeezed(PurePosixPath(name).stem)
        # Unlike testing_list.txt, test_results.csv alone is no test set.
        is_list = split_named(re.sub("list|files|names|ids|split", "", stem))
        if (is_list and not is_table_given) or TRAIN in kinds if kinds - {"", TRAIN} else False:
            has_column = any(column.table == name for column in found)
            yield _proposal(table, listed, meanings, labels, Score(Score.LIKELY - has_column))
    if len(set(table[FOLDERS].values)) > 1:
        score = Score(Score.LIKELY - is_table_given)
        yield _proposal(table, table[FOLDERS], _AS_THEY_ARE, labels, score)
    if _divides(list(compress(table[NAMES].values, labels))):
        yield _proposal(table, table[NAMES], _AS_THEY_ARE, labels, _score_of_names(table, labels))


def _proposal(
    table: FieldTable, field: Field, meanings: dict[str, str], labels: list[str], score: Score
) -> _Split:
    key, description = field.name, f"the {field.name}"
    if field.table:
        description = f"{field} of {field.table}"
    elif field.name in table.tables:
        description = some(field.sizes, 3)
    splits = [
        meanings.get(v, "") * is_in
        for v, is_in in zip(field.values, table.listed(field), strict=True)
    ]
    values = [split if label else "" for split, label in zip(splits, labels, strict=True)]
    values = (
        [v or TRAIN * bool(label) for v, label in zip(values, labels, strict=True)]
        if field.name == NAMES
        else values
    )
    return _Split(score, f'--split-from "{key}"', description, values, field, meanings)


def _asked_for(
    table: FieldTable, proposals: list[_Split], labels: list[str], settings: DataSettings
) -> list[_Split]:
    wanted = settings.split_from or ""
    name, _, tested = wanted.partition("=")
    sets = [first for first, listed in table.tables.items() if wanted in listed.sizes]
    found = [
        p for p in proposals if p.field.name == wanted or {p.field.name, p.field.table} & {*sets}
    ]
    if not found and (columns := table.columns_called(name)):
        column = columns[0]
        meanings = split_values(column) or _in_words(column) or _decoded(column.sizes)
        if tested:
            meanings = {
                v: TEST if v.casefold() == tested.casefold() else TRAIN for v in column.sizes
            }
        if tested and TEST not in meanings.values():
            raise StackfoldError(
                f"{column} has no value '{tested}'. It holds {some(sorted(column.sizes))}.".replace(
                    "the", "The", 1
                )
            )
        found = [_proposal(table, column, meanings, labels, Score.LIKELY)]
    if not found:
        choices = [*table.columns, *(p.field.name for p in proposals), "none"]
        advice = "" if wanted in (FOLDERS, NAMES) else " " + unknown_name("column", name, choices)
        raise StackfoldError(f"{settings.data} has no split in '{wanted}'.{advice}")
    # A column that only picks validation images from train/ leaves test/ the test set.
    folders = [p for p in proposals if p.field.name == FOLDERS and wanted not in (FOLDERS, NAMES)]
    return [
        replace(found[0], score=Score.LIKELY),
        *(replace(p, score=Score.POSSIBLE) for p in found[1:] + folders),
    ]


def _agree(one: _Split, other: _Split) -> bool:
    """Two splits agree if they hold out the same images, or one only adds a validation set."""
    pairs = {pair for pair in zip(one.values, other.values, strict=True) if all(pair)}
    for split in {TEST, VALIDATION} & set(one.values) & set(other.values):
        if any(split in pair and pair != (split, split) for pair in pairs):
            return False
    mixed = {(VALIDATION, TEST), (TRAIN, TEST)}
    return not (mixed <= pairs or {pair[::-1] for pair in mixed} <= pairs)


def _divides(splits: list[str]) -> bool:
    return len(set(splits)) > 1 and not {TEST, VALIDATION}.isdisjoint(splits)


def _was_used(proposal: _Split, table: FieldTable, stored: Mapping[str, str]) -> bool:
    tested = TEST if TEST in proposal.values else VALIDATION
    rows = zip(table.rows, proposal.values, strict=True)
    sides = [stored[row.id] for row, split in rows if split == tested and row.id in stored]
    return is_nearly_all(sides.count(TEST), len(sides))


def _refuse_doubtful_flag(proposals: list[_Split]) -> None:
    for proposal in proposals:
        sizes, column = Counter(filter(None, proposal.values)), proposal.field
        if (
            "valid" in words(column.header)
            and sizes[TRAIN] < _LEAST_TRAINED * sizes.total() > 0
            and column.is_ticks
        ):
            raise StackfoldError(
                f"In {column.table}, {column} marks {sizes[VALIDATION] / sizes.total():.0%} of the "
                "images, which is a lot for a validation set. It may be about their quality. "
                f"Choose one:\n  {proposal.flags}: hold those images out\n  --split-from none: "
                "draw a split"
            )


def _mention_unused(
    proposals: list[_Split], chosen: list[_Split], columns: list[Field], table: FieldTable
) -> None:
    splits = read_splits(table, {proposal.field.name: proposal.meanings for proposal in chosen})
    for names in (p for p in proposals if p.field.name == NAMES and p not in chosen):
        marked = zip(table.rows, names.values, splits, strict=True)
        unheeded = [
            row for row, own, split in marked if own not in ("", TRAIN) and split in ("", TRAIN)
        ]
        if len(unheeded) > max(1, len(table.rows) / 50) and names.description:
            logger.info(
                f"If names such as {unheeded[0].id} mark your split, pass --split-from names."
            )
    ticks = [column for column in table.columns.values() if column.is_ticks]
    for column in () if chosen else columns:
        is_telling = _USUAL.fullmatch(squeezed(column.header)) or any(
            map(split_mentioned, (column.header, *list(column.sizes)[:3]))
        )
        if len(column.sizes) in (2, 3) and (is_telling or ticks == [column]):
            rarest = min(sorted(column.sizes, reverse=True), key=column.sizes.__getitem__)
            logger.info(
                f"{column.table} seems to have no split. If {column} marks your test set, pass "
                f'--split-from "{column.name}={rarest}".'
            )
            return


def _score_of_names(table: FieldTable, labels: list[str]) -> Score:
    """Names mark a split if it divides the classes, and they are otherwise alike on both sides."""
    classes: list[Counter[str]] = [Counter(), Counter()]
    wordings: list[set[tuple[str, ...]]] = [set(), set()]
    for stem, split, label in zip(table.stems, table[NAMES].values, labels, strict=True):
        if label:
            classes[is_held_out := split not in ("", TRAIN)][label] += 1
            wordings[is_held_out].add(
                tuple(w for w in words(stem) if w.isalpha() and not split_named(w))
            )
    n_divided = sum(size for label, size in classes[0].items() if classes[1][label] > 1)
    is_everywhere = all(compress(table[NAMES].values, labels))
    # In test_tube_1.jpg, the word belongs to the next one.
    are_alike = wordings[0] & wordings[1] or (is_everywhere and len(wordings[1]) > 1)
    is_split = (
        are_alike
        and 2 * n_divided > classes[0].total()
        and (is_everywhere or classes[1].total() <= classes[0].total())
    )
    return Score.ONE_CLASS if is_split else Score.UNLIKELY


def _flagged_split(column: Field) -> str:
    """The split whose rows a column such as is_valid marks. Else empty."""
    is_plain = all(split_named(w) or _AROUND_A_FLAG.fullmatch(w) for w in words(column.header))
    split = split_mentioned(column.header)
    is_flag = split and is_plain and column.is_ticks and ON in map(mark, column.sizes)
    return split if is_flag and set(map(mark, column.values)) != {ON} else ""


def _in_words(column: Field) -> dict[str, str]:
    found = {v: split_mentioned(v) or _ABBREVIATIONS.get(v.casefold()) for v in column.sizes}
    return {value: split for value, split in found.items() if split}


def _decoded(sizes: Counter[str]) -> dict[str, str]:
    """What two or three codes stand for, where their sizes leave no doubt."""
    if len(sizes) not in (2, 3) or max(sizes.values()) < _LEAST_TRAINED * sizes.total():
        return {}
    codes = [code for code, _ in sizes.most_common()]
    if len(codes) == 2:
        return dict(zip(codes, (TRAIN, TEST), strict=True))
    return dict(zip(sorted(codes), _AS_THEY_ARE, strict=True)) if codes[0] == min(codes) else {}
