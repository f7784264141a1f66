"""Each layer and option is translated exactly, or refused by name."""

import keras
import numpy as np
import onnx
import pytest
from keras import layers as L
from keras import ops

from stackfold.graphs import layers
from stackfold.graphs.runtime import open_session
from stackfold.graphs.translate import Untranslatable, compile_model

MAP, TOKENS, VECTOR = (9, 8, 4), (5, 6), (6,)


def build(apply, shape, after_convolution=False):
    """A model with seeded weights. A convolution leaves the graph's channels first."""
    inputs = keras.Input(shape)
    x = L.Conv2D(shape[-1], 1)(inputs) if after_convolution else inputs
    model = keras.Model(inputs, apply(x))
    rng = np.random.default_rng(0)
    for variable in model.weights:
        values = rng.normal(0, 0.5, variable.shape)
        variable.assign(np.abs(values) + 0.1 if "variance" in variable.name else values)
    return model


def assert_as_keras(model):
    graph = compile_model(model)
    onnx.checker.check_model(graph, full_check=True)
    batch = np.random.default_rng(1).normal(0, 3, (3, *model.inputs[0].shape[1:])).astype("f4")
    found = open_session(graph, threads=1).run(None, {"input": batch})
    outputs = model(batch, training=False)
    for ours, theirs in zip(found, keras.tree.flatten(outputs), strict=True):
        expected = ops.convert_to_numpy(theirs)
        atol = 1e-5 * np.abs(expected).max()
        np.testing.assert_allclose(ours, expected, rtol=0, atol=atol, strict=True)


def pair(layer, *more):
    """Joins a tensor and another of its shape."""
    return lambda x: layer([x, L.Dense(x.shape[-1])(x), *(other(x) for other in more)])


def attend(**options):
    return lambda x: L.MultiHeadAttention(2, 3, **options)(x, x)


def make(kind, *args, **options):
    """A case named after its call, which makes a new layer each time."""
    name = ", ".join([*map(str, args), *(f"{key}={value}" for key, value in options.items())])
    return {f"{kind.__name__}({name})": lambda x: kind(*args, **options)(x)}


def cases(*tables):
    return [pytest.param(case, id=name) for table in tables for name, case in table.items()]


