"""All that one review server holds: the run, its labels as they stand, and the work under way."""

import threading
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from ..data.sources.names import tidy
from ..errors import StackfoldError
from ..inference.predictor import Predictor
from ..store.run import Run
from ..store.transaction import Stamps, stamps
from .catalog import Catalog, Item
from .choices import Choices
from .pool import Pool
from .retraining import STACKFOLD, Retraining


class Snapshot:
    """One trained state of the run. Retraining makes a new one."""

    def __init__(self, run: Run, unlabelled: Sequence[Path]) -> None:
        self._run = run
        self.stamps = _stamps(run)
        self.catalog = Catalog(run)
        self.pool = Pool(unlabelled, self.catalog, self.predictor)
        self._predictor: Predictor | None = None
        self._lock = threading.Lock()
        in_run = {item.path for item in self.catalog.items.values()}
        new = (item for item in map(self.catalog.unlabelled, unlabelled) if item.path not in in_run)
        #: The run's images and the folder's, by their keys.
        self.items = self.catalog.items | {item.key: item for item in new}
        #: The keys that a line of corrections.csv means, by its `id_key`.
        self.keys_by_name: dict[str, list[str]] = defaultdict(list)
        for key, item in self.items.items():
            for name in set(item.names):
                self.keys_by_name[name].append(key)

    def predictor(self) -> Predictor:
        """Loaded on first use. Going through the suspects needs none."""
        with self._lock:
            if self._predictor is None:
                if _stamps(self._run) != self.stamps:
                    raise StackfoldError("The run has been trained again. Reload the page.")
                self._predictor = Predictor(self._run.model, device="cpu")
            return self._predictor

    def spelled(self, cell: str) -> str:
        return self.catalog.task.read(tidy(cell), self.catalog.classes)


class Session:
    """It is safe to share between threads.

    Args:
        run: a run with a trained stack.
        unlabelled: images to offer for labelling.
        command: the words that call stackfold, for retraining.
    """

    def __init__(
        self, run: Run, unlabelled: Sequence[Path] = (), command: Sequence[str] = STACKFOLD
    ) -> None:
        self.run, self._unlabelled, self._command = run, unlabelled, command
        self.choices = Choices(run.corrections)
        self.retraining: Retraining | None = None
        self._choosing, self._loading = threading.Lock(), threading.RLock()
        self._chosen: tuple[object, object, dict[str, str]] = (None, None, {})
        self._is_closed = False
        self.snapshot = Snapshot(run, unlabelled)
        self.snapshot.pool.start()

    # Labels

    def chosen(self, snapshot: Snapshot) -> dict[str, str]:
        """The label of each image that has a line in corrections.csv, by the image's key."""
        with self._choosing:
            cells = self.choices.cells()
            if self._chosen[0] is not snapshot or self._chosen[1] is not cells:
                spelled = {cell: snapshot.spelled(cell) for cell in set(cells.values())}
                keys = (key for name in cells for key in snapshot.keys_by_name.get(name, ()))
                labels = {
                    key: next(spelled[cells[n]] for n in snapshot.items[key].names if n in cells)
                    for key in keys
                }
                self._chosen = snapshot, cells, labels
            return self._chosen[2]

    def choose(self, item: Item, label: str | None) -> None:
        with self._choosing:
            self.choices.choose(item, label and self.snapshot.spelled(label))

    def undo(self) -> Item:
        with self._choosing:
            return self.choices.undo()

    # Training

    @property
    def is_retraining(self) -> bool:
        return self.retraining is not None and self.retraining.state == "running"

    def retrain(self) -> None:
        with self._loading:
            if not self.is_retraining:
                self.snapshot.pool.stop()  # Training needs the cores.
                self.retraining = Retraining(self.run, self._command, self._resume)

    def refresh(self) -> None:
        """Take up a model that another command has trained."""
        with self._loading:
            if not self.is_retraining and _stamps(self.run) != self.snapshot.stamps:
                self._resume()

    def close(self) -> None:
        self._is_closed = True
        if self.retraining:
            self.retraining.stop()
        self.snapshot.pool.stop()

    def _resume(self) -> None:
        with self._loading:
            if self._is_closed:
                return
            if _stamps(self.run.recovered()) != self.snapshot.stamps:
                earlier, self.snapshot = self.snapshot, Snapshot(self.run, self._unlabelled)
                earlier.pool.stop()
            self.snapshot.pool.start()


def _stamps(run: Run) -> Stamps:
    return stamps(run.path, ["inventory.json", "metrics.json", "model/meta.json"])
