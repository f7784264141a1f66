"""What class names add, from no labelled image a class to all of them.

    stackfold prepare --data clothing/images.csv --run runs/clothing
    python benchmarks/class_names.py runs/clothing
    python benchmarks/class_names.py runs/clothing --table few.csv --images 4
    stackfold run --data few.csv

The curve is of SigLIP 2's member, with and without the names, and of a linear probe on the same
network's embedding. It draws training images at random, and scores the run's whole test set.
`--table` writes one such draw, on which a whole preset can be run.
"""

import argparse
import csv
from collections.abc import Callable
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from stackfold import learners
from stackfold.data.partition import assign_folds, fold_rows
from stackfold.inference.class_names import ImageEncoder
from stackfold.learners.base import Model, Problem
from stackfold.learners.class_names import PLAIN_HEAD, Guess, fit_with_names
from stackfold.members.sizes import automatic_size
from stackfold.members.text_tower import class_vectors
from stackfold.members.trunks import CHUNK_IMAGES
from stackfold.migrations import readable_run
from stackfold.settings.members import USUAL_SIDE
from stackfold.settings.splits import DEFAULT_FOLDS
from stackfold.store.inventory import Inventory
from stackfold.store.run import Run

IMAGES_A_CLASS = (1, 2, 4, 8, 16)


def draw(labels: np.ndarray, per_class: int, seed: int) -> np.ndarray:
    order = np.random.default_rng(seed).permutation(len(labels))
    return np.sort(np.concatenate([order[labels[order] == c][:per_class] for c in set(labels)]))


def write_draw(inventory: Inventory, per_class: int, seed: int, path: Path) -> None:
    dataset, files = inventory.dataset(), inventory.image_files()
    train, test = dataset.train, dataset.test
    sides = ("train", train, draw(train.labels, per_class, seed)), ("test", test, range(len(test)))
    rows = [
        (files[side.digests[row]], dataset.classes[side.labels[row]], name, side.units[row])
        for name, side, chosen in sides
        for row in chosen
    ]
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("image", "label", "split", "group"), *rows])


def features_of(inventory: Inventory) -> list[np.ndarray]:
    """Of the training images and of the test images, as a default run has them."""
    encoder = ImageEncoder(automatic_size(inventory.typical_size, USUAL_SIDE), inventory.decoding)
    dataset, files, found = inventory.dataset(), inventory.image_files(), []
    for side in (dataset.train, dataset.test):
        paths = [files[digest] for digest in side.digests]
        blocks = (paths[at : at + CHUNK_IMAGES] for at in range(0, len(paths), CHUNK_IMAGES))
        found.append(np.vstack([encoder.features(block, print)[1] for block in blocks]))
    return found


def member(fit: Callable[[Problem], Model], problem: Problem, test: np.ndarray) -> np.ndarray:
    """The labels from the mean of the folds' heads."""
    folds = assign_folds(problem.labels, problem.units, DEFAULT_FOLDS, problem.seed)
    heads = (fit(problem.take(rows)) for rows, _ in fold_rows(folds))
    return sum(head.predict_proba(test) for head in heads).argmax(axis=1)


def plain_head(problem: Problem) -> Model:
    learner = learners.get(PLAIN_HEAD)
    return learner.fit(problem, learner.search(problem))


def probe(problem: Problem, test: np.ndarray, width: int) -> np.ndarray:
    """As in peers/probe.py. With too few images to search, it keeps the default penalty."""
    model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=300))
    if np.bincount(problem.labels).min() >= 3:
        model = GridSearchCV(model, {"logisticregression__C": [0.001, 0.01, 0.1, 1.0]}, cv=3)
    return model.fit(problem.features[:, :width], problem.labels).predict(test[:, :width])


def print_curve(inventory: Inventory, n_draws: int) -> None:
    dataset, (features, test) = inventory.dataset(), features_of(inventory)
    vectors, train = class_vectors(dict.fromkeys(dataset.classes, "")), dataset.train
    whole = Problem(features, train.labels, train.units, len(vectors), seed=0)
    methods = {
        "probe": lambda problem: probe(problem, test, vectors.shape[1]),
        "without names": lambda problem: member(plain_head, problem, test),
        "with names": lambda problem: member(lambda p: fit_with_names(p, vectors), problem, test),
    }

    def accuracy(*labels: np.ndarray) -> str:
        return f"{100 * np.mean(np.array(labels) == dataset.test.labels):.1f}"

    print(f"| images a class | {' | '.join(methods)} |\n|---|---|---|---|")
    print(f"| 0 | | | {accuracy(Guess.of(vectors).predict_proba(test).argmax(axis=1))} |")
    sizes = [size for size in IMAGES_A_CLASS if size < np.bincount(train.labels).max()]
    for size in [*sizes, None]:
        draws = (whole.take(draw(train.labels, size, seed)) for seed in range(n_draws))
        problems = list(draws) if size else [whole]
        cells = (accuracy(*map(method, problems)) for method in methods.values())
        print(f"| {size or 'all'} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="a prepared run with a test set")
    parser.add_argument("--draws", type=int, default=3, help="for each point of the curve")
    parser.add_argument("--table", type=Path, help="write one draw here, and no curve")
    parser.add_argument("--images", type=int, default=4, help="of each class in that draw")
    parser.add_argument("--seed", type=int, default=0, help="of that draw")
    arguments = parser.parse_args()
    inventory = readable_run(Run(arguments.run)).data.read()
    if arguments.table:
        write_draw(inventory, arguments.images, arguments.seed, arguments.table)
    else:
        print_curve(inventory, arguments.draws)


if __name__ == "__main__":
    main()
