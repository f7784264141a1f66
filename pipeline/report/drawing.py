"""The look of all figures, and how they become files."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .layout import printable

# Matplotlib's own font has no Chinese, Japanese or Korean.
_WIDER_FONTS = ("Noto Sans CJK SC", "Noto Sans CJK JP", "PingFang SC", "Microsoft YaHei")
_LONGEST_NAME = 24

#: For a target or a limit that the user set.
LIMIT_LINE: dict[str, Any] = {"color": "C3", "linestyle": "--", "linewidth": 1}


@contextmanager
def style() -> Iterator[None]:
    installed = set(font_manager.get_font_names())
    settings: dict[Any, Any] = {
        "font.family": ["DejaVu Sans", *(f for f in _WIDER_FONTS if f in installed), "sans-serif"],
        "font.size": 9,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "legend.frameon": False,
        "text.parse_math": False,  # A class called $x$ is not a formula.
        "svg.fonttype": "none",  # Text stays text, and the viewer draws it in any script.
        "svg.hashsalt": "stackfold",
    }
    with matplotlib.rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|constrained_layout")
        yield


def canvas(width: float = 4.4, height: float = 3.4) -> Figure:
    return Figure(figsize=(width, height), layout="constrained")


def figure_of(axes: Axes) -> Figure:
    assert isinstance(axes.figure, Figure)
    return axes.figure


def as_file(figure: Figure, kind: str) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format=kind, dpi=130, metadata={"Date": None} if kind == "svg" else {})
    return content.getvalue()


def short(name: str) -> str:
    name = printable(name)
    half = _LONGEST_NAME // 2
    return name if len(name) <= _LONGEST_NAME else f"{name[: half - 1]}…{name[-half:]}"
