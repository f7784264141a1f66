"""The unlabelled images, which the model goes through in the background."""

import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..data.sources.names import tidy
from ..errors import first_line
from ..inference.predictor import Predictor
from ..utils.hashing import file_digest
from .catalog import Catalog, Item, Opinion
from .ranking import labelling_order

# Small, so that the first images come soon, and so does a stop.
_BLOCK_IMAGES = 32


class Scored(NamedTuple):
    item: Item
    opinion: Opinion
    embedding: np.ndarray | None
    distance: float | None


def score(catalog: Catalog, predictor: Predictor, items: list[Item]) -> list[Scored]:
    """Of those that are readable."""
    scored, member = [], catalog.member
    paths = [Path(item.path) for item in items]
    for positions, features in predictor.stream(paths, lambda error: None):
        found = predictor.stack.predict(features)
        for row, position in enumerate(positions):
            flag = None if found.unfamiliar is None else bool(found.unfamiliar[row])
            opinion = Opinion(catalog.text(found.labels[row]), found.probabilities[row], flag)
            embedding = features.embeddings[member][row] if member else None
            distance = features.distances[member][row] if member else None
            scored.append(Scored(items[position], opinion, embedding, distance))
    return scored


class Pool:
    """What one model says of the folder. It can be ranked while it is still being read."""

    def __init__(
        self, paths: Iterable[Path], catalog: Catalog, predictor: Callable[[], Predictor]
    ) -> None:
        self._catalog, self._predictor = catalog, predictor
        self._paths = list(dict.fromkeys(paths))
        # So that the part that has been read is a fair sample of the folder.
        np.random.default_rng(0).shuffle(self._paths)
        self._seen = {item.digest for item in catalog.items.values()}
        # An image that has left the test set would return to it, so it gets no answer either.
        self._seen |= {p.digest for p in catalog.inventory.placements.images if p.fold is None}
        self.scored: dict[str, Scored] = {}
        self.n_files, self.n_read = len(self._paths), 0
        self.error: str | None = None
        self._stopping = threading.Event()
        self._thread: threading.Thread | None = None

    def start(self) -> None:
        """Also after a stop."""
        self.stop()
        self._stopping.clear()
        self._thread = threading.Thread(target=self._read, daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        if self._thread:
            self._thread.join()

    def ranked(self) -> list[str]:
        """The keys of the images that have been read, the most useful first."""
        scored = self.scored.copy()
        if not scored:
            return []
        keys, found = list(scored), scored.values()
        columns = [np.array([each.opinion.probabilities for each in found])]
        if self._catalog.member:
            columns.append(np.array([each.embedding for each in found]))
            columns.append(np.array([each.distance for each in found]))
        return [keys[row] for row in labelling_order(self._catalog.task, *columns)]

    def _read(self) -> None:
        try:
            while self.n_read < self.n_files and not self._stopping.is_set():
                block = self._paths[self.n_read : self.n_read + _BLOCK_IMAGES]
                items = [self._catalog.unlabelled(path) for path in block if self._is_new(path)]
                found = score(self._catalog, self._predictor(), items)
                self.scored.update({each.item.key: each for each in found})
                self.n_read += len(block)
        except Exception as error:  # Nobody else would hear of it, and the page would wait on.
            self.error = first_line(error)

    def _is_new(self, path: Path) -> bool:
        with suppress(OSError, UnicodeError):
            # The next run must find the file under the name that it reads from corrections.csv.
            digest = file_digest(Path(tidy(str(path.absolute()).encode().decode())))
            if digest not in self._seen:
                self._seen.add(digest)
                return True
        return False
