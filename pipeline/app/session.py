"""All that one review server holds: the run, its folder, and the work under way."""

import threading
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from ..errors import StackfoldError, some
from ..members.text_tower import class_vectors
from ..store.run import Run
from ..utils.hashing import fingerprint
from .catalog import Catalog, Item, model_stamps
from .guessing import Guesses, LearntGuesses
from .labelling import Labelling, Place, images_in
from .labels import Editor, Images, Labels
from .pool import Pool
from .reading import ModelReader, NamesReader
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
        self.unticked: Mapping[str, set[str]] = {}
        self.passed: set[str] = set()
        #: The changes to marks.csv since the last training began.
        self.n_marked = 0
        self._loading, self._guessing = threading.RLock(), threading.Lock()
        self._guesses: Guesses | None = None
        self._is_closed = False
        saved = self.labelling.read().places if self.labelling else {}
        self._places = {path: place for path, place in saved.items() if Path(path).exists()}
        self.images = self._images(self._catalog())
        self.pool = self._new_pool()
        self.look_again()

    def labels(self) -> Labels:
        return self.editor.labels(self.images)

    def guesses(self) -> Guesses:
        """They are worked out again once a label has changed, or more has been read."""
        with self._guessing:
            labels, readings = self.labels(), self.pool.readings.copy() if self.pool else {}
            known = self._guesses
            is_current = known and known.labels is labels and known.unticked is self.unticked
            if not (known and is_current and len(known.readings) == len(readings)):
                kind = LearntGuesses if self.labelling else Guesses
                known = self._guesses = kind(labels, readings, self.unticked)
            return known

    def untick(self, wrong: Mapping[str, str]) -> None:
        """Remember, for as long as the server runs, that these images do not have these labels."""
        found = {key: {label, *self.unticked.get(key, ())} for key, label in wrong.items()}
        self.unticked = {**self.unticked, **found}

    # The folder

    def look_again(self) -> None:
        """Take up new files, and go on reading."""
        if self.pool and not self.is_retraining:
            self.pool.start(self._list)

    def _list(self) -> list[Item]:
        if self.labelling:
            places = self.labelling.take_in(self._folder, partial(self.editor.follow, self.images))
            class_vectors(self.labelling.classes())  # The first time, that downloads a network.
        else:
            places = {str(path): Place("") for path in images_in(self._folder or Path(), self.run)}
        with self._loading:
            self._places = places
            self.images = images = self._images(self.images.catalog)
        # Guesses from class names need the labelled images too, and need them first.
        own = set() if self.labelling else {item.path for item in images.catalog.items.values()}
        made = self.labels().made
        items = (images.further[key] for key in sorted(images.further, key=lambda k: k not in made))
        return [item for item in items if item.path not in own]

    def _images(self, catalog: Catalog) -> Images:
        """In random order, so that the part that is read, or labelled, is a fair sample."""
        paths = sorted(
            self._places, key=lambda path: fingerprint(self._places[path].digest or path)
        )
        return Images(catalog, [catalog.further(path, *self._places[path][1:]) for path in paths])

    def _new_pool(self) -> Pool | None:
        if self.labelling:
            return Pool(NamesReader(lambda: [*map(Path, self._places)]), {})
        if not self._folder:
            return None
        catalog = self.images.catalog
        # An image that has left the test set would return to it, so it gets no answer either.
        tested = (place for place in catalog.inventory.placements.images if place.fold is None)
        known = {place.digest: place.id for place in tested}
        known |= {item.digest: item.id for item in catalog.items.values()}
        refused = {digest: f"the run has it already, as {name}" for digest, name in known.items()}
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
        return Catalog(self.run, not self.labelling or self.run.model.has_stack())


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
