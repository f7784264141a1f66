"""Does labelling in the order of `stackfold review` beat labelling at random?

    python benchmarks/labelling.py RUN [--seeds 20]

RUN is a single-label run at `head` depth, whose features are still in the cache. Its training
labels are hidden, but for a random 100. Each round reveals 100 more, fits the members' heads again,
and scores the mean of their probabilities on the run's test set.
"""

import argparse
from pathlib import Path

import numpy as np
from scipy import stats

from stackfold import learners
from stackfold.app.ranking import labelling_order
from stackfold.learners.base import Problem
from stackfold.learners.ops import NUMPY
from stackfold.learners.threads import one_blas_thread
from stackfold.members.trunks import POOLED, Trunk, pooled_features
from stackfold.store.cache import Cache
from stackfold.store.run import Run

SIZES = (100, 200, 300, 400)


class Simulation:
    def __init__(self, run: Run) -> None:
        self.dataset = dataset = run.data.read().dataset()
        stack = run.model.record().stack
        self.members = [run.model.member(name) for name in stack.inputs]
        self.features = []
        for member in self.members:
            cache = Trunk.compiled(member, (POOLED,)).cached_in(Cache.default())
            found = cache.read([*dataset.train.digests, *dataset.test.digests])
            self.features.append(pooled_features(found, None))
        self.leading = stack.inputs.index(max(stack.inputs, key=stack.importance.__getitem__))

    def probabilities(self, labelled: np.ndarray, seed: int) -> np.ndarray:
        """For the training images and then the test images."""
        train, n_classes, found = self.dataset.train, len(self.dataset.classes), []
        for member, x in zip(self.members, self.features, strict=True):
            learner = learners.get(member.record.head, self.dataset.task)
            problem = Problem(
                x[labelled], train.labels[labelled], train.units[labelled], n_classes, seed
            )
            found.append(learner.fit(problem, learner.search(problem)).predict_proba(x))
        return np.mean(found, axis=0)

    def ranked(self, pool: np.ndarray, labelled: np.ndarray, p: np.ndarray) -> np.ndarray:
        """As the page does: in the embeddings of the member that counts most."""
        near, x = self.members[self.leading].neighbours(), self.features[self.leading]
        near = near.fit(x[labelled], labelled, labelled[:0], x[:1], seed=0)
        embeddings = near.embed(NUMPY, x[pool])
        distances = near.distance(NUMPY, embeddings).ravel()
        return pool[labelling_order(self.dataset.task, p[pool], embeddings, distances)]

    def accuracies(self, seed: int, is_random: bool) -> list[float]:
        train, test = self.dataset.train, self.dataset.test
        order, scores = np.random.default_rng(seed).permutation(len(train)), []
        for size in SIZES:
            p = self.probabilities(order[:size], seed)
            scores.append(np.mean(p[len(train) :].argmax(axis=1) == test.labels))
            if not is_random:
                order[size:] = self.ranked(order[size:], order[:size], p)
        return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--seeds", type=int, default=20)
    arguments = parser.parse_args()
    simulation, seeds = Simulation(Run.find(arguments.run)), range(arguments.seeds)
    with one_blas_thread():
        random, ranked = (
            100 * np.array([simulation.accuracies(seed, is_random) for seed in seeds])
            for is_random in (True, False)
        )
    print("| labels | at random | as ranked | gain, with its 95% interval | seeds that gain |")
    print("|---|---|---|---|---|")
    for size, theirs, ours in zip(SIZES, random.T, ranked.T, strict=True):
        gain = ours - theirs
        margin = stats.t.ppf(0.975, len(gain) - 1) * stats.sem(gain)
        print(
            f"| {size} | {theirs.mean():.1f}% | {ours.mean():.1f}% | "
            f"{gain.mean():+.1f} ± {margin:.1f} | {np.sum(gain > 0)} of {len(gain)} |"
        )


if __name__ == "__main__":
    main()
