"""Finds the user's own split: in columns, in folders, or in the names of tables or files."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from ....errors import StackfoldError, some
from ....settings.data import DataSettings
from ....utils.log import logger
from ...dataset import TEST, TRAIN, VALIDATION
from ...roles import Meanings
from ..field_table import BLANK, FOLDERS, NAMES, OFF, ON, Cells, Field, FieldTable, mark
from ..labels import hidden_splits
from ..names import split_mentioned, split_named, split_of_table, squeezed, usual_rank, words
from .scoring import Proposal, Score, best, is_most, is_nearly_all

_USUAL = re.compile(".*(split|partition|traintest|trainval).*|set|subset")
# With any other word, as in 'test_result', a column of 0 and 1 may be about something else.
_AROUND_A_FLAG = re.compile(
    r"is|in|for|used?|as|of|the|my|only|final|official|flag|(sub)?set|split|fold|part|group|data|"
    r"(image|img|photo|sample|example|row|patient|subject|case)s?"
)
_ABBREVIATIONS = {"tr": TRAIN, "trn": TRAIN, "va": VALIDATION, "te": TEST, "tst": TEST}
_SPLITS = (TRAIN, VALIDATION, TEST)
_HELD_OUT = {VALIDATION, TEST}
# Where the words leave a doubt, the training set is the part that has this share of the rows.
_LEAST_TRAINED = 0.6


@dataclass(frozen=True, eq=False)
class _Split(Proposal):
    meanings: dict[str, str]


@dataclass(frozen=True)
class SplitFinder:
    table: FieldTable
    #: Those that have no other role.
    columns: list[Field]
    labels: Cells
    settings: DataSettings
    #: Whether --data names a table, which then counts for more than its images' folders.
    is_table: bool

    def guess(self, stored: Cells) -> tuple[Meanings, str]:
        """The fields that give the split, and their description. `stored` is an old run's split."""
        proposals = list(self._proposals())
        if self.settings.ignores_split:
            return {
                p.field.name: hidden for p in proposals if (hidden := _unlabelled(p, self.labels))
            }, ""
        if self.settings.split_from:
            proposals = self._asked_for(self.settings.split_from, proposals)
        elif TEST in stored.values():
            proposals = [proposal for proposal in proposals if _was_used(proposal, stored)]
        else:
            proposals = list(filter(_is_meant, proposals))
        usable = [proposal for proposal in proposals if proposal.score > Score.UNLIKELY]
        chosen = best(usable, _agree, f"{self.settings.data} has several splits.")
        for other in usable:
            # Files keep their names when a set is split anew, so names never add to another split.
            is_idle = other.field.name == NAMES and any(map(_holds_out, chosen))
            if other not in chosen and not is_idle and all(_agree(other, p) for p in chosen):
                chosen.append(other)
        if not self.settings.split_from:
            self._mention_others(proposals, chosen)
        source = " and ".join(proposal.description for proposal in chosen)
        return {proposal.field.name: proposal.meanings for proposal in chosen}, source

    def _proposals(self) -> Iterator[_Split]:
        found = {c: meanings for c in self.columns if (meanings := split_values(c)) is not None}
        found = {c: meanings for c, meanings in found.items() if not _flagged_split(c)} or found
        for column, meanings in found.items():
            # Beside is_test or is_valid, a 0 in is_train does not say which of them an image is.
            is_idle = _flagged_split(column) == TRAIN and len(found) > 1
            yield self._proposal(column, dict.fromkeys(meanings, TRAIN) if is_idle else meanings)
        for name, tables in self.table.tables.items():
            meanings = {other: split_of_table(other) for other in tables.sizes}
            # Unlike testing_list.txt, test_results.csv alone is no test set.
            stem = re.sub("list|files|names|ids|split", "", squeezed(PurePosixPath(name).stem))
            is_list = split_named(stem) and not self.is_table
            if _HELD_OUT.intersection(meanings.values()):
                is_sure = is_list or TRAIN in meanings.values()
                yield self._proposal(tables, meanings, Score.LIKELY if is_sure else Score.UNLIKELY)
        as_they_are = {split: split for split in _SPLITS}
        if len(set(self.table[FOLDERS].cells.values())) > 1:
            score = Score(Score.LIKELY - self.is_table)
            yield self._proposal(self.table[FOLDERS], as_they_are, score)
        names = self._proposal(self.table[NAMES], as_they_are | {"": TRAIN})
        if _holds_out(names):
            yield replace(names, score=self._score_of_names(names))

    def _proposal(
        self, field: Field, meanings: dict[str, str], score: Score = Score.LIKELY
    ) -> _Split:
        description = f"{field} of {field.table}" if field.table else f"the {field.name}"
        if field.name in self.table.tables:
            description = some(field.sizes, 3)
        values = {n: s for n, s in field.read_as(meanings).items() if n in self.labels}
        return _Split(field, values, score, f'--split-from "{field.name}"', description, meanings)

    def _asked_for(self, wanted: str, proposals: list[_Split]) -> list[_Split]:
        sets = {name for name, tables in self.table.tables.items() if wanted in tables.sizes}
        found = [p for p in proposals if {wanted, *sets} & {p.field.name, p.field.table}]
        if not found and (sets or wanted in (FOLDERS, NAMES)):
            raise StackfoldError(f"--split-from {wanted} finds no split in {self.settings.data}.")
        if not found:
            name, _, tested = wanted.partition("=")
            column = self.table.columns_called(name)[0]
            meanings = split_values(column) or _in_words(column) or _decoded(column.sizes)
            if tested:
                is_test = {value: value.casefold() == tested.casefold() for value in column.sizes}
                if not any(is_test.values()):
                    raise StackfoldError(f"'{name}' has no '{tested}', but {some(column.sizes)}.")
                meanings = {value: TEST if is_test[value] else TRAIN for value in is_test}
            found = [self._proposal(column, meanings)]
        # A column that only picks validation images from train/ leaves test/ the test set.
        found += [
            p for p in proposals if p.field.name == FOLDERS and wanted not in (FOLDERS, NAMES)
        ]
        return [
            replace(p, score=Score.POSSIBLE if n else Score.LIKELY) for n, p in enumerate(found)
        ]

    def _score_of_names(self, names: _Split) -> Score:
        """Names mark a split if it divides most classes, and they are alike on both sides."""
        sides = [[n for n, s in names.values.items() if (s == TRAIN) == side] for side in (1, 0)]
        trained, held_out = (Counter(self.labels[n] for n in side) for side in sides)
        ours, theirs = (
            {
                tuple(w for w in words(self.table.stems[n]) if w.isalpha() and not split_named(w))
                for n in side
            }
            for side in sides
        )
        # In test_tube_1.jpg beside train_station_1.jpg, the word belongs to the next one.
        are_alike = ours & theirs or (
            len(theirs) > 1 and all(names.field.cells[n] for n in sides[0])
        )
        divides = is_most(held_out[label] > 1 for label in trained.elements())
        return Score.LAST_RESORT if are_alike and divides else Score.UNLIKELY

    def _mention_others(self, proposals: list[_Split], chosen: list[_Split]) -> None:
        for names in (p for p in proposals if p.field.name == NAMES and p not in chosen):
            marked = {n for n, split in names.values.items() if split in _HELD_OUT}
            trained = {self.labels[n] for n in names.values.keys() - marked}
            marked -= {n for p in chosen for n, split in p.values.items() if split in _HELD_OUT}
            if len(unheeded := sorted(n for n in marked if self.labels[n] in trained)) > 1:
                example = self.table.rows[unheeded[0]].id
                logger.info(f"If names such as {example} mark your split, pass --split-from names.")
        # One of several 0/1 columns is more likely a label or a remark.
        ticks = [column for column in self.table.columns.values() if column.is_ticks]
        ticks = [column for column in ticks if usual_rank("label", column.header) is None]
        for column in (c for c in self.columns if len(c.sizes) in (2, 3) and not chosen):
            is_telling = any(map(split_mentioned, (column.header, *column.sizes)))
            if is_telling or _USUAL.fullmatch(squeezed(column.header)) or ticks == [column]:
                logger.info(
                    f"{column.table} seems to have no split. If {column} marks your test set, pass "
                    f'--split-from "{column.name}={column.sizes.most_common()[-1][0]}".'
                )
                return


