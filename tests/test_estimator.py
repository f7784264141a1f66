import logging
import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import HEAD, in_new_process, metrics, picture, probabilities, read_table, save
from PIL import Image
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.svm import LinearSVC

from stackfold import KerasMember, StackClassifier, StackfoldError
from stackfold.store.run import Run

# As text these would sort as 10, 2, 33.
LABELS = np.array([2, 10, 33] * 10)
IMAGES = np.stack([np.asarray(picture(index, index % 3)) for index in range(30)])
IMAGES.flags.writeable = False


def classifier(**parameters):
    defaults = {
        "backbones": ["tiny"],
        "weights": "none",
        "image_size": 16,
        "folds": 2,
        "device": "cpu",
    }
    return StackClassifier("fast", **{**defaults, **parameters})


def small_network(input_shape, n_classes, activation="softmax"):
    import keras

    layers = keras.layers
    return keras.Sequential(
        [
            keras.Input(input_shape),
            layers.Conv2D(6, 1),
            layers.Dropout(0.1),
            layers.GlobalAveragePooling2D(),
            layers.Dense(n_classes, activation=activation),
        ]
    )


def own(build=small_network):
    return KerasMember(
        build, (-1, 1), settings={"epochs": 12, "learning_rate": 0.05, "batch_size": 8}
    )


def test_it_is_a_scikit_learn_classifier():
    model = classifier()
    with pytest.raises(NotFittedError):
        model.predict(IMAGES)
    assert clone(model).get_params() == model.get_params()
    assert cross_val_score(model, IMAGES, LABELS, cv=2, error_score="raise").min() > 0.8

    model.fit(IMAGES, LABELS)
    assert model.classes_.tolist() == [2, 10, 33]
    assert model.predict(IMAGES[:3]).tolist() == [2, 10, 33]
    for found in (model.predict_proba(IMAGES), model.oof_proba_, model.member_oof_proba_["tiny"]):
        assert (model.classes_[found.argmax(axis=1)] == LABELS).mean() > 0.85
    assert model.learner_ in [entry["learner"] for entry in model.leaderboard_]


def test_every_form_of_image_and_label_gives_the_same_model():
    expected = classifier().fit(IMAGES, LABELS).predict_proba(IMAGES)
    pictures = [Image.fromarray(image) for image in IMAGES]
    paths = [save(image, Path(f"{index}.png")) for index, image in enumerate(pictures)]
    for images in (paths, pictures, IMAGES / 255, IMAGES * 1.0, IMAGES.astype("uint16") * 257):
        model = classifier().fit(images, LABELS)
        np.testing.assert_allclose(model.predict_proba(images), expected, atol=1e-6)
    one_hot = np.eye(3)[np.arange(30) % 3]
    model = classifier().fit(IMAGES, one_hot)
    np.testing.assert_allclose(model.predict_proba(IMAGES), expected, atol=0.05)
    assert model.score(IMAGES, one_hot) > 0.9


def test_grey_arrays_and_a_scale_that_is_fixed_at_fit():
    grey = IMAGES[..., 0]
    model = classifier().fit(grey * 1.0, LABELS)
    np.testing.assert_array_equal(model.predict_proba(grey), model.predict_proba(grey[..., None]))
    dark = (grey[:2] > 128) * 1.0
    np.testing.assert_array_equal(
        model.predict_proba(dark), model.predict_proba(dark.astype("uint8"))
    )
    for other in (grey / 255, grey * 2.0):
        with pytest.raises(StackfoldError, match="fixed at fit"):
            model.predict(other)


@pytest.mark.parametrize(
    ("images", "labels", "message"),
    [
        (IMAGES / 127.5 - 1, LABELS, "without preprocessing"),
        (IMAGES * np.nan, LABELS, "nan"),
        (IMAGES, np.linspace(0, 1, 30), "whole numbers"),
        (IMAGES[0], LABELS, "shape"),
        (IMAGES.transpose(0, 3, 1, 2), LABELS, "shape"),
        (IMAGES, LABELS[1:], "30 images"),
        (IMAGES, [None, *LABELS[1:]], "missing"),
        (IMAGES, np.full((30, 3), 2), "must hold 1, 0"),
        (["gone.png"] * 30, LABELS, "gone.png"),
    ],
)
def test_bad_input_is_refused(images, labels, message):
    with pytest.raises(StackfoldError, match=message):
        classifier().fit(images, labels)


