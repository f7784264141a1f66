"""All that one review server holds: the run, its folder, and the work under way."""

import threading
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from ..data.sources.folders import image_files
from ..errors import StackfoldError, some
from ..store.run import Run
from ..utils.hashing import fingerprint
from .catalog import Catalog, Item, model_stamps
from .guessing import Guesses
from .labelling import Labelling
from .labels import Editor, Images, Labels
from .pool import Pool
from .reading import ModelReader
from .retraining import STACKFOLD, Retraining


class Session:
    """It is safe to share between threads.

    Args:
        run: a run with a trained stack, or one that started without labels.
        folder: of images to label.
        command: the words that call stackfold, for retraining.
    """

    def __init__(
        self, run: Run, folder: Path | None = None, command: Sequence[str] = STACKFOLD
    ) -> None:
        self.run, self._folder, self._command = run, folder, command
        self.labelling = Labelling.of(run)
        self.editor = Editor(run, self.labelling)
        self.retraining: Retraining | None = None
        #: The guesses that were unticked, by the image's key, and the images that were skipped.
        self.wrong: dict[str, set[str]] = defaultdict(set)
        self.passed: set[str] = set()
        #: The changes to marks.csv since the last training began.
        self.n_marked = 0
        self._loading, self._guessing = threading.RLock(), threading.Lock()
        self._guesses: Guesses | None = None
        self._is_closed = False
        self._paths: Sequence[Path] = ()
        self.images = Images(self._catalog())
        self.pool = self._new_pool()
        self.look_again()

    def labels(self) -> Labels:
        return self.editor.labels(self.images)

    def guesses(self) -> Guesses:
        """They are worked out again once a label has changed, or more has been read."""
        with self._guessing:
            labels, readings = self.labels(), self.pool.readings.copy() if self.pool else {}
            known = self._guesses
            if not (known and known.labels is labels and len(known.readings) == len(readings)):
                known = self._guesses = Guesses(labels, readings)
            return known

    # The folder

    def look_again(self) -> None:
        """Take up new files, and go on reading."""
        if self.pool and not self.is_retraining:
            self.pool.start(self._list)

    def _list(self) -> list[Item]:
        self._paths = list(image_files(self._folder))
        with self._loading:
            self.images = images = self._images(self.images.catalog)
        own = {item.path for item in images.catalog.items.values()}
        items = (item for item in images.items.values() if item.path not in own)
        # So that the part that has been read is a fair sample of the folder.
        return sorted(items, key=lambda item: fingerprint(item.id))

    def _images(self, catalog: Catalog) -> Images:
        return Images(catalog, (catalog.further(str(path)) for path in self._paths))

    def _new_pool(self) -> Pool | None:
        if not self._folder:
            return None
        catalog = self.images.catalog
        # An image that has left the test set would return to it, so it gets no answer either.
        tested = (place for place in catalog.inventory.placements.images if place.fold is None)
        known = [*tested, *catalog.items.values()]
        refused = {image.digest: f"the run has it already, as {image.id}" for image in known}
        return Pool(ModelReader(catalog), refused)

    # Training

    @property
    def is_retraining(self) -> bool:
        return self.retraining is not None and self.retraining.state == "running"

    def retrain(self, overwrite: bool) -> None:
        with self._loading:
            if self.is_retraining:
                return
            options = ["--overwrite"] if overwrite or self.labelling else []
            if self.labelling:
                _check_trainable(self.labels())
                options += [f"--{name}={value}" for name, value in self.labelling.settings.items()]
            if self.pool:
                self.pool.stop()  # Training needs the cores.
            self.retraining = Retraining(self.run, self._command, options, self._resume)
            self.n_marked = 0

    def refresh(self) -> None:
        """Take up a model that another command has trained."""
        with self._loading:
            if not self.is_retraining and model_stamps(self.run) != self.images.catalog.stamps:
                self._resume()

    def close(self) -> None:
        self._is_closed = True
        if self.retraining:
            self.retraining.stop()
        if self.pool:
            self.pool.stop()

    def _resume(self) -> None:
        with self._loading:
            if self._is_closed:
                return
            if model_stamps(self.run.recovered()) != self.images.catalog.stamps:
                self.images = self._images(self._catalog())
                if self.pool and not self.labelling:
                    self.pool.stop()
                    self.pool = self._new_pool()
            if self.pool:
                self.pool.start(self._list)

    def _catalog(self) -> Catalog:
        return Catalog(self.run, not self.labelling or self.run.results.are_whole())


def _check_trainable(labels: Labels) -> None:
    """Without test labels, training would draw a test set from those that followed a guess."""
    trained, tested = (set(labels.on_side(side).values()) for side in (False, True))
    if not tested:
        raise StackfoldError("Label some of the test set first, so that the model has a score.")
    if missing := sorted(tested - trained):
        raise StackfoldError(
            f"The test set has {some(missing)}, and no training image has. Under Label, click each "
            "of these classes to find some, or merge it into another."
        )
