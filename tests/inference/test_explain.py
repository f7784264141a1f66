import io
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import HEAD, REPOSITORY, TINY, in_new_process, picture, save, write_table
from PIL import Image

from stackfold import backbones, learners
from stackfold.graphs.builder import Graph, tensor
from stackfold.inference.explain import BLEND, explain
from stackfold.inference.loading import SavedModel
from stackfold.inference.predictor import Predictor
from stackfold.learners.base import Problem
from stackfold.members.maps import unpooling
from stackfold.members.maps.gradients import logit_gradient

HEIGHT, WIDTH, SIDE = 56, 98, 14
YELLOW, BLUE = (255, 255, 0), (0, 0, 255)
SIZE = ["--image-size", f"{HEIGHT}x{WIDTH}"]


def scene(seed, *patches):
    """Each patch is (colour, top, left), or a colour alone for a random place."""
    rng = np.random.default_rng(seed)
    pixels = np.array(picture(seed, size=(WIDTH, HEIGHT))) // 8 + 100
    for patch in patches:
        is_placed = isinstance(patch[0], tuple)
        colour, top, left = (
            patch if is_placed else (patch, *rng.integers((HEIGHT - SIDE, WIDTH - SIDE)))
        )
        pixels[top : top + SIDE, left : left + SIDE] = colour
    return pixels


def peaks_on(heat, top, left):
    y, x = np.unravel_index(heat.argmax(), heat.shape)
    return heat.shape == (HEIGHT, WIDTH) and 0 <= y - top < SIDE and 0 <= x - left < SIDE


@pytest.fixture
def train(stackfold):
    """Trains on rows of (patches, label columns), and returns the predictor."""
    with_and_without = [([YELLOW], {"label": "patch"}), ([], {"label": "plain"})] * 12

    def run(*options, rows=with_and_without):
        table = []
        for seed, (patches, columns) in enumerate(rows):
            save(Image.fromarray(scene(seed, *patches)), Path(f"{seed}.png"))
            table.append({"image": f"{seed}.png", **columns})
        data = ["--data", write_table(Path("set.csv"), table), "--group", "none"]
        stackfold("train-oof", *data, *options, *SIZE, "--folds", 2)
        stackfold("train-meta")
        return Predictor(SavedModel.from_run(None).files)

    return run


@pytest.mark.parametrize(
    "options",
    [
        [*HEAD, "--flips"],
        [*HEAD, "--shrink", 0.5],
        [*TINY, "--depth", "tail", "--epochs", 1],
        [*TINY, "--depth", "full", "--epochs", 1],
    ],
    ids=["flips", "shrink", "tail", "full"],
)
def test_the_peak_lies_on_the_patch_that_decides_the_class(train, options):
    predictor, places = train(*options), [(8, 70), (HEIGHT - SIDE, 0)]
    images = [scene(99, (YELLOW, *place)) for place in places]
    expected = predictor.predict(images).confidence
    for found, (top, left) in zip(explain(predictor, images), places, strict=True):
        assert found.label == "patch"
        assert found.confidence == pytest.approx(expected[found.position], abs=1e-4)
        assert peaks_on(found.heat[BLEND], top, left)
        assert found.heat[BLEND][:, ::-1][top : top + SIDE, left : left + SIDE].max() < 0.3


def test_an_onnx_file_is_explained(train):
    graph = Graph()
    kernel = np.tile(np.array([[1.0, 0, -1], [0, 1, -1]])[..., None, None], (7, 7))
    y = graph.op("Relu", graph.op("Conv", "x", kernel, strides=(7, 7)))
    model = graph.model([tensor("x", np.float32, ["N", 3, "H", "W"])], [tensor(y, np.float32)])
    Path("net.onnx").write_bytes(model.SerializeToString())
    (found,) = explain(train("--backbone", "net.onnx"), [scene(99, (YELLOW, 7, 70))])
    assert peaks_on(found.heat[BLEND], 7, 70)


@pytest.mark.parametrize(
    ("name", "depth"),
    [("dinov2_small", "head"), ("dinov2_small", "tail"), ("siglip2_base", "head")],
)
def test_a_transformer_with_only_its_final_vector_is_explained(train, monkeypatch, name, depth):
    """That is a class token or an attention pool, and neither is a mean over positions."""
    spec = backbones.registry()[name]
    small = {"patch": 14, "blocks": 1, "heads": 4, "width": 32, "mlp_width": 32}
    architecture = {**spec.architecture, **small}
    spec = replace(spec, architecture=architecture, pooled=("final",), stride=14, tail_cut="tokens")
    monkeypatch.setitem(backbones.registry(), name, spec)
    options = ["--head", "logreg"] if depth == "head" else ["--epochs", 1]
    options += ["--weights", "none", "--depth", depth, "--shrink", 1]
    predictor = train("--backbone", name, *options)
    maps = predictor.members[name].maps
    # With random weights the background is noisy, so its own map is taken away.
    traces = map(maps.trace, [scene(99, (YELLOW, 14, 70)), scene(99)])
    planted, plain = (maps.evidence(trace, 0, (HEIGHT, WIDTH), [0, 1]) for trace in traces)
    assert peaks_on(np.abs(planted - plain), 14, 70)