def test_groups_and_a_saved_run(stackfold):
    model = classifier().fit(IMAGES / 255, LABELS, groups=np.arange(30) // 5)
    model.save("saved")
    assert len({(row["group"], row["fold"]) for row in read_table("saved/samples.csv")}) == 6
    loaded = StackClassifier.load("saved")
    np.testing.assert_array_equal(
        loaded.predict_proba(IMAGES / 255), model.predict_proba(IMAGES / 255)
    )
    assert loaded.predict(IMAGES[:3] / 255).tolist() == [2, 10, 33]
    assert clone(loaded).fit(IMAGES, LABELS).score(IMAGES, LABELS) > 0.9

    stackfold(
        "predict",
        save(Image.fromarray(IMAGES[0]), Path("a.png")),
        "--run",
        "saved",
        "--out",
        "a.csv",
    )
    assert probabilities("a.csv")[0, 1] == pytest.approx(
        model.predict_proba(IMAGES[:1] / 255)[0, 0], abs=1e-5
    )
    with pytest.raises(StackfoldError, match="not empty"):
        model.save("saved")
    with pytest.raises(StackfoldError, match="save and load"):
        pickle.dumps(model)


def test_evaluate_gives_the_commands_scores(stackfold, photos):
    stackfold("run", "--data", photos, *HEAD)
    test = [row for row in read_table("runs/photos/samples.csv") if row["split"] == "test"]
    model = StackClassifier.load("runs/photos")
    scores = model.evaluate([photos / row["id"] for row in test], [row["label"] for row in test])
    expected = metrics("runs/photos")
    assert scores.keys() == expected.keys()
    assert scores["confusion_matrix"] == expected["confusion_matrix"]
    assert scores["stack"] == pytest.approx(expected["stack"], abs=1e-5)


def test_an_own_model_is_built_afresh_for_each_fold(refused, cpu):
    built = []

    def build(input_shape, n_classes):
        built.append(small_network(input_shape, n_classes))
        return built[-1]

    model = classifier(backbones=["tiny", own(build)], learner="mean").fit(IMAGES, LABELS)
    assert len(built) == 1 + 2  # The first is built before any fold's seed is set.
    oof = model.member_oof_proba_["own"]
    assert (model.classes_[oof.argmax(axis=1)] == LABELS).mean() > 0.85
    np.testing.assert_array_equal(clone(model).fit(IMAGES, LABELS).member_oof_proba_["own"], oof)

    model.save("saved")
    loaded = StackClassifier.load("saved", [own()])
    np.testing.assert_allclose(loaded.predict_proba(IMAGES), model.predict_proba(IMAGES), atol=1e-6)
    assert "stores no code" in refused("predict", save(picture(0), Path("a.png")), "--run", "saved")


@pytest.mark.parametrize(
    ("units", "activation"), [(1, "sigmoid"), (1, None), (2, None), (8, "tanh")]
)
def test_an_own_model_may_end_in_a_sigmoid_logits_or_features(cpu, units, activation):
    member = own(lambda shape, n=units: small_network(shape, n, activation))
    two = LABELS != 33
    assert (
        classifier(backbones=[member]).fit(IMAGES[two], LABELS[two]).score(IMAGES[two], LABELS[two])
        > 0.85
    )


def test_a_built_model_is_refused(cpu):
    network = small_network((16, 16, 3), 3)
    for make_member in (lambda: network, lambda: own(network), lambda: own(lambda: network)):
        with pytest.raises(StackfoldError, match="may have seen the labels"):
            classifier(backbones=[make_member()]).fit(IMAGES, LABELS)


@pytest.mark.parametrize("learner", [GaussianNB(), LinearSVC()])
def test_any_classifier_can_be_the_meta_learner_but_is_not_saved(learner):
    model = classifier(learner=learner).fit(IMAGES, LABELS)
    assert model.score(IMAGES, LABELS) > 0.9
    assert not hasattr(learner, "classes_")
    with pytest.raises(StackfoldError, match="pickle"):
        model.save("saved")


def test_an_own_learners_class_weights_go_by_label():
    model = classifier(learner=LogisticRegression(C=1e-4, class_weight={2: 8})).fit(IMAGES, LABELS)
    assert model.predict_proba(IMAGES).mean(axis=0) == pytest.approx([0.8, 0.1, 0.1], abs=0.02)


def test_deep_files_are_scaled_as_the_arrays_were():
    deep = IMAGES[..., 0].astype("uint16") * 257
    model = classifier().fit(deep, LABELS)
    dark = deep[0] // 20
    file = save(Image.fromarray(dark), Path("dark.png"))
    np.testing.assert_allclose(model.predict_proba([file]), model.predict_proba([dark]), atol=1e-6)


def test_evaluate_never_scores_training_images_or_their_groups():
    groups = np.array([f"patient {index // 3}" for index in range(30)])
    model = classifier().fit(IMAGES[:21], LABELS[:21], groups[:21])
    with pytest.raises(StackfoldError, match="trained on"):
        model.evaluate(IMAGES[:21], LABELS[:21])
    assert model.evaluate(IMAGES, LABELS)["n_images"] == 9
    groups[21:24] = groups[0]
    assert model.evaluate(IMAGES[21:], LABELS[21:], groups[21:])["n_images"] == 6


@pytest.mark.parametrize("stored", ["run", "bundle"])
def test_a_parameter_overrides_what_a_loaded_model_was_trained_with(stored):
    model = classifier().fit(IMAGES, LABELS)
    model.save("run")
    model.export("bundle", X=IMAGES)
    clone(StackClassifier.load(stored)).set_params(image_size=24).fit(IMAGES, LABELS).save("again")
    assert Run(Path("again")).model.member("tiny").record.image_size == (24, 24)
    with pytest.raises(StackfoldError, match="Keep one"):
        clone(StackClassifier.load(stored)).set_params(preset="best").fit(IMAGES, LABELS)


def test_a_run_that_is_trained_again_is_not_mixed_with_the_loaded_one(stackfold, photos):
    stackfold("run", "--data", photos, *HEAD)
    model = StackClassifier.load("runs/photos")
    stackfold("run", "--data", photos, "--flips", "--overwrite")
    with pytest.raises(StackfoldError, match="Load it anew"):
        model.predict(IMAGES)


def test_no_setting_is_ignored():
    parameters = {"backbones": ["tiny"], "weights": "none", "image_size": 16, "folds": 2}
    StackClassifier(settings={"preset": "fast"}, **parameters).fit(IMAGES, LABELS).save("run")
    assert Run(Path("run")).model.member("tiny").record.depth == "head"
    for settings in ({"preset": "best"}, {"test_size": 0.3}, {"group": "patient"}, {"data": "x"}):
        with pytest.raises(StackfoldError, match=next(iter(settings))):
            classifier(settings=settings).fit(IMAGES, LABELS)


def test_the_callers_environment_is_left_alone():
    code = (
        "import os, numpy as np, stackfold; before = dict(os.environ);"
        "X, y = np.random.default_rng(0).random((12, 16, 16, 3)), [0, 1] * 6;"
        "import tiny; tiny.register();"
        "model = stackfold.StackClassifier('fast', backbones=['tiny'], weights='none', folds=2,"
        " image_size=16, device='cpu').fit(X, y); model.export('m.keras', 'keras', X);"
        "print([name for name in os.environ.keys() - before.keys()"
        " if name.startswith(('CUDA_V', 'JAX', 'KERAS', 'ORT', 'XLA_', 'TF_FORCE', 'TF_ENABLE'))])"
    )
    tests = str(Path(__file__).parent)
    result = in_new_process(code, command=[sys.executable, "-c"], PYTHONPATH=tests)
    assert result.stdout == "[]\n", result.stderr


def test_messages_go_through_logging_and_can_be_silenced(caplog, capsys):
    classifier().fit(IMAGES, LABELS)
    assert "tiny: out-of-fold accuracy" in caplog.text
    caplog.clear()
    caplog.set_level(logging.ERROR, "stackfold")
    classifier().fit(IMAGES, LABELS)
    assert (caplog.text, *capsys.readouterr()) == ("", "", "")


@pytest.mark.parametrize("ending", ["activation", "layer", "nested", "cast", "sigmoid", "sigmoids"])
def test_an_own_model_that_starts_out_saturated_learns(cpu, ending):
    import keras
    from keras import layers

    def build(shape):
        last = {
            "activation": [layers.Dense(2, "softmax")],
            "layer": [layers.Dense(2), layers.Softmax()],
            "nested": [keras.Sequential([layers.Dense(2), layers.Softmax()])],
            "cast": [layers.Dense(2, "softmax"), layers.Activation("linear", dtype="float32")],
            "sigmoids": [layers.Dense(2, "sigmoid")],
            "sigmoid": [layers.Dense(1, "sigmoid")],
        }[ending]
        model = keras.Sequential([keras.Input(shape), layers.GlobalAveragePooling2D(), *last])
        model.weights[0].assign(np.tile(np.arange(1.0, len(model.weights[1].numpy()) + 1), (3, 1)))
        return model

    settings = {"epochs": 80, "learning_rate": 0.1, "batch_size": 10, "augment": False}
    two = LABELS != 33
    model = classifier(backbones=[KerasMember(build, (0, 255), settings=settings)])
    found = model.fit(IMAGES[two], LABELS[two]).member_oof_proba_["own"]
    assert (model.classes_[found.argmax(axis=1)] == LABELS[two]).mean() > 0.85


@pytest.mark.parametrize(("batch_norm", "moves"), [("frozen", False), ("trained", True)])
def test_an_own_models_batch_norm_follows_the_setting(cpu, batch_norm, moves):
    import keras

    norms = []

    def build(shape, n_classes):
        norms.append(keras.layers.BatchNormalization())
        inner = keras.Sequential([norms[-1], keras.layers.GlobalAveragePooling2D()])
        return keras.Sequential([keras.Input(shape), inner, keras.layers.Dense(n_classes)])

    member = KerasMember(build, (0, 1), settings={"epochs": 1, "batch_norm": batch_norm})
    classifier(backbones=[member]).fit(IMAGES, LABELS)
    assert norms[-1].moving_mean.numpy().any() == moves
