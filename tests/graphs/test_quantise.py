"""int8 is used where it pays, and never at the cost of the features."""

import cv2
import keras
import numpy as np
import onnx
import onnxruntime
import pytest
from helpers import picture
from keras import layers as L

from stackfold.graphs import quantise as quantisation
from stackfold.graphs.builder import Graph, read, tensor
from stackfold.graphs.quantise import quantise, similarity
from stackfold.graphs.runtime import Session
from stackfold.graphs.translate import compile_model
from stackfold.inference.export.portable import without_int8

SIZE = (32, 24)
PIXELS = np.stack([np.asarray(picture(seed, size=SIZE[::-1])) for seed in range(8)])
INT8 = ("MatMulIntegerToFloat", "QLinearConv")


def trunk(network, int8=False):
    keras.utils.set_random_seed(0)
    pixels = keras.Input((*SIZE, 3))
    return compile_model(
        keras.Model(pixels, network(L.Rescaling(1 / 127.5, -1)(pixels))), int8=int8
    )


def tokens(x):
    return L.Reshape((-1, 64))(L.Conv2D(64, 8, strides=8)(x))


def transformer(x):
    x = tokens(x)
    x = L.Add()([x, L.MultiHeadAttention(2, 32)(x, x)])
    x = L.Add()([x, L.Dense(64)(L.Dense(128, "gelu")(L.LayerNormalization()(x)))])
    return [x, L.GlobalAveragePooling1D()(x)]


def convolutional(x):
    def norm(x):
        spread = keras.initializers.RandomUniform(0.5, 1.5)
        shift = keras.initializers.RandomNormal(stddev=0.1)
        options = {"gamma_initializer": spread, "moving_variance_initializer": spread}
        return L.BatchNormalization(beta_initializer=shift, **options)(x)

    x = L.Conv2D(16, 3, strides=2)(x)
    y = L.ReLU()(norm(L.Conv2D(32, 1, use_bias=False)(L.ReLU()(norm(x)))))
    x = L.Concatenate()([x, L.Conv2D(16, 3, padding="same", dilation_rate=2)(y)])
    x = L.Conv2D(32, 3, strides=2, activation="relu")(x)
    return [y, L.GlobalAveragePooling2D()(norm(x))]


@pytest.fixture(autouse=True)
def small_networks_pay(monkeypatch):
    monkeypatch.setattr(quantisation, "_MIN_WEIGHTS", 10_000)
    monkeypatch.setattr(quantisation, "_EARLY_WEIGHTS", 0)


def int8_nodes(graph):
    return [node for node in onnx.load_from_string(graph).graph.node if node.op_type in INT8]


def assert_faithful(quantised, graph, least):
    for found, expected in zip(Session(quantised)(PIXELS), Session(graph)(PIXELS), strict=True):
        assert similarity(found, expected) > least
        assert np.linalg.norm(found - expected) < 0.1 * np.linalg.norm(expected)


@pytest.mark.parametrize(("network", "n_layers"), [(transformer, 6), (convolutional, 3)])
def test_every_layer_but_the_first_becomes_int8(network, n_layers, monkeypatch):
    graph = trunk(network)
    quantised = quantise(graph)
    assert len(int8_nodes(quantised)) == n_layers
    assert_faithful(quantised, graph, 0.99)
    assert quantise(graph) == quantised == quantise(quantised)
    # Large weights stay outside the graph while it is made, which must leave no trace.
    monkeypatch.setattr("stackfold.graphs.builder._LEAST_OUTSIDE_BYTES", 1000)
    assert (trunk(network), trunk(network, int8=True)) == (graph, quantised)

    # Larger weights would saturate on a CPU without VNNI.
    constants = map(read, onnx.load_from_string(quantised).graph.initializer)
    assert max(np.abs(c.astype(int)).max() for c in constants if c.dtype == np.int8) == 64


@pytest.mark.parametrize("network", [transformer, convolutional])
def test_an_export_gives_a_whole_batch_what_each_image_got_alone(network):
    quantised, graph = quantise(trunk(network)), Graph()
    outputs = [tensor(y, np.float32) for y in graph.inline(quantised, graph.cast("x", np.float32))]
    export = graph.model([tensor("x", np.uint8, ["N", *SIZE, 3])], outputs)
    together = onnxruntime.InferenceSession(export.SerializeToString()).run(None, {"x": PIXELS})
    for found, alone in zip(together, Session(quantised)(PIXELS), strict=True):
        np.testing.assert_allclose(found, alone, atol=1e-5)


def test_the_earliest_convolutions_stay_in_float32(monkeypatch):
    monkeypatch.setattr(quantisation, "_EARLY_WEIGHTS", 1000)
    assert len(int8_nodes(quantise(trunk(convolutional)))) == 2


def test_a_huge_token_does_not_spoil_the_others():
    def network(x):
        x = L.Rescaling([[1e4]] + [[1.0]] * 11)(tokens(x))
        return L.GlobalAveragePooling1D()(L.LayerNormalization()(L.Dense(256)(x)))

    graph = trunk(network)
    quantised = quantise(graph)
    assert len(int8_nodes(quantised)) == 1
    assert_faithful(quantised, graph, 0.99)


def delicate(x, width):
    """A huge channel that the next layer ignores, and beside which all others round to zero."""
    layer = L.Dense(width)
    y = layer(L.Rescaling(1.0, [1e4] + [0.0] * (x.shape[-1] - 1))(x))
    layer.kernel.assign(layer.kernel.numpy() * (np.arange(x.shape[-1]) > 0)[:, None])
    return y


def test_only_the_layer_that_int8_would_spoil_stays_in_float32():
    graph = trunk(lambda x: L.Dense(64)(L.Dense(64)(delicate(L.Dense(64)(tokens(x)), 64))))
    quantised = quantise(graph)
    assert len(int8_nodes(quantised)) == 3
    assert_faithful(quantised, graph, 0.99)


@pytest.mark.parametrize(
    "network",
    [
        pytest.param(lambda x: delicate(tokens(x), 256), id="spoiled"),
        pytest.param(lambda x: L.Dense(64)(tokens(x)), id="small"),
        pytest.param(
            lambda x: L.Conv2D(512, 1)(L.DepthwiseConv2D(3, depth_multiplier=8)(x)), id="depthwise"
        ),
    ],
)
def test_a_graph_that_would_not_gain_is_unchanged(network):
    graph = trunk(network)
    assert quantise(graph) == graph


@pytest.mark.parametrize("network", [transformer, convolutional])
def test_int8_is_undone_for_a_portable_export(cpu, network):
    graph = quantise(trunk(network))
    assert int8_nodes(graph)
    model = onnx.load_from_string(plain := without_int8(graph))
    assert {node.domain for node in model.graph.node} == {""}
    assert not any("Quantize" in n.op_type or n.op_type in INT8 for n in model.graph.node)
    assert len(plain) < 1.05 * len(graph)

    opencv = cv2.dnn.readNetFromONNX(np.frombuffer(plain, np.uint8))
    opencv.setInput(PIXELS.astype(np.float32))
    by_opencv = opencv.forward([output.name for output in model.graph.output])
    outputs = zip(Session(plain)(PIXELS), Session(graph)(PIXELS), by_opencv, strict=True)
    for found, in_int8, elsewhere in outputs:
        assert similarity(found, in_int8) > 0.99
        np.testing.assert_allclose(elsewhere, found, atol=1e-3)
