"""How many decisions does the review page need for an accuracy, against labelling at random?

    stackfold prepare --data TABLE --run RUN
    python benchmarks/labelling.py RUN [--accuracy 0.9] [--seeds 5]

The run's training labels are hidden, and a simulated user gives them back without a mistake. In a
batch, each untick is a decision, and so is the confirmation. At random, each label is one. All
ways use the page's guesser, which is scored on the run's test set. Each seed leaves out a tenth of
the training images, since the page's order holds no chance.
"""

import argparse
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from stackfold.app.guesser import Guesser
from stackfold.app.ranking import next_batch
from stackfold.inference.class_names import ImageEncoder
from stackfold.members.text_tower import class_vectors
from stackfold.store.run import Run
from stackfold.tasks import SINGLE

BATCH, SAMPLE, RANDOM_STEP = 24, 500, 10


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--accuracy", type=float, default=0.9)
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    report(Simulation.of(Run.find(arguments.run)), arguments.accuracy, arguments.seeds)


if __name__ == "__main__":
    main()
