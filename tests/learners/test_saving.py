"""What a saved learner holds, and how much is fitted again when it is loaded."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from learner_problems import feature_problem, fit
from safetensors.numpy import load_file
from scipy.special import softmax
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from stackfold import learners
from stackfold.learners import classifiers, estimators
from stackfold.store.tensors import TensorFile

# Each learner's arrays under NAME/, some new `features`, and its probabilities under expected/NAME.
RELEASED = load_file(Path(__file__).with_name("saved_by_0.1.0.safetensors"))


@pytest.mark.parametrize("name", [k.split("/")[1] for k in RELEASED if k.startswith("expected/")])
def test_what_the_first_release_saved_predicts_the_same(name):
    arrays = {k.split("/")[1]: v for k, v in RELEASED.items() if k.startswith(f"{name}/")}
    found = learners.get(name).restore(arrays).predict_proba(RELEASED["features"])
    np.testing.assert_allclose(found, RELEASED[f"expected/{name}"], atol=1e-5)


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("tree", {"min_samples_leaf": 3}),
        ("tree", {"min_samples_leaf": 100}),
        ("random_forest", {"n_estimators": 5}),
        ("lightgbm", {"n_estimators": 5}),
        ("mlp", {"max_iter": 10}),
        ("mlp", {"max_iter": 10, "hidden_layer_sizes": [6, 5], "activation": "tanh"}),
        ("mlp", {"max_iter": 10, "activation": "logistic"}),
    ],
)
def test_fitted_parameters_predict_as_their_library_does(
    name, parameters, n_classes, monkeypatch, tmp_path
):
    learner, problem = learners.get(name), feature_problem(60, 8, n_classes)
    new = feature_problem(40, 8, n_classes, seed=1).features
    TensorFile(tmp_path / "saved").write(learner.fit(problem, parameters).arrays())
    arrays = TensorFile(tmp_path / "saved").read()
    assert "labels" not in arrays

    monkeypatch.setattr(estimators.Storage, "fits", lambda *_: False)
    expected = learner.fit(problem, parameters).predict_proba(new)
    np.testing.assert_allclose(learner.restore(arrays).predict_proba(new), expected, atol=1e-9)


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize(
    "parameters",
    [{}, {"kernel": "linear"}, {"kernel": "poly", "coef0": 1, "gamma": "auto"}, {"gamma": 0.3}],
)
def test_an_svm_scores_by_summed_margins(parameters, n_classes):
    problem = feature_problem(60, 8, n_classes)
    scaled = StandardScaler().fit_transform(problem.features.astype(float))
    reference = SVC(decision_function_shape="ovo", **parameters).fit(scaled, problem.labels)
    margins = reference.decision_function(scaled).reshape(60, -1) * (-1 if n_classes == 2 else 1)
    first, second = np.eye(n_classes)[np.array(np.triu_indices(n_classes, 1))]
    found = learners.get("svm").fit(problem, parameters).predict_proba(problem.features)
    np.testing.assert_allclose(found, softmax(margins @ (first - second), axis=1), atol=1e-5)


def test_a_model_saved_as_rows_is_fitted_once_and_only_when_used(monkeypatch):
    problem = replace(feature_problem(30, 4, 2), balanced=True)
    model = fit("knn", problem)
    made, make = [], classifiers.KNeighborsClassifier
    monkeypatch.setattr(
        classifiers, "KNeighborsClassifier", lambda **given: made.append(given) or make(**given)
    )
    restored = learners.get("knn").restore(model.arrays())
    assert restored.arrays().keys() == model.arrays().keys()
    assert not made
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(restored.predict_proba, [problem.features + 1] * 4))
    assert len(made) == 1
    np.testing.assert_array_equal(found, [model.predict_proba(problem.features + 1)] * 4)