WINDOWS = [
    {},
    {"padding": "same"},
    {"padding": "same", "strides": 2},
    {"padding": "same", "dilation_rate": (2, 3)},
    {"dilation_rate": 2, "use_bias": False, "activation": "relu"},
]
ON_MAPS = cases(
    *(make(L.Conv2D, 6, (3, 2), **options) for options in WINDOWS),
    *(make(L.DepthwiseConv2D, (3, 2), **options) for options in WINDOWS),
    make(L.Conv2D, 6, 3, groups=2),
    make(L.Conv2D, 6, 1, strides=(3, 2), padding="same"),
    make(L.DepthwiseConv2D, 3, depth_multiplier=2),
    *(
        make(kind, (3, 2), **options)
        for kind in (L.AveragePooling2D, L.MaxPooling2D)
        for options in ({}, {"padding": "same"}, {"padding": "same", "strides": 1})
    ),
    *(make(L.GlobalAveragePooling2D, keepdims=keepdims) for keepdims in (False, True)),
    make(L.BatchNormalization, epsilon=0.1),
    make(L.BatchNormalization, center=False, scale=False),
    make(L.LayerNormalization, epsilon=0.1),
    make(L.LayerNormalization, center=False),
    make(L.LayerNormalization, scale=False),
    make(L.LayerNormalization, axis=[1, 2, 3]),
    make(L.Rescaling, 2, offset=-1),
    make(L.Rescaling, [1, 2, 3, 4], offset=[4, 3, 2, 1]),
    make(L.ZeroPadding2D, ((1, 2), (0, 3))),
    make(L.Permute, (3, 1, 2)),
    make(L.Reshape, (-1, 3, 2)),
    make(L.Resizing, 5, 3),
    make(L.Resizing, 7, 13),
    make(L.Dense, 3, activation="gelu"),
    make(L.Softmax),
    make(L.Softmax, axis=1),
    make(L.EinsumDense, "bhwc,hd->bdwc", (3, 8, 4), bias_axes="d"),
    make(L.EinsumDense, "bhwc,wcd->bhd", (9, 3), bias_axes="d"),
    *(
        {f"Concatenate(axis={axis})": lambda x, axis=axis: L.Concatenate(axis)([x, L.ReLU()(x)])}
        for axis in (1, 2, 3, -1, -3)
    ),
    {
        "Concatenate, in two orders": lambda x: pair(L.Concatenate(1))(x),
        "Add of three": lambda x: pair(L.Add(), L.ReLU())(x),
        "Multiply": lambda x: pair(L.Multiply())(x),
        "zeros before a maximum": lambda x: L.MaxPooling2D(2)(L.ZeroPadding2D(1)(x)),
        "zeros before a mean": lambda x: L.AveragePooling2D(3, 1, "same")(L.ZeroPadding2D(1)(x)),
        "tanh GELU": lambda x: ops.gelu(x, approximate=True),
        "exact GELU": lambda x: ops.gelu(x, approximate=False),
    },
)
ON_TOKENS = cases(
    *(make(L.Activation, name) for name in layers._ACTIVATIONS),
    make(L.ReLU),
    make(L.ReLU, max_value=2),
    make(L.ZeroPadding1D, (1, 2)),
    *(make(L.Cropping1D, cropping) for cropping in [(1, 2), (1, 0), (0, 4)]),
    make(L.GlobalAveragePooling1D),
    make(L.GlobalAveragePooling1D, keepdims=True),
    make(L.Dense, 3, use_bias=False),
    make(L.Dense, 3, lora_rank=2),
    make(L.EinsumDense, "bnp,pc->bnc", (5, 3), bias_axes="nc"),
    make(L.EinsumDense, "bnp,phd->bnhd", (5, 2, 3), bias_axes="h", activation="relu"),
    make(L.EinsumDense, "bnp,cp->bnc", (5, 6)),
    make(L.EinsumDense, "bnp,p->bnp", (5, 6), bias_axes="p"),
    make(L.EinsumDense, "bnp,npc->bnc", (5, 2)),
    make(L.EinsumDense, "...p,pc->...c", 3, bias_axes="c"),
    {
        "Dot": pair(L.Dot(1)),
        "attention": attend(dropout=0.5),
        "attention(value_dim, use_bias)": attend(value_dim=5, use_bias=False),
        "attention(output_shape)": attend(output_shape=(2, 4), attention_axes=1),
        "another query": lambda x: L.MultiHeadAttention(2, 3)(L.Dense(4)(L.Cropping1D(2)(x)), x),
        "another key": lambda x: L.MultiHeadAttention(2, 3)(query=x, key=L.Dense(4)(x), value=x),
    },
)


@pytest.mark.parametrize("after_convolution", [False, True])
@pytest.mark.parametrize("apply", ON_MAPS)
def test_layers_on_feature_maps(apply, after_convolution):
    assert_as_keras(build(apply, MAP, after_convolution))


@pytest.mark.parametrize("apply", ON_TOKENS)
def test_layers_on_tokens(apply):
    assert_as_keras(build(apply, TOKENS))


class Dense(L.Dense):
    def call(self, inputs):
        return 2 * super().call(inputs)


def relu(x):
    return ops.relu(x) + 1


