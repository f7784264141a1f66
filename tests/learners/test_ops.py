"""NumPy, ONNX and Keras compute the same from each learner's one formula."""

import subprocess
import sys

import numpy as np
import pytest
from learner_problems import feature_problem, fit, stacking_problem
from scipy.special import softmax

from stackfold import learners
from stackfold.graphs.builder import tensor
from stackfold.graphs.runtime import open_session
from stackfold.inference.export.onnx_ops import OnnxOps
from stackfold.learners import ops
from stackfold.learners.base import ExportableModel
from stackfold.store.tensors import TensorFile
from stackfold.tasks import SINGLE


def with_onnx(forward, features):
    graph = OnnxOps()
    result = forward(graph, "features")
    inputs = [tensor("features", np.float32, ["N", features.shape[1]])]
    model = graph.model(inputs, [tensor(result, np.float32)])
    return open_session(model.SerializeToString()).run(None, {"features": features})[0]


def with_keras(forward, features):
    import keras

    from stackfold.inference.export.keras_ops import KerasOps

    inputs = keras.Input(features.shape[1:])
    keras.Model(inputs, forward(KerasOps(), inputs)).save("model.keras")
    return keras.ops.convert_to_numpy(keras.saving.load_model("model.keras")(features))


RUN = {"onnx": with_onnx, "keras": with_keras}
EXPORTS = [(name, kind) for name, each in learners.registry().items() for kind in each.formats]


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize(("name", "kind"), EXPORTS)
def test_an_exported_learner_agrees_with_numpy(cpu, name, kind, n_classes):
    problems = [stacking_problem(80, n_classes, seed=0)]
    if not learners.get(name).only_combines:
        problems.append(feature_problem(80, 30, n_classes))
    for problem in problems:
        model = fit(name, problem.take(np.arange(60)))
        assert isinstance(model, ExportableModel)
        found = RUN[kind](model.forward, problem.features)
        np.testing.assert_allclose(found, model.predict_proba(problem.features), atol=1e-4)


@pytest.mark.parametrize("run", [*RUN.values(), lambda forward, x: forward(ops.NUMPY, x)])
def test_the_tempered_mean(cpu, run):
    features = np.array([[0.9, 0.1, 0.5, 0.5], [1, 0, 1, 0]], np.float32)
    found = run(
        lambda o, x: ops.tempered(o, ops.mean(o, ops.members(o, x, 2, 2)), 2.0, SINGLE), features
    )
    expected = softmax(np.log([[0.7, 0.3], [1, 1e-7]]) / 2, axis=1)
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_the_usual_learners_predict_without_the_libraries_that_are_slow_to_load(tmp_path):
    names = ["mean", "weighted", "vote", "tied", "logreg", "kernel_ridge", "logreg_kernel"]
    for name in names:
        TensorFile(tmp_path / name).write(fit(name, stacking_problem(30, 2, seed=0)).arrays())
    program = f"""
import sys, numpy, safetensors.numpy
from stackfold import learners
from stackfold.learners import calibration
from stackfold.tasks import SINGLE
assert "svm" in learners.registry()
for name in {names}:
    learners.get(name).check()
    model = learners.get(name).restore(safetensors.numpy.load_file(name))
    SINGLE.scores(numpy.arange(2), model.predict_proba(numpy.full((2, 6), 0.5)), numpy.arange(2))
print(sorted({{"scipy", "sklearn", "threadpoolctl", "xgboost"}} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"
