"""Fitted classifiers as plain arrays, from which they predict without being fitted again."""

from collections.abc import Callable
from functools import reduce
from operator import add
from typing import Any

import numpy as np
from scipy.sparse import csr_array, vstack
from scipy.special import expit, softmax
from sklearn.metrics.pairwise import pairwise_kernels

from .estimators import Arrays, Predict, Storage, from_json, to_json

_ACTIVATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "identity": lambda x: x,
    "logistic": expit,
    "relu": lambda x: np.maximum(x, 0),
    "tanh": np.tanh,
}


def _with_complement(probabilities: np.ndarray) -> np.ndarray:
    """With two classes, some libraries give only the probability of the second."""
    columns = probabilities.reshape(len(probabilities), -1)
    return np.hstack([1 - columns, columns]) if columns.shape[1] == 1 else columns


def _save_trees(classifier: Any) -> Arrays:
    """The nodes of all trees in one table. The leaves are sparse, as most hold few classes."""
    trees = [each.tree_ for each in getattr(classifier, "estimators_", [classifier])]
    roots = np.cumsum([0] + [tree.node_count for tree in trees[:-1]])
    leaves = vstack([csr_array(t.value[:, 0] * (t.children_left < 0)[:, None]) for t in trees])
    children = [
        np.add([t.children_left, t.children_right], root)
        for t, root in zip(trees, roots, strict=True)
    ]
    return {
        "roots": roots,
        "children": np.hstack(children).astype(np.int32),
        "feature": np.concatenate([tree.feature for tree in trees]).astype(np.int32),
        "threshold": np.concatenate([tree.threshold for tree in trees]),
        "leaf_shares": leaves.data,
        "leaf_classes": leaves.indices,
        "leaf_starts": leaves.indptr,
        "leaf_shape": np.array(leaves.shape),
    }


def _load_trees(arrays: Arrays) -> Predict:
    roots, feature, threshold = arrays["roots"], arrays["feature"], arrays["threshold"]
    parts = arrays["leaf_shares"], arrays["leaf_classes"], arrays["leaf_starts"]
    leaves = csr_array(parts, shape=tuple(arrays["leaf_shape"]))
    leaves.check_format(full_check=True)

    def predict(features: np.ndarray) -> np.ndarray:
        features = features.astype(np.float32)  # As scikit-learn compares them.
        nodes = np.tile(roots, (len(features), 1))
        for _ in feature:  # No path is longer than there are nodes.
            rows, trees = np.nonzero(feature[nodes] >= 0)
            if not len(rows):
                break
            splits = nodes[rows, trees]
            goes_right = features[rows, feature[splits]] > threshold[splits]
            nodes[rows, trees] = arrays["children"][goes_right.astype(int), splits]
        return reduce(add, (leaves[reached] for reached in nodes.T)).toarray() / len(roots)

    return predict


def _save_mlp(classifier: Any) -> Arrays:
    return {
        "settings_json": to_json([classifier.activation, len(classifier.coefs_)]),
        **{f"kernel_{index}": kernel for index, kernel in enumerate(classifier.coefs_)},
        **{f"bias_{index}": bias for index, bias in enumerate(classifier.intercepts_)},
    }


def _load_mlp(arrays: Arrays) -> Predict:
    activation, n_layers = from_json(arrays["settings_json"])

    def predict(x: np.ndarray) -> np.ndarray:
        for index in range(n_layers):
            x = _ACTIVATIONS[activation](x) if index else x
            x = x @ arrays[f"kernel_{index}"] + arrays[f"bias_{index}"]
        return _with_complement(expit(x)) if x.shape[1] == 1 else softmax(x, axis=1)

    return predict


def _save_svm(classifier: Any) -> Arrays:
    """Each class's margins against all others, summed. Counting their votes calibrates badly."""
    n_classes = len(classifier.classes_)
    own = np.repeat(np.arange(n_classes), classifier.n_support_)
    # A support vector has a coefficient against each other class. Its sign only gives the order.
    dual = np.zeros((len(own), n_classes))
    dual[own[:, None] != np.arange(n_classes)] = -np.abs(classifier.dual_coef_.T).ravel()
    dual[np.arange(len(own)), own] = -dual.sum(axis=1)
    # An intercept favours the first class of its pair, unless there are only two classes.
    intercepts = classifier.intercept_ * (-1 if n_classes == 2 else 1)
    first, second = np.triu_indices(n_classes, 1)
    offset = np.bincount(first, intercepts, n_classes) - np.bincount(second, intercepts, n_classes)
    kernel = {name: getattr(classifier, name) for name in ("gamma", "degree", "coef0")}
    return {
        "kernel_json": to_json({"metric": classifier.kernel, **kernel}),
        "support_vectors": classifier.support_vectors_.astype(np.float32),
        "dual": dual,
        "offset": offset,
    }


def _load_svm(arrays: Arrays) -> Predict:
    kernel = from_json(arrays["kernel_json"])

    def predict(features: np.ndarray) -> np.ndarray:
        found = pairwise_kernels(features, arrays["support_vectors"], filter_params=True, **kernel)
        return found @ arrays["dual"] + arrays["offset"]

    return predict


def _save_lightgbm(classifier: Any) -> Arrays:
    return {"booster_json": to_json(classifier.booster_.model_to_string())}


def _load_lightgbm(arrays: Arrays) -> Predict:
    from lightgbm import Booster

    booster = Booster(model_str=from_json(arrays["booster_json"]))
    return lambda features: _with_complement(np.asarray(booster.predict(features, num_threads=1)))


TREES = Storage(_save_trees, _load_trees)
MLP = Storage(_save_mlp, _load_mlp)
SVM = Storage(_save_svm, _load_svm, gives_probabilities=False)
LIGHTGBM = Storage(_save_lightgbm, _load_lightgbm)
