"""The promises of docs/architecture.md, by number."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tiny
from helpers import (
    CLASSES,
    HEAD,
    TINY,
    features,
    in_new_process,
    make_folders,
    make_rows,
    metrics,
    picture,
    probabilities,
    read_table,
    save,
    write_table,
)
from PIL import Image

from stackfold import StackClassifier, backbones
from stackfold.graphs import runtime
from stackfold.members import device
from stackfold.members.executors import Worker
from stackfold.store.run import Run

# Between them, these use every way in which a fold could learn from the wrong rows.
RECIPES = {
    "head": "depth: head",
    "svm": "{depth: head, head: svm, class_weights: true}",
    "tail": "{depth: tail, epochs: 3, batch_size: 8, learning_rate: 0.01, early_stopping: true, "
    "class_weights: true}",
    "full": "{depth: full, epochs: 3, batch_size: 8, learning_rate: 0.01, schedule: plateau, "
    "head_start: random, batch_norm: trained}",
}


@pytest.fixture(params=RECIPES)
def recipe(request, monkeypatch):
    """The frozen layers are in int8, as they are by default."""
    if request.param in ("head", "tail"):
        monkeypatch.setitem(backbones.registry(), "tiny", tiny.INT8_PRODUCTS)
    Path("recipe.yaml").write_text(RECIPES[request.param])
    return [*TINY, "--config", "recipe.yaml"]


@pytest.fixture
def rows():
    return make_rows(Path(), tint=25)


def relabelled(rows, chosen):
    rng = np.random.default_rng(0)
    return [
        {**row, "label": rng.choice([name for name in CLASSES if name != row["label"]])}
        if chosen(row)
        else row
        for row in rows
    ]


def test_1_a_folds_labels_do_not_reach_its_own_predictions(stackfold, recipe, rows):
    for name, table in (("a", rows), ("b", relabelled(rows, lambda row: row["fold"] == 1))):
        stackfold("train-oof", "--data", write_table(Path(f"{name}.csv"), table), *recipe)
    in_fold = np.array([row["fold"] == 1 for row in rows if row["split"] == "train"])
    before, after = features("runs/a"), features("runs/b")
    np.testing.assert_array_equal(before[in_fold], after[in_fold])
    assert np.abs(before[~in_fold] - after[~in_fold]).max() > 0.01


def test_2_a_fold_is_the_same_alone_and_in_any_order(stackfold, recipe, rows, monkeypatch):
    table = write_table(Path("set.csv"), rows)
    stackfold("train-oof", "--data", table, "--run", "usual", *recipe)
    train_folds = Worker.train_folds

    def backwards_and_alone(worker, name, folds, advance):
        train_folds(worker, name, (2, 0))
        worker.close()
        train_folds(worker, name, (1,))

    monkeypatch.setattr(Worker, "train_folds", backwards_and_alone)
    stackfold("train-oof", "--data", table, "--run", "reordered", *recipe)
    for part in ("oof", "test"):
        np.testing.assert_array_equal(
            features("usual", part=part), features("reordered", part=part)
        )


@pytest.mark.parametrize("learner", ["auto", "logreg", "xgboost"])
def test_3_test_labels_change_no_prediction_and_no_choice(stackfold, rows, learner):
    for name, table in (("a", rows), ("b", relabelled(rows, lambda row: row["split"] == "test"))):
        path = write_table(Path(f"{name}.csv"), table, ["image", "label", "split"])
        stackfold(
            "run",
            "--data",
            path,
            "--run",
            name,
            "--learner",
            learner,
            "--metric",
            "macro_f1",
            *HEAD,
        )
    np.testing.assert_array_equal(*(probabilities(f"{n}/test_predictions.csv") for n in "ab"))
    assert Path("a/model/meta.json").read_text() == Path("b/model/meta.json").read_text()
    assert metrics("a")["stack"]["accuracy"] > metrics("b")["stack"]["accuracy"]


@pytest.mark.parametrize("test_size", ["0.4", "0"])
def test_4_shuffled_labels_score_at_chance(stackfold, test_size):
    rows = make_rows(Path(), n_images=200, n_classes=2)
    labels = np.random.default_rng(0).permutation([row["label"] for row in rows])
    rows = [
        {"image": row["image"], "label": label} for row, label in zip(rows, labels, strict=True)
    ]
    # A real backbone has enough features to memorise any labels that leak.
    options = [*HEAD[2:], "--backbone", "mobilenetv2", "--image-size", 32, "--test-size", test_size]
    stackfold("run", "--data", write_table(Path("set.csv"), rows), *options)
    scores = metrics("runs/set")
    for score in (scores["stack"], scores["members"]["mobilenetv2"]):
        assert abs(score["accuracy"] - 0.5) < 3 * 0.5 / np.sqrt(scores["n_images"])
        assert score["log_loss"] > 0.66


def test_6_predict_gives_what_evaluate_scored(stackfold, recipe, rows):
    stackfold("run", "--data", write_table(Path("set.csv"), rows), *recipe)
    scored = read_table("runs/set/test_predictions.csv")
    stackfold("predict", *(row["image"] for row in scored), "--out", "again.csv")
    np.testing.assert_allclose(
        probabilities("again.csv"), probabilities("runs/set/test_predictions.csv"), atol=1e-5
    )


class Test_7_NothingForeignIsReused:
    @pytest.fixture(autouse=True)
    def finished_run(self, stackfold, rows):
        stackfold("run", "--data", write_table(Path("set.csv"), rows), *HEAD)

    @pytest.mark.parametrize(
        ("options", "named"),
        [
            (["--image-size", 20], "image_size"),
            (["--depth", "tail"], "depth was head and is now tail"),
            (["--seed", 1], "seed was 42 and is now 1"),
            (["--test-size", 0], "--resplit"),
            (["--precision", "float32"], "precision was int8"),
        ],
    )
    def test_other_settings(self, refused, options, named):
        before = features("runs/set")
        assert named in refused("run", "--run", "runs/set", *options)
        np.testing.assert_array_equal(features("runs/set"), before)

    @pytest.mark.parametrize(
        ("column", "value", "named"),
        [("label", "blue", "changed label (000.png)"), ("fold", 2, "--resplit")],
    )
    def test_other_labels_or_folds(self, refused, rows, column, value, named):
        write_table(Path("set.csv"), [{**rows[0], column: value}, *rows[1:]])
        assert named in refused("run", "--run", "runs/set")

    def test_another_picture_under_the_same_name(self, stackfold, refused):
        before = features("runs/set")
        picture(999, channel=2).save("000.png")
        assert "changed content (000.png)" in refused("run", "--run", "runs/set")
        stackfold("run", "--run", "runs/set", "--overwrite")
        assert features("runs/set")[0, 0] > before[0, 0] + 0.3

    def test_features_copied_from_another_run(self, stackfold, refused):
        stackfold("train-oof", "--data", "set.csv", "--run", "other", *HEAD, "--seed", 7)
        shutil.copy("other/features/tiny/oof.npy", "runs/set/features/tiny")
        assert "not made from this run's data" in refused("train-meta")

    def test_features_of_another_model(self, stackfold, refused):
        stackfold("train-oof", "--data", "set.csv", "--run", "other", *HEAD, "--image-size", 9)
        ours = features("runs/set")
        shutil.copytree("other/features", "runs/set/features", dirs_exist_ok=True)
        assert "not made from this run's data" in refused("train-meta")
        stackfold("run", "--run", "runs/set")
        np.testing.assert_array_equal(features("runs/set"), ours)

    def test_weights_of_another_model(self, stackfold, refused):
        stackfold("train-oof", "--data", "set.csv", "--run", "other", *HEAD, "--seed", 7)
        for name in ("trunk", "fold1"):
            shutil.copytree("runs/set", name)
            shutil.copy(
                f"other/model/members/tiny/{name}.safetensors", f"{name}/model/members/tiny"
            )
            assert f"{name}.safetensors is missing or damaged" in refused(
                "predict", ".", "--run", name
            )

    def test_a_seed_smuggled_in_through_train_meta(self, stackfold, refused):
        Path("other.yaml").write_text("seed: 7\nlearner: mean")
        stackfold("train-meta", "--config", "other.yaml")
        assert "seed was 42" in refused("run", "--run", "runs/set", "--config", "other.yaml")

    @pytest.mark.parametrize("image", ["000.png", "057.png"], ids=["train", "test"])
    def test_edited_samples(self, refused, image):
        samples = Path("runs/set/samples.csv")
        samples.write_text(samples.read_text().replace(f"{image},red", f"{image},blue"))
        assert "has been edited" in refused("train-meta")

    @pytest.mark.parametrize(
        ("options", "declared"),
        [
            (["--image-size", 20], {}),
            (["--seed", 7], {}),
            (["--depth", "tail"], {}),
            (["--flips"], {}),
            (["--shrink", 0.75], {}),
            ([], {"pooled": ("block1.mean",)}),
            ([], {"architecture": {"widths": [8, 12]}}),
            ([], {"checkpoint": replace(tiny.SPEC.checkpoint, mean=(0.1, 0.2, 0.3))}),
        ],
    )
    def test_the_shared_cache(self, stackfold, monkeypatch, options, declared):
        monkeypatch.setitem(backbones.registry(), "tiny", replace(tiny.SPEC, **declared))
        command = ["train-oof", "--data", "set.csv", *HEAD, "--epochs", 1, *options]
        stackfold(*command, "--run", "warm")
        monkeypatch.setenv("STACKFOLD_CACHE", "empty")
        stackfold(*command, "--run", "cold")
        np.testing.assert_array_equal(features("warm"), features("cold"))
        assert np.abs(features("warm") - features("runs/set")).max() > 1e-3

    def test_a_member_keeps_the_declaration_that_it_was_trained_with(self, stackfold, monkeypatch):
        before = stackfold("predict", "000.png").out
        monkeypatch.setitem(backbones.registry(), "tiny", replace(tiny.SPEC, pooled=("final",)))
        assert "already trained" in stackfold("run", "--run", "runs/set").err
        assert stackfold("predict", "000.png").out == before


def test_8_the_same_seed_gives_the_same_result_in_another_process(stackfold, photos):
    command = ["run", "--data", photos, *TINY, "--depth", "full", "--epochs", 2, "--folds", 2]
    stackfold(*command, "--run", "first")
    stackfold(*command, "--run", "reseeded", "--seed", 1)
    assert in_new_process(*command, "--run", "second", STACKFOLD_CACHE="empty").returncode == 0
    first, second, reseeded = (
        Path(run, "test_predictions.csv").read_text() for run in ("first", "second", "reseeded")
    )
    assert first == second != reseeded


def test_10_an_image_keeps_its_place_until_resplit(stackfold, refused):
    def places():
        samples = read_table("runs/photos/samples.csv")
        return {Path("photos", s["id"]).read_bytes(): (s["split"], s["fold"]) for s in samples}

    photos = make_folders(Path("photos"), 20)
    stackfold("run", "--data", photos, *HEAD)
    first = places()
    (photos / "red/00.png").rename(photos / "blue/was red.png")
    (photos / "green/01.png").rename("put aside.png")
    save(picture(1000, 0), photos / "red/a new one.png")
    stackfold("run", "--data", photos, "--seed", 5, "--overwrite")
    Path("put aside.png").rename(photos / "green/back.png")
    stackfold("run", "--data", photos, "--overwrite")
    assert first.items() < places().items()

    assert "--resplit" in refused("run", "--data", photos, "--folds", 3, "--overwrite")
    stackfold("run", "--data", photos, "--resplit")
    assert len(first.items() & places().items()) < 30


def test_11_the_scale_of_the_training_images_serves_every_new_image(stackfold):
    def scan(seed, white):
        return Image.fromarray(np.asarray(picture(seed).convert("L"), np.uint16) * (white // 255))

    for seed in range(30):
        name, white = (("dim", 4000), ("bright", 64000))[seed % 2]
        save(scan(seed, white), Path(f"scans/{name}/{seed}.png"))
    stackfold("run", "--data", "scans", *HEAD)
    stackfold("export", "--out", "bundle")
    # On a scale of its own, a dim image would look bright.
    new = scan(99, 4000)
    assert ",dim," in stackfold("predict", save(new, Path("new.png")), "--model", "bundle").out
    assert StackClassifier.load("bundle").predict([np.asarray(new)]).tolist() == ["dim"]


@pytest.mark.parametrize(
    ("spec", "depth", "operation"),
    [(tiny.INT8_PRODUCTS, "tail", b"MatMulInteger"), (tiny.INT8_CONVOLUTIONS, "head", b"QLinear")],
    ids=["products", "convolutions"],
)
def test_16_answers_are_the_same_on_any_machine_for_any_number_of_images(
    stackfold, rows, cpu, monkeypatch, spec, depth, operation
):
    def predicted(images, *options):
        stackfold("predict", *images, "--out", "found.csv", *options)
        return probabilities("found.csv")

    monkeypatch.setitem(backbones.registry(), "tiny", spec)
    command = ["run", "--data", write_table(Path("set.csv"), rows), *TINY, "--depth", depth]
    stackfold(*command, "--epochs", 1)
    assert operation in Run(Path("runs/set")).model.member("tiny").trunk.path.read_bytes()
    images = [row["image"] for row in rows]
    usual = predicted(images)

    monkeypatch.setattr(device, "has_gpu", lambda: True)
    monkeypatch.setattr(runtime, "n_cores", lambda: 3)
    np.testing.assert_allclose(predicted(images[:1]), usual[:1], atol=1e-6)
    np.testing.assert_allclose(predicted(images * 2)[: len(images)], usual, atol=1e-6)
    np.testing.assert_allclose(predicted(images, "--device", "gpu"), usual, atol=1e-6)


def test_16_a_model_from_a_gpu_answers_alike_with_and_without_one(
    stackfold, photos, cpu, monkeypatch
):
    monkeypatch.setattr(device, "has_gpu", lambda: True)
    stackfold("run", "--data", photos, *HEAD, "--device", "gpu", "--folds", 2)
    with_gpu = stackfold("predict", *[photos] * 4).out
    monkeypatch.setattr(device, "has_gpu", lambda: False)
    assert stackfold("predict", *[photos] * 4).out == with_gpu
