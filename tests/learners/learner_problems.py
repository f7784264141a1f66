"""Small problems for the learners' tests."""

import numpy as np
from scipy.special import softmax

from stackfold import learners
from stackfold.learners.base import Problem


def fit(name, problem, **grid):
    learner = learners.get(name)
    return learner.fit(problem, learner.search(problem, grid))


def stacking_problem(n_rows, n_classes, seed, skills=(2.5, 1.5, 0.0)):
    """Members of differing skill. One of skill 0 is noise."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(0, n_classes, n_rows)
    members = [
        softmax(skill * np.eye(n_classes)[labels] + rng.normal(size=(n_rows, n_classes)), axis=1)
        for skill in skills
    ]
    return Problem(
        np.hstack(members).astype("float32"), labels, np.arange(n_rows), n_classes, 0, len(skills)
    )


def feature_problem(n_rows, n_features, n_classes, seed=0, signal=0.5):
    """Correlated features of differing scales. Every seed has the same class centres."""
    fixed, rng = np.random.default_rng(0), np.random.default_rng([1, seed])
    centres = signal * fixed.normal(size=(n_classes, n_features))
    factors, scales = fixed.normal(size=(3, n_features)), fixed.uniform(5, 9, n_features)
    labels = np.arange(n_rows) % n_classes
    noise = rng.normal(size=(n_rows, n_features)) + rng.normal(size=(n_rows, 3)) @ factors
    features = (20 + scales * (centres[labels] + noise)).astype("float32")
    return Problem(features, labels, np.arange(n_rows), n_classes, 0)


def accuracy(labels, probabilities):
    return (probabilities.argmax(axis=1) == labels).mean()
