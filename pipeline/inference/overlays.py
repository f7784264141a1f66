"""Draws heat maps over a picture. Pillow does it, since it is quick and safe across threads."""

import io
from collections.abc import Mapping, Sequence
from functools import cache

import matplotlib
import numpy as np
from matplotlib import font_manager
from PIL import Image, ImageDraw, ImageFont

from ..report import drawing

_GAP, _TITLE_HEIGHT, _FONT_SIZE = 8, 28, 15
_OPACITY = 0.5
_NARROWEST_PANEL = 220
#: A picture that is this many times as wide as high gets its map beneath it.
_WIDE = 1.6

with drawing.style():  # It changes global settings, so it is not entered while drawing.
    _FAMILIES = tuple(matplotlib.rcParams["font.family"])


def as_png(picture: np.ndarray, title: str, heat: Mapping[str, np.ndarray]) -> bytes:
    """The picture and the first map at full size, and any further maps at half of it."""
    whole = Image.fromarray(picture)
    half = whole.reduce(2)
    (first, overall), *others = heat.items()
    large = [_titled(whole, title), _titled(_overlaid(whole, overall), first)]
    small = [_titled(_overlaid(half, values), name) for name, values in others]
    n_columns = 1 if whole.width > _WIDE * whole.height else 2
    rows = [*_rows(large, n_columns), *_rows(small, 2 * n_columns)]

    width = max(sum(panel.width + _GAP for panel in row) for row in rows) + _GAP
    page = Image.new("RGB", (width, sum(row[0].height for row in rows) + _GAP), "white")
    top = 0
    for row in rows:
        for column, panel in enumerate(row):
            page.paste(panel, (_GAP + column * (panel.width + _GAP), top))
        top += row[0].height
    content = io.BytesIO()
    page.save(content, "PNG", compress_level=1)
    return content.getvalue()


def _rows(panels: Sequence[Image.Image], length: int) -> list[Sequence[Image.Image]]:
    return [panels[start : start + length] for start in range(0, len(panels), length)]


def _overlaid(picture: Image.Image, heat: np.ndarray) -> Image.Image:
    levels = Image.fromarray(np.rint(255 * heat).astype(np.uint8))
    levels = levels.resize(picture.size, Image.Resampling.BILINEAR)
    levels.putpalette(matplotlib.colormaps["inferno"](np.arange(256), bytes=True)[:, :3].tobytes())
    return Image.blend(picture, levels.convert("RGB"), _OPACITY)


def _titled(picture: Image.Image, title: str) -> Image.Image:
    size = max(picture.width, _NARROWEST_PANEL), picture.height + _TITLE_HEIGHT
    panel = Image.new("RGB", size, "white")
    panel.paste(picture, (0, _TITLE_HEIGHT))
    font = ImageFont.truetype(_font_for(frozenset(title)), _FONT_SIZE)
    ImageDraw.Draw(panel).text((0, _TITLE_HEIGHT - _GAP), title, "black", font, anchor="ls")
    return panel


@cache
def _font_for(letters: frozenset[str]) -> str:
    """The first of the report's fonts that has the most of these letters."""

    def n_known(path: str) -> int:
        font = font_manager.get_font(path)
        return sum(font.get_char_index(ord(letter)) > 0 for letter in letters)

    paths = (
        font_manager.findfont(font_manager.FontProperties(family=[name])) for name in _FAMILIES
    )
    return str(max(paths, key=n_known))
