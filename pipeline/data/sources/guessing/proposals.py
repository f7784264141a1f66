"""Proposes the labels: in a level of folders, a part of the names, a column, or 0/1 columns."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from ....errors import some
from ....settings.data import DataSettings
from ....tasks.multilabel import SEPARATOR
from ...dataset import TEST, VALIDATION
from ...roles import LabelRoles
from ..field_table import BLANK, OFF, ON, UNCERTAIN, Field, FieldTable, mark
from ..labels import label_cells, list_separator
from ..names import (
    VIEW_WORDS,
    means_images,
    means_labelled,
    means_masks,
    split_mentioned,
    squeezed,
    usual_rank,
    without_split,
)
from ..reading import describe_labels
from .scoring import Proposal, Score, is_most, is_nearly_all
from .splits import split_values

_PIECE = re.compile(r".*?(part|images?|imgs?|data|batch|fold|shard|chunk|archive|set)\d\d?")
_CLASS_CODE = re.compile(r"(class|label|grade|level|stage|type|category)\d+|\d{1,5}")
_REMAINDER = re.compile("rest|remaining|remainder|leftovers?|todo|pending|inbox|pool")
_ANY_NAME = re.compile(
    f"{VIEW_WORDS}|[a-z]|img|im|images?|photo|pic|picture|dsc[a-z]?|pxl|mvimg|gopr|dji|pict|sam|"
    "screenshot|whatsappimage|download|frame|scan|file|copy|untitled|patient|case|subject|"
)
_NO_LABEL = re.compile(
    "group|patient|subject|person|sender|user|author|case|study|lesion|slide|serial|^lot|batch|"
    "video|site|id$|date|time|note|comment|width|height|size|index|^unnamed|fold"
)


@dataclass(frozen=True, eq=False)
class Labels(Proposal):
    roles: LabelRoles
    #: With the roles of the folders under which it was proposed.
    table: FieldTable

    @classmethod
    def of(cls, table: FieldTable, roles: LabelRoles, score: Score, flags: str) -> "Labels":
        values = label_cells(table, roles)
        names = {n for v in set(values) for n in (v.split(SEPARATOR) if roles.ticks else [v]) if n}
        description = describe_labels(sum(map(bool, values)), tuple(sorted(names)), roles.source)
        score = min(score, Score.ONE_CLASS) if len(names) < 2 else score
        return cls(score if names else Score.UNLIKELY, flags, description, values, roles, table)

    @property
    def field(self) -> Field:
        return self.table[next(iter(self.roles.ticks or self.roles.fields))]


def of_levels(table: FieldTable, named: set[str]) -> Iterator[Labels]:
    """Each is picked by one of its classes. `named` collects those that pick an earlier one."""
    scores = {level: _score_of_level(table, depth) for depth, level in enumerate(table.levels)}
    for level, score in scores.items():
        # There are more patients or clips than classes.
        rivals = (o for o in scores if scores[o] >= Score.POSSIBLE and o is not level)
        if _are_numbered(level) and score >= Score.POSSIBLE:
            score = Score(
                score
                - any(len(o.sizes) < len(level.sizes) + (not _are_numbered(o)) for o in rivals)
            )
        if own := sorted(level.sizes.keys() - named):
            named.update(own)
            value, folder = next(
                p for p in zip(level.values, table.image_folders, strict=True) if p[0]
            )
            last = max(
                range(len(folder)), key=lambda n: (value == folder[n], value in folder[n], n)
            )
            source = f"folders such as {'/'.join(folder[: last + 1])}/"
            roles = LabelRoles(source=source, fields={level.name: {}})
            yield Labels.of(table, roles, score, f'--labels-from "folders:{own[0]}"')


def _score_of_level(table: FieldTable, depth: int) -> Score:
    level, above = table.levels[depth], table.levels[:depth]
    names = [squeezed(name) for name in level.sizes]
    parents, by_side = defaultdict(set), defaultdict(set)
    for place, name in zip(table.places, level.values, strict=True):
        if name:
            parents[name].add(place.levels[:depth])
            by_side[place.split in (TEST, VALIDATION)].add(name)
    if len(names) == 1:
        return Score.UNLIKELY if above else Score.ONE_CLASS
    if not all(len(upper.sizes) == 1 or _are_pieces(upper) for upper in above):
        # Classes below another level come again under each of its folders.
        recurs = is_most(len(parents[name]) > 1 for name in level.values if name)
        if not (recurs and is_nearly_all(level.sizes.total(), above[0].sizes.total())):
            return Score.UNLIKELY
    # train_1/ and train_2/ are more often pieces of one set than classes.
    is_joint = not level.sizes.keys().isdisjoint(table.folders.classes.values())
    if _are_pieces(level) or (is_joint and _are_numbered(level)):
        return Score.UNLIKELY
    is_unseen = len(by_side[True]) > 1 and by_side[False] and not by_side[True] & by_side[False]
    is_set_apart = len(names) == 2 and any(
        means_labelled(name) or _REMAINDER.fullmatch(name) or name == "train" for name in names
    )
    are_ids = _are_numbered(level) and not is_most(map(_CLASS_CODE.fullmatch, names))
    is_doubtful = is_unseen or is_set_apart or are_ids or are_variants(level)
    return Score.POSSIBLE if is_doubtful else Score.LIKELY


def are_variants(level: Field) -> bool:
    """Whether folders are named as views or versions of the same subjects are."""
    names = map(squeezed, level.sizes)
    return is_most(re.fullmatch(VIEW_WORDS, n) or means_images(n) or means_masks(n) for n in names)


def _are_pieces(level: Field) -> bool:
    return all(_PIECE.fullmatch(squeezed(name)) for name in level.sizes)


def _are_numbered(level: Field) -> bool:
    """'A17' beside 'A18' is a number, as is '8f3a21', but '017.Cardinal' is a word."""
    patterns = {name: re.sub(r"\d+", "#", name) for name in level.sizes}
    uses = Counter(patterns.values())
    return is_most(uses[p] > 1 or is_most(map(str.isdigit, name)) for name, p in patterns.items())


def of_names(table: FieldTable) -> Iterator[Labels]:
    """A part is a label in the folders where nearly every name has one that others have too."""
    is_training = [p.split not in (TEST, VALIDATION) for p in table.places]
    for part in table.name_parts:
        are_words = not part.name.endswith(")")
        if not len(part.sizes) > 1 or (len(part.sizes) > part.sizes.total() / 3 and not are_words):
            continue
        meanings = {v: "" for v in part.sizes if are_words and _is_any_name(v)}
        by_folder = defaultdict(list)
        for folder, value, is_in in zip(table.image_folders, part.values, is_training, strict=True):
            if is_in and not any(map(means_masks, folder[-1:])):
                by_folder[folder].append(meanings.get(value, value))
        sizes = Counter(
            value
            for values in by_folder.values()
            if is_nearly_all(sum(part.sizes[v] > 1 for v in values), len(values))
            for value in filter(None, values)
        )
        if not 1 < len(sizes) <= sizes.total() / 3:
            continue
        classes = _without_shared_words(list(part.sizes), list(sizes))
        example = table.paths[part.values.index(next(iter(sizes)))].rpartition("/")[2]
        roles = LabelRoles(
            source=f"names such as {example}",
            fields={part.name: {value: new for value, new in classes.items() if new != value}},
        )
        score = Score.POSSIBLE if are_words else Score.UNLIKELY
        yield Labels.of(table, roles, score, f'--labels-from "{part.name.split()[0]}"')


def _is_any_name(part: str) -> bool:
    rest = without_split(part, split_mentioned(part)) if split_mentioned(part) else part
    return bool(_ANY_NAME.fullmatch(squeezed(rest)))


def _without_shared_words(values: list[str], trained: list[str]) -> dict[str, str]:
    """The class of each value: img_cat and train_cat are cat. One that training lacks has none."""
    names = {value: value for value in values}
    if all(map(split_mentioned, trained)):
        names = {value: without_split(value, split_mentioned(value)) for value in values}
    classes = {names[value] for value in trained}
    prefix = re.sub(r"[^\W_]+$", "", os.path.commonprefix(list(classes)))  # noqa: RUF071
    return {v: name.removeprefix(prefix) if name in classes else "" for v, name in names.items()}


def of_columns(
    table: FieldTable, columns: list[Field], settings: DataSettings, with_table: bool
) -> Iterator[Labels]:
    """Those of one set of tables. With `with_table`, their flags name the table too."""
    ranks = {c: rank for c in columns if (rank := usual_rank("label", c.header)) is not None}
    usual = [column for column, rank in ranks.items() if rank == min(ranks.values())]
    ticks = [column for column in columns if column.is_ticks]
    counts = _tick_counts(ticks)
    # A one-hot class may be called 'train', 'Y' or 'Target'.
    if max(counts, default=0) > 1 or all(split_mentioned(column.header) for column in ticks):
        ticks = [column for column in ticks if split_values(column) is None]
        counts = _tick_counts(ticks)
    others = [c for c in columns if c not in ticks and c not in usual and split_values(c) is None]
    is_list = bool(columns) and not columns[0].header
    if len(ticks) < 2 or (is_list and others):
        ticks, others = [], [c for c in columns if c in others or (c in ticks and c not in usual)]
    elif set(usual) <= set(ticks) and set(counts) == {1}:
        usual = []
    elif settings.task == "multilabel" and not any(list_separator(c.sizes) for c in usual):
        usual, others = [], []  # A column that names the main class is not what was asked for.
    if is_list:
        first = [c for c in others if len(c.sizes) <= max(10, c.sizes.total() / 2)][:1]
        usual, others = (first, []) if len(others) == 1 else ([], first)
    else:
        others = [c for c in others if 1 < len(c.sizes) < c.sizes.total()]
        others = [c for c in others if not _NO_LABEL.search(squeezed(c.header))]

    lesser = Score.UNLIKELY if usual else Score.POSSIBLE
    scored = [([c], Score.LIKELY) for c in usual] + [([c], lesser) for c in others]
    if ticks:
        # Columns such as 'blurred' and 'valid' are remarks, which mark few rows or all of them.
        is_whole = is_nearly_all(sum(map(bool, counts)), len(counts))
        are_classes = is_whole and all(set(map(mark, c.values)) != {ON} for c in ticks)
        is_one_hot = are_classes and max(counts) == 1 and len(ticks) > 2
        is_likely = not usual and (is_one_hot or (are_classes and not others))
        scored.insert(0, (ticks, Score.LIKELY if is_likely else lesser))
    for chosen, score in scored:
        flags = [f'--labels-from "{chosen[0].table}"'] * with_table
        if len(scored) > 1 or not with_table:
            flags += [f'--label-column "{column.header or column.name}"' for column in chosen]
        yield Labels.of(table, roles_of_columns(table, chosen), score, " ".join(flags))


def roles_of_columns(table: FieldTable, columns: list[Field]) -> LabelRoles:
    tables = some(table.tables[columns[0].table].sizes, 3)
    if len(columns) == 1:
        return LabelRoles(source=f"{columns[0]} of {tables}", fields={columns[0].name: {}})
    names = some((column.header or column.name for column in columns), 4)
    return LabelRoles(source=f"the 0/1 columns {names} of {tables}", ticks=_absent(table, columns))


def _tick_counts(ticks: list[Field]) -> list[int]:
    """How many ticks each row has, of those that have a cell filled in."""
    rows = zip(*(column.values for column in ticks), strict=True)
    return [list(map(mark, cells)).count(ON) for cells in rows if any(cells)]


def _absent(table: FieldTable, ticks: list[Field]) -> dict[str, str]:
    """A blank is unknown where 0 is the way to say no. A few stray zeros do not make it that."""
    is_listed = table.listed(ticks[0])
    rows = [
        list(map(mark, cells))
        for cells, is_in in zip(
            zip(*(c.values for c in ticks), strict=True), is_listed, strict=True
        )
        if is_in
    ]
    sheet = Counter(found for row in rows for found in row)
    if 10 * sheet[OFF] <= sheet[ON]:
        unmarked = BLANK if sheet[BLANK] > sheet[OFF] else OFF if sheet[OFF] else UNCERTAIN
        return {column.name: unmarked for column in ticks}
    absent = {}
    for column, marks in zip(
        ticks, map(Counter, zip(*filter(any, rows), strict=True)), strict=True
    ):
        are_strays = 2 * marks[OFF] <= marks[ON] and marks[OFF] < marks[BLANK]
        absent[column.name] = BLANK if are_strays else OFF
    return absent