def test_each_of_several_labels_has_its_own_map(train):
    rows = [
        ([YELLOW] * yellow + [BLUE] * blue, {"yellow": yellow, "blue": blue})
        for yellow in (0, 1)
        for blue in (0, 1)
    ]
    predictor = train(*HEAD, "--task", "multilabel", rows=rows * 12)
    both, neither = explain(predictor, [scene(99, (YELLOW, 8, 70), (BLUE, 30, 12)), scene(99)])
    assert set(both.label.split("|")) == {"blue", "yellow"}
    assert next(iter(both.heat)) == "all labels"
    assert peaks_on(both.heat["yellow"], 8, 70)
    assert peaks_on(both.heat["blue"], 30, 12)
    assert neither.label == ""
    assert [name.partition(" ")[2] for name in neither.heat] == ["(not predicted)"]
    assert Image.open(io.BytesIO(neither.as_png())).format == "PNG"


def test_a_middle_grade_shows_what_raises_it(train):
    rows = [([YELLOW] * 2 * grade, {"label": grade}) for grade in range(3)]
    predictor = train(*HEAD, "--task", "ordinal", rows=rows * 10)
    (found,) = explain(predictor, [scene(99, (YELLOW, 8, 70), (YELLOW, 30, 12))])
    assert found.label == "1"
    assert peaks_on(found.heat[BLEND], 8, 70) or peaks_on(found.heat[BLEND], 30, 12)


def test_the_command_writes_a_picture_and_a_map_without_keras(train):
    train(*HEAD)
    save(Image.fromarray(scene(99, (YELLOW, 8, 70))).resize((1960, 1120)), Path("new/a.b.png"))
    Path("new/broken.png").write_bytes(b"not an image")
    code = (
        "import sys; from stackfold import cli; status = cli.main(); "
        "assert 'keras' not in sys.modules; sys.exit(status)"
    )
    result = in_new_process("explain", "new", command=[sys.executable, "-c", code])
    assert result.returncode == 2, result.stderr
    assert "a.b.png: patch" in result.stdout
    assert "broken.png" in result.stderr
    assert Image.open("explanations/a.b.gradcam.png").width > 1200
    assert peaks_on(np.load("explanations/a.b.gradcam.npy"), 8, 70)


def test_threads_share_graphs_that_are_prepared_once(train, monkeypatch):
    predictor, opened = train(*HEAD), []
    session = unpooling.Session
    monkeypatch.setattr(unpooling, "Session", lambda graph: opened.append(1) or session(graph))

    def draw(left):
        return next(explain(predictor, [scene(99, (YELLOW, 8, left))]))._repr_png_()

    with ThreadPoolExecutor(4) as pool:
        drawn = list(pool.map(draw, [10, 30, 50, 70]))
    assert drawn == [draw(left) for left in (10, 30, 50, 70)]
    assert len(opened) == 1


def test_a_format_1_model_is_explained_but_for_the_members_that_are_named(stackfold, refused):
    shutil.copytree(REPOSITORY / "tests" / "fixtures" / "format1", "old")
    command = ["explain", "old/images/027.png", "--run", "old/run"]
    stackfold("train-meta", "--run", "old/run", "--learner", "mean")
    assert "not drawn: knn\n" in stackfold(*command).err
    assert np.load("explanations/027.gradcam.npy").max() == 1
    stackfold("train-meta", "--run", "old/run", "--learner", "mean", "--combine", "knn")
    assert "No member has gradients" in refused(*command)


@pytest.mark.parametrize("name", ["logreg", "kernel_ridge", "logreg_kernel"])
def test_a_heads_gradient_is_the_slope_of_its_logits(name):
    features, labels = np.random.default_rng(0).normal(size=(30, 5)), np.arange(30) % 3
    problem, learner = Problem(features, labels, np.arange(30), 3, 0), learners.get(name)
    head, x = learner.fit(problem, learner.search(problem)), features[0] + 0.3
    slopes = (head.logits(x + 1e-6 * np.eye(5)) - head.logits(x[None])) / 1e-6
    found = logit_gradient(head, x, np.arange)
    np.testing.assert_allclose(found, slopes @ np.arange(3), atol=1e-4 * np.abs(slopes).max())


def test_the_cells_of_a_padded_convolution_are_placed_where_they_look():
    graph = Graph()
    x = graph.op("Pad", graph.op("Transpose", "x", perm=(0, 3, 1, 2)), (0, 0, 1, 1, 0, 0, 1, 1))
    kernel = np.zeros((1, 1, 3, 3))
    kernel[..., 1, 1] = 1
    for _ in range(2):
        x = graph.op("Conv", x, kernel, kernel_shape=(3, 3), strides=(2, 2))
    y = graph.op("Flatten", graph.op("GlobalAveragePool", x))
    model = graph.model([tensor("x", np.float32, ["N", 20, 24, 1])], [tensor(y, np.float32)])
    pixels = np.zeros((1, 20, 24, 1))
    pixels[0, 6, 14] = 1
    _, (vector,) = unpooling.UnpooledGraph(model.SerializeToString(), 0)(pixels)
    cell = np.unravel_index(vector.changes.argmax(), vector.shape)
    assert (vector.spacing.first + vector.spacing.stride * cell).tolist() == [6, 14]
