"""Other people's ONNX feature extractors become trunks, or are refused with the reason."""

import numpy as np
import onnx
import onnx.parser
import pytest

from stackfold.backbones.spec import IMAGENET_MEAN, IMAGENET_STD
from stackfold.errors import StackfoldError
from stackfold.graphs.builder import Graph, tensor
from stackfold.graphs.foreign import as_trunk, fixed_size
from stackfold.graphs.runtime import Session, open_session

SIZE = (6, 8)
PIXELS = np.random.default_rng(0).integers(0, 256, (3, *SIZE, 3), dtype=np.uint8)
SCALED = (PIXELS / 255 - IMAGENET_MEAN) / IMAGENET_STD
RECTIFIED = SCALED.clip(min=0).mean(axis=(1, 2))
GREY = PIXELS @ [[0.299], [0.587], [0.114]]
RELU = "(float[N,3,H,W] x) => (float[N,3,H,W] y) { y = Relu(x) }"


@pytest.fixture
def saved(tmp_path):
    """Saves a network that is written in ONNX's text format."""

    def save(text, opset=17, **metadata):
        header = f'<ir_version: 10, opset_import: ["" : {opset}, "mine" : 1]>'
        model = onnx.parser.parse_model(f"{header} network {text}")
        onnx.helper.set_model_props(model, metadata)
        onnx.save(model, tmp_path / "network.onnx")
        return tmp_path / "network.onnx"

    return save


def assert_gives(path, *expected):
    """As a trunk, and for a whole batch inside an export that holds it twice."""
    trunk = as_trunk(path, SIZE)
    graph = Graph()
    graph.inline(trunk, "pixels")
    outputs = [tensor(y, np.float32) for y in graph.inline(trunk, "pixels")]
    export = graph.model([tensor("pixels", np.float32, ["N", *SIZE, 3])], outputs)
    batched = open_session(export.SerializeToString()).run(None, {"pixels": PIXELS.astype("f4")})
    for found in (Session(trunk)(PIXELS), batched):
        for ours, theirs in zip(found, expected, strict=True):
            np.testing.assert_allclose(ours, theirs.astype("f4"), atol=2e-3, strict=True)


@pytest.mark.parametrize("shape", ["N,3,H,W", "N,C,H,W", "N,6,8,3", "1,3,6,8", "4,H,W,3"])
def test_any_order_of_axes_and_any_batch(saved, shape):
    assert_gives(saved(RELU.replace("N,3,H,W", shape)), RECTIFIED)


@pytest.mark.parametrize("opset", [9, 11, 13, 20, 21, 23])
def test_other_opsets(saved, opset):
    # The axes of ReduceMax were an attribute until opset 18.
    largest = "ReduceMax <axes = [2, 3]> (x)" if opset < 18 else "ReduceMax(x, axes)"
    text = (
        f"(float[N,3,H,W] x) => (float[N,3,1,1] y) <int64[2] axes = {{2, 3}}> {{ y = {largest} }}"
    )
    assert_gives(saved(text, opset), SCALED.max(axis=(1, 2)))


@pytest.mark.parametrize(
    ("declared", "expected"),
    [
        ("uint8[N,H,W,3]", PIXELS),
        ("uint8[1,1,H,W]", GREY.round()),
        ("float16[N,3,H,W]", SCALED),
        ("float[N,H,W,1]", (GREY / 255 - 0.449) / 0.226),
    ],
)
def test_types_and_channels(saved, declared, expected):
    path = saved(f"({declared} x) => (float[A,B,C,D] y) {{ y = Cast <to = 1> (x) }}")
    assert_gives(path, expected.mean(axis=(1, 2)))


@pytest.mark.parametrize("mean", ["0.5", "[0.5, 0.5, 0.5]", "0.5,0.5,0.5", "(0.5, 0.5, 0.5)"])
def test_the_metadata_gives_the_scaling(saved, mean):
    scaled = (PIXELS / 255 - 0.5) / [1, 2, 4]
    assert_gives(saved(RELU, mean=mean, std="[1, 2, 4]"), scaled.clip(min=0).mean(axis=(1, 2)))


def test_tokens_are_pooled_and_labels_left_out(saved):
    path = saved("""
        (float[N,H,W,3] x, int64[3] shape) => (float[N,T,3] y, int64[N,1,3] label, float[N,F] all)
        <int64[3] shape = {0, -1, 3}>
        { y = Reshape(x, shape)  label = ArgMax <axis = 1> (y)  all = Flatten(x) }""")
    assert_gives(path, SCALED.mean(axis=(1, 2)), SCALED.reshape(3, -1))