def split_values(column: Field) -> dict[str, str] | None:
    """What each value stands for, if a column's name or its values show that it is the split."""
    name, sizes = squeezed(column.header), column.sizes
    if flagged := _flagged_split(column):
        rest = TEST if flagged == TRAIN else TRAIN
        marks = {ON: flagged, OFF: rest, BLANK: rest}
        return {v: marks[mark(v)] for v in ("", *sizes) if mark(v) in marks} | {"-": rest}
    in_words, is_usual = _in_words(column) if len(sizes) <= 8 else {}, _USUAL.fullmatch(name)
    kinds, are_plain = set(in_words.values()), [split_named(value) for value in in_words]
    if (
        {TRAIN} < kinds
        or (is_usual and any(are_plain))
        or (TEST in kinds and all(map(split_named, sizes)))
    ):
        return in_words
    are_codes = len(sizes) in (2, 3) and (column.is_ticks or all(map(str.isdecimal, sizes)))
    return _decoded(sizes) if (is_usual and are_codes) or (name == "split" and sizes) else None


def _flagged_split(column: Field) -> str:
    """The split whose rows a column such as is_valid marks. Else empty."""
    rest = [word for word in words(column.header) if not _AROUND_A_FLAG.fullmatch(word)]
    split = split_named("".join(rest))
    return split if split and column.is_ticks and 0 < column.marks[ON] < len(column.cells) else ""


