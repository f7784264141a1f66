"""Reads lists with the label first, as in 'cat 1.jpg'. Only the files show where a name begins."""

import re
from dataclasses import replace
from pathlib import Path

from .columns import Table
from .locate import ImageFinder
from .names import split_named

_LINES_SAMPLED = 50


def with_leading_labels(table: Table, finder: ImageFinder) -> Table:
    """A list of one column, with what stands before its file names in columns of its own."""
    if table.has_header or len(table.header) > 1:
        return table
    lines, beside = table.values(0), table.path.parent
    sample = [_cut(line, finder, beside) for line in lines[:: 1 + len(lines) // _LINES_SAMPLED]]
    if 2 * sum(bool(label) and finder.knows(name, beside) for label, name in sample) <= len(sample):
        return table
    rows = [_cut(line, finder, beside) for line in lines]
    parted = [[*label.split(maxsplit=1), name] for label, name in rows]
    if all(len(row) == 3 and any(map(split_named, row[:2])) for row in parted):
        rows = parted
    return replace(table, header=[f"column {n + 1}" for n in range(len(rows[0]))], rows=rows)


def _cut(line: str, finder: ImageFinder, beside: Path) -> list[str]:
    """The label and the name, either of which may have spaces. A label has no slash."""
    before_slash = re.split(r"[/\\]", line)[0]
    starts = [0, *(space.end() for space in re.finditer(r"\s+", before_slash))]
    cuts = [[line[:start].strip(' \t"'), line[start:].strip('"')] for start in starts]
    return next((cut for cut in cuts if finder.ends_a_path(cut[1], beside)), cuts[-1])