def test_a_map_that_has_changed_its_order(saved):
    path = saved("""
        (float[N,3,6,8] x) => (float[N,2,2,3] y)
        { z = AveragePool <kernel_shape = [3, 4], strides = [3, 4]> (x)
          y = Transpose <perm = [0, 2, 3, 1]> (z) }""")
    assert_gives(path, SCALED.mean(axis=(1, 2)))


def test_a_batch_of_one_that_is_written_into_the_network(saved):
    path = saved("""
        (float[N,H,W,3] x) => (float[N,F] y) <int64[2] shape = {1, -1}>
        { y = Reshape(x, shape) }""")
    assert_gives(path, SCALED.reshape(3, -1))


def test_images_of_a_batch_never_affect_each_other(saved):
    path = saved("(float[N,H,W,3] x) => (float[N,H,W,3] y) { m = ReduceMean(x)  y = Sub(x, m) }")
    means = SCALED.mean(axis=(1, 2))
    assert_gives(path, means - means.mean(axis=1, keepdims=True))


def test_local_functions(saved):
    function = '<domain: "mine", opset_import: ["" : 17]> Rectify (a) => (b) { b = Relu(a) }'
    assert_gives(saved(f"{RELU.replace('Relu', 'mine.Rectify')} {function}"), RECTIFIED)


def test_weights_beside_the_file_are_taken_in(saved):
    path = saved(RELU.replace("Relu(x)", "Mul(x, gain)"))
    model = onnx.load(path)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([2]), "gain"))
    onnx.save(model, path, save_as_external_data=True, location="weights", size_threshold=0)
    assert_gives(path, 2 * SCALED.mean(axis=(1, 2)))
    path.with_name("weights").unlink()
    with pytest.raises(StackfoldError, match="must lie beside it"):
        as_trunk(path, SIZE)


@pytest.mark.parametrize(
    ("shape", "size"), [("1,3,6,8", (6, 8)), ("N,8,6,1", (8, 6)), ("N,3,6,W", None)]
)
def test_fixed_size(saved, shape, size):
    assert fixed_size(saved(RELU.replace("N,3,H,W", shape))) == size


REFUSED = {
    "one input.*x, text": RELU.replace(" x)", " x, int64[N,7] text)", 1),
    "one or three channels": RELU.replace("3", "4"),
    "batch of images": RELU.replace("N,3,H,W", "N,784"),
    "int64 pixels": RELU.replace("float", "int64"),
    "224 by 224 pixels, not 6 by 8": RELU.replace("H,W", "224,224"),
    r"custom operators \(Magic\)": RELU.replace("Relu", "mine.Magic"),
    "no floating-point": "(float[N,3,H,W] x) => (int64[N,3,H,W] y) { y = Cast <to = 7> (x) }",
    "one row of results": "(float[N,3,H,W] x) => (float[A,B] y) { y = Flatten <axis = 2> (x) }",
    "not finite": RELU.replace("Relu", "Log"),
    "does not run on images of 6 by 8": """
        (float[N,3,H,W] x) => (float[N,5] y) <int64[2] shape = {0, 5}> { y = Reshape(x, shape) }""",
}


@pytest.mark.parametrize("reason", REFUSED)
def test_what_cannot_work_is_refused(saved, reason):
    with pytest.raises(StackfoldError, match=reason):
        as_trunk(saved(REFUSED[reason]), SIZE)


@pytest.mark.parametrize(
    "metadata",
    [
        {"mean": "0.5"},
        {"mean": "grey", "std": "1"},
        {"mean": "0.5, 0.5", "std": "1"},
        {"mean": "0.5", "std": "0"},
        {"mean": "127.5", "std": "127.5"},
    ],
)
def test_unusable_scaling_is_refused(saved, metadata):
    with pytest.raises(StackfoldError, match="both mean and std"):
        as_trunk(saved(RELU, **metadata), SIZE)


def test_a_file_that_is_missing_or_no_model_is_refused(tmp_path):
    (tmp_path / "page.onnx").write_text("<html>Not found</html>")
    for name in ("page.onnx", "missing.onnx"):
        with pytest.raises(StackfoldError, match="cannot be read as an ONNX model"):
            fixed_size(tmp_path / name)