REFUSED = {
    "threshold": (TOKENS, lambda x: L.ReLU(threshold=1.0)(x)),
    "negative_slope": (TOKENS, lambda x: L.ReLU(negative_slope=0.2)(x)),
    "a map's channels": (TOKENS, lambda x: L.BatchNormalization()(x)),
    "a sum over tokens": (TOKENS, lambda x: L.Dot(2)([x, x])),
    "Multiply": (VECTOR, lambda x: 2 * x),
    "data_format": (MAP, lambda x: L.GlobalAveragePooling2D(data_format="channels_first")(x)),
    r"axis=\[?1": (MAP, lambda x: L.LayerNormalization(axis=1)(x)),
    "rms_scaling": (MAP, lambda x: L.LayerNormalization(rms_scaling=True)(x)),
    "axis=0": (VECTOR, lambda x: L.Concatenate(0)([x, x])),
    "several axes": (MAP, lambda x: L.Softmax((1, 2))(x)),
    "different ranks": (TOKENS, lambda x: L.Add()([x, L.GlobalAveragePooling1D()(x)])),
    "activation=mish": (VECTOR, lambda x: L.Dense(2, "mish")(x)),
    "activation=relu": (VECTOR, lambda x: L.Dense(2, relu)(x)),
    "dtype=mixed_float16": (VECTOR, lambda x: L.Dense(2, dtype="mixed_float16")(x)),
    "training=True": (MAP, lambda x: L.BatchNormalization()(x, training=True)),
    "use_causal_mask": (TOKENS, lambda x: L.MultiHeadAttention(2, 3)(x, x, use_causal_mask=True)),
    "return_attention_scores": (
        TOKENS,
        lambda x: L.MultiHeadAttention(2, 3)(x, x, return_attention_scores=True),
    ),
    "interpolation=bicubic": (MAP, lambda x: L.Resizing(4, 4, "bicubic")(x)),
    "antialias": (MAP, lambda x: L.Resizing(4, 4, antialias=True)(x)),
    "crop_to_aspect": (MAP, lambda x: L.Resizing(4, 4, crop_to_aspect_ratio=True)(x)),
    "pad_to_aspect": (MAP, lambda x: L.Resizing(4, 4, pad_to_aspect_ratio=True)(x)),
    "sliding_window": (TOKENS, attend(sliding_window=2)),
    "use_gate": (TOKENS, attend(use_gate=True)),
    "sequence": (MAP, attend()),
    "'grow' .UpSampling2D": (MAP, lambda x: L.UpSampling2D(name="grow")(x)),
    "'mine' .Dense": (VECTOR, lambda x: Dense(2, name="mine")(x)),
}


@pytest.mark.filterwarnings("ignore:.*rms_scaling")
@pytest.mark.parametrize("named", REFUSED)
def test_what_is_not_translated_is_refused_by_name(named):
    shape, apply = REFUSED[named]
    with pytest.raises(Untranslatable, match=named):
        compile_model(build(apply, shape))


def test_a_wrong_translation_is_caught(monkeypatch):
    monkeypatch.setitem(layers.LAYERS, "ReLU", lambda layer, x: x.op("Relu"))
    with pytest.raises(Untranslatable, match="Keras's result at the layer 'leaky'"):
        compile_model(build(L.ReLU(negative_slope=0.2, name="leaky"), VECTOR))


def test_the_input_needs_a_fixed_shape():
    with pytest.raises(Untranslatable, match="fixed shape"):
        compile_model(build(L.ReLU(), (None, None, 3)))


def nested(pixels):
    """A nested model, and outputs that feed other layers."""
    inner = keras.Input((10, 9, 3))
    halve = keras.Model(inner, L.Conv2D(3, 3, strides=2, padding="same")(inner))
    middle = L.ReLU(name="middle")(halve(L.Rescaling([0.1, 0.2, 0.3], offset=-1)(pixels)))
    return [L.Dense(2)(middle), middle, L.GlobalAveragePooling2D()(middle)]


def test_nested_models_and_several_outputs():
    assert_as_keras(build(nested, (10, 9, 3)))


def test_a_model_cut_out_of_another():
    whole = build(nested, (10, 9, 3))
    assert_as_keras(keras.Model(whole.get_layer("middle").output, whole.outputs[::2]))


def test_an_input_in_a_dictionary():
    pixels = keras.Input(VECTOR, name="pixels")
    graph = compile_model(keras.Model({"pixels": pixels}, {"features": L.ReLU()(pixels)}))
    assert graph == compile_model(build(L.ReLU(), VECTOR))


def test_equal_models_give_equal_bytes():
    first, second = (compile_model(build(nested, (10, 9, 3))) for _ in range(2))
    assert first == second
