"""How many decisions does the review page need for an accuracy, against labelling at random?

    stackfold prepare --data TABLE --run RUN
    python benchmarks/labelling.py RUN [--accuracy 0.9] [--seeds 5]
    python benchmarks/labelling.py RUN --browser

The run's training labels are hidden, and a simulated user gives them back without a mistake. In a
batch, each untick is a decision, and so is the confirmation. At random, each label is one. All
ways use the page's guesser, which is scored on the run's test set. Each seed leaves out a tenth of
the training images, since the page's order holds no chance.

With --browser, Chromium labels a folder of 50,000 links to the run's images, of which 2,000 have a
label. Their groups are taken as given and their features are repeated, so only the page is timed.
"""

import argparse
import shutil
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
from playwright.sync_api import sync_playwright

from stackfold.app import server
from stackfold.app.guesser import Guesser
from stackfold.app.labelling import COLUMNS, Labelling, Place, Placed
from stackfold.app.pool import Reading
from stackfold.app.ranking import next_batch
from stackfold.app.review import create_app
from stackfold.app.session import Session
from stackfold.inference.class_names import ImageEncoder
from stackfold.members.text_tower import class_vectors
from stackfold.store.files import write_csv
from stackfold.store.run import Run
from stackfold.tasks import SINGLE

BATCH, SAMPLE, RANDOM_STEP = 24, 500, 10
N_IMAGES, N_LABELLED = 50_000, 2000
_AGE = "import('/static/state.js').then(({ state }) => performance.now() - state.shownAt)"


class Point(NamedTuple):
    decisions: int
    labels: int
    shown: int
    accuracy: float


