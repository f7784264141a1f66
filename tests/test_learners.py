import numpy as np
import pytest
from scipy.special import softmax
from sklearn import metrics as reference
from sklearn.linear_model import LogisticRegression

from stackfold import learners, metrics
from stackfold.learners.base import Problem
from stackfold.store.files import read_arrays, write_arrays


def stacking_problem(n_rows, n_classes, seed, skills=(2.5, 1.5, 0.0)):
    """Members of differing skill. One of skill 0 is noise."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(0, n_classes, n_rows)
    members = [
        softmax(skill * np.eye(n_classes)[labels] + rng.normal(size=(n_rows, n_classes)), axis=1)
        for skill in skills
    ]
    return Problem(np.hstack(members).astype("float32"), labels, np.arange(n_rows), n_classes, 0)


@pytest.mark.parametrize("n_classes", [2, 5])
@pytest.mark.parametrize("name", ["tied", "logreg", "xgboost"])
def test_stackers_beat_a_mean_that_includes_noise(name, n_classes):
    model = learners.get(name).fit(stacking_problem(400, n_classes, seed=0)).model
    new = stacking_problem(1000, n_classes, seed=1)
    mean = new.features.reshape(1000, 3, n_classes).mean(axis=1)
    loss = metrics.log_loss(new.labels, model.predict_proba(new.features))
    assert loss < 0.7 * metrics.log_loss(new.labels, mean)


@pytest.mark.parametrize("name", learners.registry())
def test_a_saved_learner_predicts_the_same(name, tmp_path):
    learner, problem = learners.get(name), stacking_problem(60, 3, seed=0)
    model = learner.fit(problem).model
    write_arrays(tmp_path / "saved", model.arrays())
    restored = learner.restore(read_arrays(tmp_path / "saved"))
    np.testing.assert_allclose(
        restored.predict_proba(problem.features), model.predict_proba(problem.features), atol=1e-9
    )


@pytest.mark.parametrize("present", [[0, 2, 3], [1, 3], [2]])
@pytest.mark.parametrize("name", learners.registry())
def test_a_class_absent_from_training_keeps_its_column(name, present):
    problem = stacking_problem(160, 4, seed=0, skills=(6, 6))
    problem = problem.take(np.isin(problem.labels, present))
    predicted = learners.get(name).fit(problem).model.predict_proba(problem.features)
    assert predicted.shape == (len(problem.labels), 4)
    np.testing.assert_allclose(predicted.sum(axis=1), 1, atol=1e-5)
    assert metrics.accuracy(problem.labels, predicted) > 0.95


def test_tied_weighs_members_by_their_skill():
    weights = learners.get("tied").fit(stacking_problem(2000, 5, seed=0)).model.weights
    np.testing.assert_allclose(weights, (2.5, 1.5, 0), atol=0.3)
    assert (weights >= 0).all()


@pytest.mark.parametrize("n_features", [10, 200])
def test_logreg_is_scikit_learns_on_standardised_features(n_features):
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 3, 90)
    features = 50 + 9 * (rng.normal(size=(90, n_features)) + 0.3 * labels[:, None])
    fitted = learners.get("logreg").fit(Problem(features, labels, np.arange(90), 3, 0))
    scaled = (features - features.mean(axis=0)) / features.std(axis=0)
    expected = (
        LogisticRegression(C=fitted.parameters["C"]).fit(scaled, labels).predict_proba(scaled)
    )
    np.testing.assert_allclose(fitted.model.predict_proba(features), expected, atol=5e-3)


def test_scores_agree_with_scikit_learn():
    problem = stacking_problem(200, 4, seed=0, skills=(1,))
    labels, p = problem.labels, problem.features
    assert metrics.score(labels, p) == pytest.approx(
        {
            "accuracy": reference.accuracy_score(labels, p.argmax(axis=1)),
            "balanced_accuracy": reference.balanced_accuracy_score(labels, p.argmax(axis=1)),
            "macro_f1": reference.f1_score(labels, p.argmax(axis=1), average="macro"),
            "auc": reference.roc_auc_score(labels, p, multi_class="ovr"),
            "log_loss": reference.log_loss(labels, p),
        }
    )
