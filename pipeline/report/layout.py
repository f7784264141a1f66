"""Plain-text tables, and names and numbers that are fit to print."""

import unicodedata
from collections.abc import Sequence


def table(rows: Sequence[Sequence[object]]) -> str:
    """Align the first column to the left and the others to the right."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    lines = []
    for first, *rest in cells:
        padded = (" " * (w - _width(cell)) + cell for cell, w in zip(rest, widths[1:], strict=True))
        lines.append("  ".join([first + " " * (widths[0] - _width(first)), *padded]).rstrip())
    return "\n".join(lines)


def printable(text: str) -> str:
    """A control character in a class name must not steer the terminal, or break a figure."""
    return "".join(
        repr(c)[1:-1] if unicodedata.category(c) in ("Cc", "Cs", "Cn") else c for c in text
    )


def _width(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text)


def percent(value: float | None) -> str:
    return "-" if value is None else f"{value:.1%}"
