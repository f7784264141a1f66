"""Proposes the labels: in a level of folders, a part of the names, a column, or 0/1 columns."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from ....errors import some
from ....tasks.multilabel import SEPARATOR
from ...dataset import TEST, VALIDATION
from ...fields import name_parts
from ...roles import LabelRoles
from ..field_table import BLANK, FOLDERS, OFF, ON, UNCERTAIN, Field, FieldTable, mark
from ..labels import label_cells, list_separator
from ..names import (
    VIEW_WORDS,
    means_images,
    means_labelled,
    split_mentioned,
    squeezed,
    usual_rank,
    without_split,
)
from ..reading import describe_labels
from .scoring import Proposal, Score, is_most, is_nearly_all
from .splits import split_values

_PIECE = re.compile(r".*?(part|images?|imgs?|data|batch|fold|shard|chunk|archive|set)\d\d?")
_CLASS_CODE = re.compile(r"(class|label|grade|level|stage|type|category|c|n)\d+|\d{1,5}")
_REMAINDER = re.compile("rest|remaining|remainder|leftovers?|todo|pending|inbox|pool|train")
_ANY_NAME = re.compile(
    f"{VIEW_WORDS}|[a-z]?|img|im|images?|photo|pic|picture|dsc[a-z]?|pxl|mvimg|gopr|dji|pict|sam|"
    "screenshot|whatsappimage|download|frame|scan|file|copy|untitled|patient|case|subject"
)
# From this `usual_rank` on, a column's name only suggests the label.
_WEAK_RANK = 3
_FEW_VALUES = 10
_NO_LABEL = re.compile(
    "group|patient|subject|person|sender|user|author|case|study|lesion|slide|serial|^lot|batch|"
    "video|site|id$|date|time|note|comment|width|height|size|index|^unnamed|fold"
)


@dataclass(frozen=True, eq=False)
class Labels(Proposal):
    roles: LabelRoles

    @classmethod
    def of(cls, table: FieldTable, roles: LabelRoles, score: Score, flags: str) -> Self:
        values = label_cells(table, roles)
        names = set(values.values())
        if roles.ticks:
            names = {name for value in names for name in value.split(SEPARATOR)}
        description = describe_labels(len(values), tuple(sorted(names)), roles.source)
        score = score if len(names) > 1 else min(score, Score(len(names)))
        return cls(table[roles.names[0]], values, score, flags, description, roles)


def of_levels(table: FieldTable, in_names: Sequence[Labels] = ()) -> Iterator[Labels]:
    scores = {level: _score_of_level(table, depth) for depth, level in enumerate(table.levels)}
    rivals = [o for o in scores if scores[o] >= Score.POSSIBLE and not are_variants(o)]
    for level, score in scores.items():
        # There are more patients or clips than classes, and words come before numbers.
        sizes = [len(o.sizes) + _are_numbered(o) for o in rivals if o is not level]
        if score == Score.POSSIBLE:
            sizes += [len({*p.values.values()}) for p in in_names if p.score == score]
        is_outdone = (
            level in rivals and _are_numbered(level) and any(n <= len(level.sizes) for n in sizes)
        )
        n, name = next(iter(level.cells.items()))
        folder = "/".join([*table.image_folders[n], ""])
        source = f"folders such as {folder[: folder.find('/', folder.rfind(name)) + 1]}"
        roles = LabelRoles(source=source, fields={level.name: {}})
        flags = f'--labels-from "{FOLDERS}:{min(level.sizes)}"'
        yield Labels.of(table, roles, Score(score - is_outdone), flags)


def _score_of_level(table: FieldTable, depth: int) -> Score:
    level, above = table.levels[depth], table.levels[:depth]
    names = [squeezed(name) for name in level.sizes]
    if not all(len(upper.sizes) == 1 or _are_pieces(upper) for upper in above):
        # Classes below another level come again under each of its folders.
        uses = Counter(
            way[-1] for way in {table.places[n].levels[: depth + 1] for n in level.cells}
        )
        recurs = len(names) > 1 and is_most(uses[name] > 1 for name in level.cells.values())
        # Beside patient7/cat/, a flat extra/ of any size is no patient.
        flat = {name for n, name in above[0].cells.items() if n not in level.cells}
        is_aside = len(flat) == 1 and _are_numbered(above[0]) and not re.search(r"\d", min(flat))
        if not (recurs and (is_aside or is_nearly_all(len(level.cells), len(above[0].cells)))):
            return Score.UNLIKELY
    # train_1/ and train_2/ are more often pieces of one set than classes.
    is_joint = not level.sizes.keys().isdisjoint(table.folders.classes.values())
    if _are_pieces(level) or (is_joint and _are_numbered(level)):
        return Score.UNLIKELY
    # labelled/ and rest/ may only set apart the images whose names have the labels.
    sets_apart = len(names) == 2 and any(
        means_labelled(n) or _REMAINDER.fullmatch(n) for n in names
    )
    # Unlike classes, the patients of a test set are not those of the training set.
    sides = {(name, table.places[n].split in (TEST, VALIDATION)) for n, name in level.cells.items()}
    are_apart = len(sides) == len(names) and 1 < sum(is_held_out for _, is_held_out in sides) < len(
        sides
    )
    are_ids = are_apart or (_are_numbered(level) and not is_most(map(_CLASS_CODE.fullmatch, names)))
    return Score.POSSIBLE if sets_apart or are_ids or are_variants(level) else Score.LIKELY


def are_variants(level: Field) -> bool:
    """Whether folders are named as views or versions of the same subjects are."""
    return is_most(re.fullmatch(VIEW_WORDS, squeezed(n)) or means_images(n) for n in level.sizes)


def _are_pieces(level: Field) -> bool:
    return all(_PIECE.fullmatch(squeezed(name)) for name in level.sizes)


def _are_numbered(level: Field) -> bool:
    """'A17' beside 'A18' is a number, as is '8f3ab', but '017.Cardinal' has a word of its own."""
    patterns = [re.sub(r"\d+", "0", name) for name in level.sizes]
    uses = Counter(patterns)
    return is_most(
        "0" in p and (uses[p] > 1 or not any(map(str.isalpha, name_parts(p)))) for p in patterns
    )


def of_names(table: FieldTable) -> Iterator[Labels]:
    """A part may be the label if it recurs, and nearly every name in its folders has one."""
    n_images = Counter(table.image_folders)
    for part in table.name_parts:
        usable = {v for v in part.sizes if not _ANY_NAME.fullmatch(squeezed(without_split(v) or v))}
        trained = {
            n: value
            for n, value in part.cells.items()
            if value in usable and table.places[n].split not in (TEST, VALIDATION)
        }
        n_around = sum(n_images[folder] for folder in {table.image_folders[n] for n in trained})
        values = set(trained.values())
        if 1 < len(values) <= len(trained) / 3 and is_nearly_all(len(trained), n_around):
            example = table.paths[min(trained)].rpartition("/")[2]
            fields = {part.name: _classes_of_parts(set(part.sizes), values)}
            roles = LabelRoles(source=f"names such as {example}", fields=fields)
            score = Score.UNLIKELY if min(values).isdecimal() else Score.POSSIBLE
            yield Labels.of(table, roles, score, f'--labels-from "{part}"')


def _classes_of_parts(parts: set[str], trained: set[str]) -> dict[str, str]:
    """img_cat and train_cat are of the class cat. A part that training lacks is of none."""
    has_split = all(map(split_mentioned, trained))
    names = {part: without_split(part) if has_split else part for part in parts}
    classes = {names[part] for part in trained}
    prefix = re.sub(r"[^\W_]+$", "", os.path.commonprefix(list(classes)))  # noqa: RUF071
    found = {p: name.removeprefix(prefix) if name in classes else "" for p, name in names.items()}
    return {part: found[part] for part in sorted(parts) if found[part] != part}


def of_columns(table: FieldTable, columns: list[Field], task: str) -> Iterator[Labels]:
    """Those of one set of tables."""
    ranks = {c: rank for c in columns if (rank := usual_rank("label", c.header)) is not None}
    usual = [column for column, rank in ranks.items() if rank == min(ranks.values())]
    ticks = [column for column in columns if column.is_ticks]
    # A one-hot class may be called 'train', 'Y' or 'Target'.
    if _tick_counts(ticks).keys() - {0, 1} or all(split_mentioned(c.header) for c in ticks):
        ticks = [column for column in ticks if split_values(column) is None]
    counts, ticks = _tick_counts(ticks), ticks if len(ticks) > 1 else []
    others = [c for c in columns if c not in (*ticks, *usual) and split_values(c) is None]
    if not all(column.header for column in columns):
        # In a list, the label is the first column that does not just number the lines.
        rest = [c for c in columns if c in (*ticks, *others)] if others else []
        first = [c for c in rest if len(c.sizes) <= max(10, len(c.cells) / 2)][:1]
        usual, others, ticks = (
            (first, [], []) if len(rest) == 1 else ([], first, [] if rest else ticks)
        )
    else:
        others = [c for c in others if 1 < len(c.sizes) < c.sizes.total()]
        others = [c for c in others if not _NO_LABEL.search(squeezed(c.header))]
    if ticks and set(usual) <= set(ticks) and counts.keys() == {1}:
        usual = []
    if ticks and task == "multilabel" and not any(list_separator(c.sizes) for c in usual):
        usual, others = [], []  # A column that names the main class is not what was asked for.

    lesser = Score.UNLIKELY if usual else Score.POSSIBLE
    if ticks:
        # Remarks, such as 'blurred' or 'smoker', mark few rows or stand beside the label.
        are_classes = is_nearly_all(counts.total() - counts[0], counts.total()) and not usual
        # Two columns that exclude each other may be any fact with two values, such as the sex.
        has_rival = len(ticks) == 2 and any(len(c.sizes) <= _FEW_VALUES for c in others)
        is_likely = are_classes and (not others or (max(counts) == 1 and not has_rival))
        is_likely |= task == "multilabel" and not usual
        # A column such as 'condition' or 'defect' may as well be the remark, or one of the labels.
        is_weak = usual and min(ranks.values()) >= _WEAK_RANK and task == "auto"
        is_likely |= bool(is_weak) and (max(counts) > 1 or set(usual) <= set(ticks))
        yield of_named_columns(table, ticks, Score.LIKELY if is_likely else lesser)
    for column in (*usual, *others):
        yield of_named_columns(table, [column], Score.LIKELY if column in usual else lesser)


def of_named_columns(table: FieldTable, columns: list[Field], score: Score) -> Labels:
    """One column of labels, or a 0/1 column for each class."""
    first, names = columns[0], [column.header or column.name for column in columns]
    tables = some(table.tables[first.table].sizes, 3)
    if len(columns) == 1:
        roles = LabelRoles(source=f"{first} of {tables}", fields={first.name: {}})
    else:
        source = f"the 0/1 columns {some(names, 4)} of {tables}"
        roles = LabelRoles(source=source, ticks=_absent_marks(columns))
    flags = [f'--labels-from "{first.table}"'] if len(table.tables) > 1 else []
    flags += [f'--label-column "{name}"' for name in names]
    return Labels.of(table, roles, score, " ".join(flags))


def _filled_rows(ticks: list[Field]) -> list[list[str]]:
    listed = {n for column in ticks for n, cell in column.cells.items() if cell}
    return [[mark(column.cells.get(n, "")) for column in ticks] for n in listed]


def _tick_counts(ticks: list[Field]) -> Counter[int]:
    return Counter(row.count(ON) for row in _filled_rows(ticks))


def _absent_marks(ticks: list[Field]) -> dict[str, str]:
    """A blank is unknown where 0 is the way to say no. A few stray zeros do not make it that."""
    sheet = sum((column.marks for column in ticks), Counter[str]())
    if 10 * sheet[OFF] <= sheet[ON]:
        absent = BLANK if sheet[BLANK] > sheet[OFF] else OFF if sheet[OFF] else UNCERTAIN
        return {column.name: absent for column in ticks}
    by_column = map(Counter, zip(*_filled_rows(ticks), strict=True))
    return {
        column.name: BLANK if 2 * marks[OFF] <= marks[ON] and marks[OFF] < marks[BLANK] else OFF
        for column, marks in zip(ticks, by_column, strict=True)
    }