class Simulation:
    def __init__(
        self, classes: list[str], features: np.ndarray, labels: np.ndarray, in_test: np.ndarray
    ) -> None:
        self.classes, self.vectors = classes, class_vectors(dict.fromkeys(classes, ""))
        self.x, self.y, self.test = features, labels, np.flatnonzero(in_test)
        self.train, self.seconds = np.flatnonzero(~in_test), 0.0

    @classmethod
    def of(cls, run: Run) -> "Simulation":
        inventory = run.data.read()
        classes, rows = list(inventory.classes), inventory.rows()
        paths = [row.path for row in rows]
        encoder = ImageEncoder.like_a_run(paths)
        blocks = (encoder.features(paths[n : n + 64], print)[1] for n in range(0, len(paths), 64))
        labels = SINGLE.encode([row.label for row in rows], classes)
        return cls(
            classes, np.vstack([*blocks]), labels, np.array([r.split == "test" for r in rows])
        )

    def pool(self, seed: int) -> np.ndarray:
        return np.random.default_rng(seed).permutation(self.train)[: len(self.train) * 9 // 10]

    def at_random_without_names(self, seed: int) -> Iterator[Point]:
        return self.at_random(seed, uses_names=False)

    def at_random(self, seed: int, uses_names: bool = True) -> Iterator[Point]:
        pool = self.pool(seed)
        possible = self.y[pool, None] == np.arange(len(self.classes))
        guesser = Guesser(self.vectors * uses_names, self.x[pool[:SAMPLE]], self.x[pool], possible)
        sizes = range(0, len(pool), RANDOM_STEP)
        for n, found in zip(sizes, guesser.by_size(self.x[self.test], sizes), strict=True):
            yield Point(n, n, n, self._accuracy(found))

    def in_batches(self, seed: int) -> Iterator[Point]:
        pool, names = self.pool(seed), np.array(self.classes)
        labelled, unticked, decisions, shown = [], {row: set() for row in pool}, 0, 0
        while unticked:
            started, waiting = time.process_time(), np.array([*unticked])
            refused = [row for row in waiting if 0 < len(unticked[row]) < len(names)]
            possible = [names == names[self.y[row]] for row in labelled]
            possible += [~np.isin(names, [*unticked[row]]) for row in refused]
            fitted = self.x[labelled + refused], np.reshape(possible, (-1, len(names)))
            guesser = Guesser(self.vectors, self.x[pool[:SAMPLE]], *fitted)
            found, sizes = guesser.probabilities(self.x[waiting]), Counter(names[self.y[labelled]])
            guess, rows = next_batch(
                SINGLE, SINGLE.plain_rule, self.classes, found, [*unticked.values()], sizes, BATCH
            )
            (tested,) = guesser.by_size(self.x[self.test], [len(labelled)])
            self.seconds = max(self.seconds, time.process_time() - started)
            yield Point(decisions, len(labelled), shown, self._accuracy(tested))
            if not len(rows):
                return
            decisions, shown = decisions + 1, shown + len(rows)
            for row in waiting[rows]:
                if names[self.y[row]] == guess:
                    labelled.append(row)
                    del unticked[row]
                else:
                    unticked[row].add(guess)
                    decisions += 1

    def _accuracy(self, probabilities: np.ndarray) -> float:
        return float(np.mean(probabilities.argmax(axis=1) == self.y[self.test]))


def until(points: Iterator[Point], accuracy: float) -> Point:
    """The first that reaches the accuracy, or else the last."""
    for point in points:
        if point.accuracy >= accuracy:
            break
    return point


def report(simulation: Simulation, accuracy: float, seeds: int) -> None:
    print(f"From the names alone: {100 * next(simulation.at_random(0)).accuracy:.1f}%\n")
    print("| way | seeds that reach it | median decisions | range | labels | images shown |")
    print("|---|---|---|---|---|---|")
    for way in (simulation.at_random_without_names, simulation.at_random, simulation.in_batches):
        ends = np.array([until(way(seed), accuracy) for seed in range(seeds)])
        decisions, labels, shown, _ = np.median(ends, axis=0)
        print(
            f"| {way.__name__.replace('_', ' ')} | {np.sum(ends[:, 3] >= accuracy)} of {seeds} | "
            f"{decisions:.0f} | {ends[:, 0].min():.0f} to {ends[:, 0].max():.0f} | {labels:.0f} | "
            f"{shown:.0f} |",
            flush=True,
        )
    print(f"\nThe slowest round took {simulation.seconds:.1f} CPU seconds.")


@contextmanager
def large_folder(simulation: Simulation, paths: list[Path]) -> Iterator[Session]:
    def read(files: dict[str, Path]) -> dict[str, Reading]:
        return {name: Reading(features[int(name) % len(paths)]) for name in files}

    features = simulation.x.astype(np.float16)
    with (
        tempfile.TemporaryDirectory() as scratch,
        mock.patch("stackfold.app.session.NamesReader", lambda paths: read),
        mock.patch("stackfold.app.pool.digest_of", lambda path: path.stem),
    ):
        (folder := Path(scratch, "photos")).mkdir()
        places, rows = {}, [COLUMNS]
        for n in range(N_IMAGES):
            (link := folder / f"{n}.jpg").symlink_to(paths[n % len(paths)])
            places[str(link)] = Place(str(n), split := "train" if n % 5 else "test")
            if n < N_LABELLED:
                rows.append((link, simulation.classes[simulation.y[n % len(paths)]], split, ""))
        classes = {"classes": dict.fromkeys(simulation.classes, "")}
        labelling = Labelling.start(Run(Path(scratch, "run")), folder, [classes])
        labelling.write(Placed(folder=str(folder), places=places))
        write_csv(labelling.table.path, rows)
        yield Session(labelling.run)


def in_browser(session: Session) -> None:
    def timed(name: str, action: Callable[[], object], shown: str) -> None:
        clock, busy = time.perf_counter(), time.process_time()
        action()
        page.locator(shown).first.wait_for()
        while page.evaluate(_AGE) < 0:
            time.sleep(0.02)
        print(f"| {name} | {time.perf_counter() - clock:.2f} | {time.process_time() - busy:.2f} |")
        time.sleep(0.5)

    def finish_reading() -> None:
        while session.pool.task:
            time.sleep(0.1)

    with server.listen("127.0.0.1", 0) as listener, sync_playwright() as playwright:
        instance = server.server_for(create_app(session, max_bytes=1))
        threading.Thread(target=instance.run, args=[[listener]], daemon=True).start()
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.set_default_timeout(600_000)
        page.goto(f"{server.url_of(listener)}/#browse")
        page.locator(".tile").first.wait_for()
        finish_reading()
        print("| until the pictures show | seconds | the server's CPU seconds |\n|---|---|---|")
        timed("first batch", page.get_by_role("link", name="Label").click, ".pick")
        for _ in range(3):
            timed("next batch", lambda: page.keyboard.press("Enter"), ".pick")
        timed("first test image", page.get_by_role("link", name="Test set").click, ".pairs")
        for _ in range(3):
            timed("next test image", lambda: page.keyboard.press("1"), ".pairs")
        instance.should_exit = True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--accuracy", type=float, default=0.9)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--browser", action="store_true")
    arguments = parser.parse_args()
    simulation = Simulation.of(run := Run.find(arguments.run))
    if not arguments.browser:
        return report(simulation, arguments.accuracy, arguments.seeds)
    with large_folder(simulation, [row.path for row in run.data.read().rows()]) as session:
        return in_browser(session)


if __name__ == "__main__":
    main()