def _in_words(column: Field) -> dict[str, str]:
    found = {v: split_mentioned(v) or _ABBREVIATIONS.get(v.casefold()) for v in column.sizes}
    return {value: split for value, split in found.items() if split}


def _decoded(sizes: Counter[str]) -> dict[str, str]:
    """What two or three codes stand for, where their sizes leave no doubt."""
    codes = [code for code, _ in sizes.most_common()]
    are_codes = all(code.isdecimal() or mark(code) in (ON, OFF) for code in codes)
    if (
        len(codes) not in (2, 3)
        or not are_codes
        or sizes[codes[0]] < _LEAST_TRAINED * sizes.total()
    ):
        return {}
    if len(codes) == 2:
        return {codes[0]: TRAIN, codes[1]: TEST}
    return dict(zip(sorted(codes), _SPLITS, strict=True)) if codes[0] == min(codes) else {}


def _is_meant(proposal: _Split) -> bool:
    share = _share_valid(column := proposal.field)
    if share > 1 - _LEAST_TRAINED and not is_everyday_valid(column):
        raise StackfoldError(
            f"In {column.table}, {column} marks {share:.0%} of the images. That is a lot for a "
            f"validation set, so it may be about their quality. Choose one:\n  {proposal.flags}: "
            "hold those images out\n  --split-from none: have a split drawn"
        )
    return not is_everyday_valid(column)


def is_everyday_valid(column: Field) -> bool:
    """Where nearly every image 'is valid', the word has its everyday meaning."""
    return _share_valid(column) >= 0.8


def _share_valid(column: Field) -> float:
    is_flag = "valid" in words(column.header) and _flagged_split(column)
    return column.marks[ON] / len(column.cells) if is_flag else 0


def _unlabelled(proposal: _Split, labels: Cells) -> dict[str, str]:
    """Meanings that keep only a test set without labels apart. Empty if there is none."""
    hidden = hidden_splits(labels, proposal.values)
    kept = {v: split for v in proposal.field.sizes if (split := proposal.meanings.get(v)) in hidden}
    return dict.fromkeys(proposal.field.sizes, "") | kept if kept else {}


def _was_used(proposal: _Split, stored: Cells) -> bool:
    tested = TEST if TEST in proposal.values.values() else VALIDATION
    sides = [stored[n] for n, split in proposal.values.items() if split == tested and n in stored]
    return is_nearly_all(sides.count(TEST), len(sides))


def _holds_out(proposal: _Split) -> bool:
    return not _HELD_OUT.isdisjoint(proposal.values.values())


def _agree(one: _Split, other: _Split) -> bool:
    """Two splits agree if they hold out the same images, or one only adds a validation set."""
    pairs = one.pairs(other)
    both_have = _HELD_OUT.intersection(one.values.values(), other.values.values())
    if any(ours != theirs and both_have & {ours, theirs} for ours, theirs in pairs):
        return False
    cuts_across = {(VALIDATION, TEST), (TRAIN, TEST)}
    return not (cuts_across <= pairs or cuts_across <= other.pairs(one))
