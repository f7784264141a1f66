"""Chooses among the proposed labels."""

from collections import defaultdict
from dataclasses import replace

from ....errors import StackfoldError, some
from ....settings.data import DataSettings
from ....utils.log import logger
from ...roles import LabelRoles
from ..field_table import FOLDERS, ON, Cells, FieldTable, mark
from .proposals import Labels, are_variants, of_columns, of_levels, of_named_columns, of_names
from .scoring import Score, best, offer


def propose_labels(table: FieldTable, settings: DataSettings, given: str) -> list[Labels]:
    """If a table is `given` as the data, only its own columns are proposed."""
    named = (settings.group_column, (settings.split_from or "").partition("=")[0])
    in_names = [] if given else list(of_names(table))
    proposals = [] if given else list(of_levels(table, in_names))
    for name in [given] if given else table.tables:
        columns = [c for c in table.columns.values() if c.table == name and c.name not in named]
        proposals += of_columns(table, columns, settings.task)
    return proposals + in_names


def choose_labels(
    table: FieldTable,
    proposals: list[Labels],
    settings: DataSettings,
    stored: Cells,
    given: str = "",
) -> Labels | None:
    """None if no proposal will do. `stored` has the labels of a run that saved no roles."""
    if settings.label_column:
        candidates = _of_label_columns(table, settings, given)
    elif settings.labels_from:
        candidates = _asked_for(table, proposals, settings.labels_from)
    elif stored and (same := _as_stored(proposals, stored)):
        candidates = same
    else:
        candidates = [p for p in _by_coverage(proposals) if p.score > Score.UNLIKELY]
    # Of those that agree the first is taken, and words say more than a list's numbers.
    candidates.sort(key=lambda p: bool(p.field.table) and "".join(p.values.values()).isdecimal())
    found = best(candidates, _agree, f"The labels of {settings.data} can be read in several ways.")
    if found and not (settings.labels_from or stored):
        _refuse_variants(table, found[0])
        rivals = [p for p in proposals if p.field.table and p.score >= Score.POSSIBLE]
        if not found[0].field.table and (rivals := [p for p in rivals if not _agree(p, found[0])]):
            logger.info(f"If the labels are in a table instead, choose it:{offer(rivals)}")
    return _completed(table, found[0], proposals) if found else None


def _of_label_columns(table: FieldTable, settings: DataSettings, given: str) -> list[Labels]:
    by_set = defaultdict(list)
    for column in dict.fromkeys(c for n in settings.label_column for c in table.columns_called(n)):
        by_set[column.table].append(column)
        if len(columns := by_set[column.table]) > 1 and (
            bad := [c for c in columns if not c.is_ticks]
        ):
            raise StackfoldError(
                f"With several --label-column, each must hold 0 and 1, but '{bad[0].name}' has "
                f"{some(sorted(bad[0].sizes))}."
            )
    wanted = [
        name for name in by_set if (settings.labels_from or given) in table.tables[name].sizes
    ]
    return [of_named_columns(table, by_set[name], Score.LIKELY) for name in wanted or by_set]


def _asked_for(table: FieldTable, proposals: list[Labels], wanted: str) -> list[Labels]:
    def n_images_meant(proposal: Labels) -> int:
        field, (kind, _, detail) = proposal.field, wanted.partition(":")
        if field.table:
            return wanted in table.tables[field.table].sizes
        if kind == FOLDERS and detail:
            return field.sizes[detail] if field in table.levels else 0
        return wanted in (str(field), field.name.partition(":")[0])

    if not (most := max(map(n_images_meant, proposals), default=0)):
        advice = f" Choose one:{offer(proposals)}" if proposals else ""
        raise StackfoldError(f"The data cannot be read with --labels-from {wanted}.{advice}")
    return [proposal for proposal in proposals if n_images_meant(proposal) == most]


def _as_stored(proposals: list[Labels], stored: Cells) -> list[Labels]:
    matches = {p: len(p.values.items() & stored.items()) for p in proposals}
    closest = max(proposals, key=lambda p: (matches[p], p.score), default=None)
    return [closest] if closest and 4 * matches[closest] > len(stored) else []


def _by_coverage(proposals: list[Labels]) -> list[Labels]:
    """Between a table and another source, the one that labels under half as many scores less."""
    fair = [proposal for proposal in proposals if proposal.score >= Score.POSSIBLE]

    def is_small(p: Labels) -> bool:
        return any(
            len(o.values) > 2 * len(p.values) and o.field.table != p.field.table for o in fair
        )

    return [
        replace(p, score=Score(p.score - 1)) if p in fair and is_small(p) else p for p in proposals
    ]


def _agree(one: Labels, other: Labels) -> bool:
    """Whether both sort the images into the same classes, under whatever names."""
    if pairs := one.pairs(other):
        return len(pairs) == len(dict(pairs)) == len({theirs for _, theirs in pairs})
    ours, theirs = set(one.values.values()), set(other.values.values())
    return ours <= theirs or theirs <= ours


def _completed(table: FieldTable, chosen: Labels, proposals: list[Labels]) -> Labels:
    """With the labels that another table gives to further images, such as those of a flat test/."""
    for other in proposals:
        is_column = other.field.table and not chosen.roles.ticks
        pairs, added = other.pairs(chosen), other.values.keys() - chosen.field.cells.keys()
        # Where both label an image, they show what the table's numbers stand for.
        names = dict(pairs) or {name: name for name in chosen.values.values()}
        fits = added and all(other.values[n] in names for n in added) and _agree(chosen, other)
        if is_column and fits and other.score >= Score.POSSIBLE:
            source = f"{chosen.roles.source} and {other.roles.source}"
            one_hot = {
                c.name: {v: names.get(c.header, "") if mark(v) == ON else "" for v in c.sizes}
                for c in (table[name] for name in other.roles.ticks)
            }
            fields = one_hot or {other.field.name: dict(sorted(names.items()))}
            roles = LabelRoles(source=source, fields=chosen.roles.fields | fields)
            return Labels.of(table, roles, chosen.score, chosen.flags)
    return chosen


def _refuse_variants(table: FieldTable, chosen: Labels) -> None:
    """color/ and grayscale/ with the same file names are one set twice. Few want both."""
    depth = table.levels.index(chosen.field) if chosen.field in table.levels else 0
    for level in filter(are_variants, table.levels[:depth]):
        found_in = defaultdict(set)
        for n, label in chosen.values.items():
            found_in[label, table.stems[n]].add(level.cells[n])
        if 4 * sum(len(found) > 1 for found in found_in.values()) > len(found_in):
            options = [f'\n  --include "{name}/": only those' for name in list(level.sizes)[:5]]
            raise StackfoldError(
                f"The folders {some(level.sizes)} hold versions of the same images. Choose one:"
                f"{''.join(options)}\n  {chosen.flags}: all of them"
            )
