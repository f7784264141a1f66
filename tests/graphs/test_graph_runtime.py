"""Compiled graphs run alone, join into one, and cannot reach other files."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest

from stackfold.errors import StackfoldError
from stackfold.graphs import runtime
from stackfold.graphs.builder import Graph, tensor
from stackfold.graphs.runtime import Session, open_session

RNG = np.random.default_rng(0)
KERNEL = RNG.normal(size=(256, 256)).astype(np.float32)
BATCH = RNG.integers(0, 256, (9, 40, 256), dtype=np.uint8)


def product():
    graph = Graph()
    y = graph.op("MatMul", "x", KERNEL)
    outputs = [tensor(name, np.float32) for name in (y, graph.op("Relu", y))]
    return graph.model([tensor("x", np.float32, ["N", 40, 256])], outputs)


GRAPH = product().SerializeToString()


def test_a_session_gives_each_output_for_any_numbers():
    plain, rectified = Session(GRAPH)(BATCH)
    np.testing.assert_allclose(plain, BATCH @ KERNEL, atol=0.02)
    np.testing.assert_array_equal(rectified, plain.clip(min=0))
    assert [output.shape for output in Session(GRAPH)(BATCH[:0])] == [(0, 40, 256)] * 2


def test_a_result_depends_on_neither_its_batch_nor_other_threads(monkeypatch):
    monkeypatch.setattr(runtime, "n_cores", lambda: 4)
    together = Session(GRAPH)(BATCH)[0]
    session = Session(GRAPH)
    parts = [slice(3, 4), slice(0, 9), slice(5, 7), slice(8, 9)] * 2
    with ThreadPoolExecutor(3) as pool:
        results = pool.map(lambda part: session(BATCH[part])[0], parts)
    for part, result in zip(parts, results, strict=True):
        np.testing.assert_array_equal(result, together[part])


def test_running_imports_neither_keras_nor_onnx(tmp_path):
    (tmp_path / "graph").write_bytes(GRAPH)
    program = (
        "import sys, numpy; from stackfold.graphs.runtime import Session;"
        "Session(open(sys.argv[1], 'rb').read())(numpy.ones((1, 40, 256))); print(*sys.modules)"
    )
    printed = subprocess.check_output(
        [sys.executable, "-c", program, tmp_path / "graph"], text=True
    )
    assert {"keras", "onnx", "onnxruntime", "tensorflow"} & set(printed.split()) == {"onnxruntime"}


def test_inlined_graphs_compute_the_same_and_share_their_weights():
    graph = Graph()
    _, once = graph.inline(GRAPH, "input")
    twice, _ = graph.inline(GRAPH, once)
    model = graph.model([tensor("input", np.float32, ["N", 40, 256])], [tensor(twice, np.float32)])
    session = Session(GRAPH)
    (found,) = Session(model.SerializeToString())(BATCH)
    np.testing.assert_array_equal(found, session(session(BATCH)[1])[0])
    assert len(graph.constants) == 1


def test_a_damaged_graph_is_refused():
    with pytest.raises(StackfoldError, match="cannot open"):
        Session(GRAPH[:1000])(BATCH)


@pytest.mark.parametrize("as_node", [False, True])
@pytest.mark.parametrize(
    "location", ["kernel", "../{folder.name}/kernel", "../..{folder}/kernel", "{folder}/kernel"]
)
def test_a_graph_cannot_read_another_file(tmp_path, monkeypatch, location, as_node):
    monkeypatch.chdir(tmp_path)
    Path("kernel").write_bytes(KERNEL.tobytes())
    model = product()
    kernel = model.graph.initializer[0]
    onnx.external_data_helper.set_external_data(kernel, location.format(folder=tmp_path))
    kernel.ClearField("raw_data")
    if as_node:
        model.graph.node.insert(
            0, onnx.helper.make_node("Constant", [], [kernel.name], value=kernel)
        )
        del model.graph.initializer[:]
    else:
        with pytest.raises(StackfoldError, match="another file"):
            Graph().inline(model.SerializeToString(), "x")
    with pytest.raises(StackfoldError, match="cannot open"):
        Session(model.SerializeToString())(BATCH)


def test_a_plain_session_takes_whole_batches():
    found, _ = open_session(GRAPH).run(None, {"x": BATCH.astype(np.float32)})
    np.testing.assert_allclose(found, BATCH @ KERNEL, atol=0.02)
