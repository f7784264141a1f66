from dataclasses import replace

import numpy as np
import pytest
from learner_problems import accuracy, fit, stacking_problem
from sklearn import metrics as reference
from sklearn.datasets import load_iris
from sklearn.model_selection import train_test_split

from stackfold import learners
from stackfold.data.partition import assign_folds, fold_rows
from stackfold.errors import StackfoldError
from stackfold.learners.base import Problem
from stackfold.store.tensors import TensorFile
from stackfold.tasks import SINGLE, metrics

HEADS = [name for name, learner in learners.registry().items() if not learner.only_combines]


@pytest.mark.parametrize("n_classes", [2, 5])
@pytest.mark.parametrize("name", ["weighted", "tied", "logreg", "xgboost"])
def test_stackers_beat_a_mean_that_includes_noise(name, n_classes):
    model = fit(name, stacking_problem(400, n_classes, seed=0))
    new = stacking_problem(1000, n_classes, seed=1)
    mean = new.features.reshape(1000, 3, n_classes).mean(axis=1)
    loss = metrics.log_loss(new.labels, model.predict_proba(new.features))
    assert loss < 0.85 * metrics.log_loss(new.labels, mean)


@pytest.mark.parametrize("name", learners.registry())
def test_a_saved_learner_predicts_the_same(name, tmp_path):
    learner, problem = learners.get(name), stacking_problem(60, 3, seed=0)
    model = fit(name, problem)
    TensorFile(tmp_path / "saved").write(model.arrays())
    restored = learner.restore(TensorFile(tmp_path / "saved").read())
    np.testing.assert_allclose(
        restored.predict_proba(problem.features), model.predict_proba(problem.features), atol=1e-9
    )


@pytest.mark.parametrize("present", [[0, 2, 3], [1, 3], [2]])
@pytest.mark.parametrize("name", learners.registry())
def test_a_class_absent_from_training_keeps_its_column(name, present):
    problem = stacking_problem(160, 4, seed=0, skills=(6, 6))
    problem = problem.take(np.isin(problem.labels, present))
    predicted = fit(name, problem).predict_proba(problem.features)
    assert predicted.shape == (len(problem.labels), 4)
    np.testing.assert_allclose(predicted.sum(axis=1), 1, atol=1e-5)
    assert accuracy(problem.labels, predicted) > 0.95


def test_tied_weighs_members_by_their_skill():
    weights = fit("tied", stacking_problem(2000, 5, seed=0)).weights
    np.testing.assert_allclose(weights, (2.5, 1.5, 0), atol=0.3)
    assert (weights >= 0).all()


def test_scores_agree_with_scikit_learn():
    problem = stacking_problem(200, 4, seed=0, skills=(1,))
    labels, p = problem.labels, problem.features
    assert SINGLE.scores(labels, p, p.argmax(axis=1)) == pytest.approx(
        {
            "accuracy": reference.accuracy_score(labels, p.argmax(axis=1)),
            "balanced_accuracy": reference.balanced_accuracy_score(labels, p.argmax(axis=1)),
            "macro_f1": reference.f1_score(labels, p.argmax(axis=1), average="macro"),
            "auc": reference.roc_auc_score(labels, p, multi_class="ovr"),
            "log_loss": reference.log_loss(labels, p),
        }
    )


@pytest.fixture(scope="module")
def iris():
    features, labels = load_iris(return_X_y=True)
    train, test = train_test_split(np.arange(150), test_size=0.3, random_state=42)
    whole = Problem(features, labels, np.arange(150), 3, 42)
    return whole.take(train), whole.take(test)


@pytest.fixture(scope="module")
def iris_stack(iris):
    """A tree's, an SVM's and a logistic regression's predictions, as meta-features."""
    train, test = iris
    oof, on_test = np.empty((105, 3, 3)), []
    for column, name in enumerate(("tree", "svm", "logreg")):
        for rows, held in fold_rows(assign_folds(train.labels, train.units, 5, 42)):
            oof[held, column] = fit(name, train.take(rows)).predict_proba(train.features[held])
        on_test.append(fit(name, train).predict_proba(test.features))
    return (
        replace(train, features=oof.reshape(105, 9), n_members=3),
        replace(test, features=np.hstack(on_test), n_members=3),
    )


@pytest.mark.parametrize("name", HEADS)
def test_iris(iris, name):
    train, test = iris
    assert accuracy(test.labels, fit(name, train).predict_proba(test.features)) >= 0.93


@pytest.mark.parametrize("name", ["mean", "weighted", "vote", "tied", "logreg"])
def test_iris_blends_and_stacks(iris_stack, name):
    train, test = iris_stack
    assert accuracy(test.labels, fit(name, train).predict_proba(test.features)) >= 0.93


@pytest.mark.parametrize("sampling", ["bootstrap", "undersample", "isolation_forest"])
@pytest.mark.parametrize("base", ["svm", "tree+logreg+knn"])
def test_iris_bagging(iris, base, sampling):
    train, test = iris
    model = fit("bagging", train, base=[base], sampling=[sampling], n_estimators=[6])
    assert accuracy(test.labels, model.predict_proba(test.features)) >= 0.93


@pytest.mark.parametrize(
    ("name", "balanced"),
    [
        ("logreg", True),
        ("xgboost", True),
        ("svm", True),
        ("knn", True),
        ("balanced_bagging", False),
    ],
)
def test_balancing_finds_a_rare_class(name, balanced):
    rng = np.random.default_rng(0)
    labels = (np.arange(400) % 16 == 0).astype(int)
    problem = Problem(rng.normal(size=(400, 2)) + labels[:, None], labels, np.arange(400), 2, 0)
    rare = rng.normal(size=(300, 2)) + 1
    plain = fit(name.removeprefix("balanced_"), problem)
    weighted = fit(name, replace(problem, balanced=balanced))
    assert (
        weighted.predict_proba(rare).argmax(1).mean()
        > plain.predict_proba(rare).argmax(1).mean() + 0.15
    )


def test_a_vote_follows_the_majority_where_the_mean_does_not():
    problem = Problem(
        np.array([[0.6, 0.4, 0.6, 0.4, 0.0, 1.0]]), np.zeros(1, int), np.zeros(1), 2, 0, 3
    )
    chosen = [
        fit(name, problem).predict_proba(problem.features).argmax() for name in ("vote", "mean")
    ]
    assert chosen == [0, 1]


@pytest.mark.parametrize(
    ("name", "grid", "message"),
    [
        ("svm", {"gama": [1]}, "Did you mean 'gamma'"),
        ("svm", {"C": ["large"]}, "grid of svm does not work"),
        ("logreg", {"C": ["large"]}, "grid of logreg does not work"),
        ("tied", {"penalty": ["large"]}, "grid of tied does not work"),
        ("xgboost", {"max_depth": ["deep"]}, "grid of xgboost does not work"),
        ("bagging", {"base": ["trea"]}, "Did you mean 'tree'"),
    ],
)
def test_a_faulty_grid_is_named(name, grid, message):
    with pytest.raises(StackfoldError, match=message):
        fit(name, stacking_problem(40, 2, seed=0), **grid)
