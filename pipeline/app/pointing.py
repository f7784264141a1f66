"""One image's lines in marks.csv. The page gives places as shares of the picture's sides."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ..data.identity import id_key
from ..data.images.decode import UnreadableImage, decode
from ..data.marks import Mark
from ..errors import StackfoldError
from ..store.marks import MarksFile
from .catalog import Item
from .labels import Images
from .sheet import Undo


class Marks:
    def __init__(self, file: MarksFile, images: Images, item: Item) -> None:
        self._file, self._decoding, self._item = file, images.catalog.decoding, item
        names, placed = (id_key(item.id), id_key(item.path)), images.catalog.marked
        # A mark that training has seen stays with its picture, whatever the file is called now.
        self._marks = [
            mark
            for mark in file.read()
            if (placed[mark] == item.digest if mark in placed else id_key(mark.image) in names)
        ]

    def shown(self) -> list[dict[str, Any]]:
        try:
            return [{"label": mark.label, "box": self._box(mark)} for mark in self._marks]
        except UnreadableImage:  # The page says so in place of the picture.
            return []

    def add(self, label: str, box: Sequence[float]) -> Undo:
        x, y = (self._sides * box)[:2].clip(0, self._sides[:2] - 1).round().tolist()
        self._file.add_point(self._item.id, label, x, y)
        return lambda: self._file.remove(Mark(self._item.id, label, x, y, x, y))

    def remove(self, label: str, box: Sequence[float]) -> Undo:
        mark = next((m for m in self._marks if (m.label, self._box(m)) == (label, [*box])), None)
        if mark is None or mark.is_box:
            raise StackfoldError("That mark can only be changed in marks.csv.")
        self._file.remove(mark)
        return lambda: self._file.add_point(mark.image, label, mark.left, mark.top)

    def _box(self, mark: Mark) -> list[float]:
        return (mark[2:] / self._sides).clip(0, 1).tolist()

    @cached_property
    def _sides(self) -> np.ndarray:
        height, width = decode(Path(self._item.path), (8, 8), self._decoding).original_size
        return np.array([width, height, width, height])
