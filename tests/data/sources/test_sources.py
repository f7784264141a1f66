"""The demo and TensorFlow Datasets."""

import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from helpers import CLASSES, HEAD, in_new_process, metrics, picture, read_table


def test_the_demo_is_a_fixed_stratified_thousand(stackfold):
    stackfold("prepare")
    stackfold("prepare", "--run", "reseeded", "--seed", 1)
    samples, reseeded = read_table("runs/demo/samples.csv"), read_table("reseeded/samples.csv")
    assert Counter(row["label"] for row in samples) == {"defective": 313, "functional": 687}
    assert Counter(row["split"] for row in samples) == {"train": 800, "test": 200}
    assert [row["id"] for row in samples] == [row["id"] for row in reseeded]


def test_without_the_demo_extra_the_message_says_what_to_do(refused, monkeypatch):
    monkeypatch.setitem(sys.modules, "elpv_dataset", None)
    message = refused("run")
    assert "--data" in message
    assert ".[demo]" in message


@pytest.fixture(scope="module")
def tfds_dir(tmp_path_factory, cpu):
    import tensorflow_datasets as tfds

    tfds.core.utils.gcs_utils._is_gcs_disabled = True

    class Tints(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")
        BUILDER_CONFIGS = tuple(tfds.core.BuilderConfig(name=name) for name in ("open", "hidden"))

        def _info(self):
            features = {
                "photo": tfds.features.Image(),
                "tint": tfds.features.ClassLabel(names=CLASSES),
            }
            return tfds.core.DatasetInfo(
                builder=self,
                features=tfds.features.FeaturesDict(features),
                supervised_keys=("photo", "tint"),
            )

        def _split_generators(self, manager):
            hidden = self.builder_config.name == "hidden"
            return {
                "train": self._generate_examples(range(30), False),
                "test": self._generate_examples(range(30, 39), hidden),
            }

        def _generate_examples(self, indices, hidden):
            for i in indices:
                yield i, {"photo": np.asarray(picture(i, i % 3)), "tint": -1 if hidden else i % 3}

    folder = tmp_path_factory.mktemp("tfds")
    for config in ("open", "hidden"):
        Tints(data_dir=folder, config=config).download_and_prepare()
    return folder


def test_a_tfds_set_is_read_offline_from_its_data_folder(tfds_dir):
    result = in_new_process("run", "--data", "tfds:tints/open", "--tfds-dir", tfds_dir, *HEAD)
    assert result.returncode == 0, result.stderr
    scores = metrics(Path("runs/tints_open"))
    assert (scores["n_images"], scores["classes"]) == (9, sorted(CLASSES))
    assert scores["stack"]["accuracy"] > 0.8


def test_an_unknown_tfds_name_is_refused(refused, tfds_dir):
    assert "could not provide" in refused("prepare", "--data", "tfds:tnits", "--tfds-dir", tfds_dir)


def test_hidden_test_labels_lead_to_a_held_out_test_set(prepared, tfds_dir):
    result = prepared("tfds:tints/hidden", "--tfds-dir", tfds_dir)
    assert Counter((row["id"][:5], row["split"]) for row in result.samples) == {
        ("train", "train"): 24,
        ("train", "test"): 6,
    }
    assert "unlabelled" in result.said
