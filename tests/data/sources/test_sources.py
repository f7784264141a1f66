"""The demo and TensorFlow Datasets."""

import sys
from collections import Counter
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from helpers import CLASSES, HEAD, in_new_process, picture, read_table
from PIL import Image

from stackfold.data.sources import list_labelled
from stackfold.settings.data import DataSettings

CACHE = Path("unpacked")
TFDS_CONFIGS = ["open", "hidden", "filler", "float", *["records"] * bool(find_spec("array_record"))]


def test_the_demo_is_a_fixed_stratified_thousand():
    rows = list_labelled(DataSettings(), CACHE)
    assert Counter(row.label for row in rows) == {"defective": 313, "functional": 687}
    assert len({row.id for row in rows if row.digest}) == 1000


def test_without_the_demo_extra_the_message_says_what_to_do(refused, monkeypatch):
    monkeypatch.setitem(sys.modules, "elpv_dataset", None)
    message = refused("run")
    assert "--data" in message
    assert ".[demo]" in message


@pytest.fixture(scope="module")
def tfds_dir(tmp_path_factory):
    import tensorflow_datasets as tfds

    class Tints(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")
        BUILDER_CONFIGS = tuple(tfds.core.BuilderConfig(name=name) for name in TFDS_CONFIGS)

        def _info(self):
            is_float = self.builder_config.name == "float"
            options = {"shape": (8, 8, 1), "dtype": np.float32} if is_float else {}
            features = {
                "photo": tfds.features.Image(**options),
                "tint": tfds.features.ClassLabel(names=CLASSES),
            }
            return tfds.core.DatasetInfo(
                builder=self,
                features=tfds.features.FeaturesDict(features),
                supervised_keys=("photo", "tint"),
            )

        def _split_generators(self, manager):
            test_label = {"hidden": -1, "filler": 0}.get(self.builder_config.name)
            return {
                "train": self._generate_examples(range(30)),
                "test": self._generate_examples(range(30, 39), test_label),
                "test_ood": self._generate_examples(range(39, 42)),
            }

        def _generate_examples(self, indices, label=None):
            for i in indices:
                photo = np.asarray(picture(i, i % 3))
                if self.builder_config.name == "float":
                    photo = np.full((8, 8, 1), i % 3 / 4, np.float32)
                yield i, {"photo": photo, "tint": i % 3 if label is None else label}

    folder = tmp_path_factory.mktemp("tfds")
    for config in TFDS_CONFIGS:
        file_format = "array_record" if config == "records" else "tfrecord"
        Tints(data_dir=folder, config=config, file_format=file_format).download_and_prepare()
    return folder


def listed(config, tfds_dir):
    return list_labelled(DataSettings(data=f"tfds:tints/{config}", tfds_dir=str(tfds_dir)), CACHE)


def test_a_tfds_set_is_read_offline_from_its_data_folder(tfds_dir):
    result = in_new_process("prepare", "--data", "tfds:tints/open", "--tfds-dir", tfds_dir, *HEAD)
    assert result.returncode == 0, result.stderr
    assert "not used: test_ood" in result.stderr
    samples = read_table("runs/tints_open/samples.csv")
    assert Counter(row["label"] for row in samples if row["split"] == "test") == dict.fromkeys(
        CLASSES, 3
    )


def test_an_unknown_tfds_name_is_refused(refused, tfds_dir):
    assert "could not provide" in refused("prepare", "--data", "tfds:tnits", "--tfds-dir", tfds_dir)


@pytest.mark.parametrize("config", ["hidden", "filler"])
def test_a_test_split_without_true_labels_is_unlabelled(tfds_dir, config):
    sides = Counter((row.split, bool(row.label)) for row in listed(config, tfds_dir))
    assert sides == {("train", True): 30, ("test", False): 9}


def test_tfds_does_not_ask_googles_bucket(tfds_dir, monkeypatch):
    from tensorflow_datasets.core.utils import gcs_utils

    asked = []
    monkeypatch.setattr(gcs_utils, "exists", asked.append)
    assert len(listed("open", tfds_dir)) == 39
    assert asked == []


def test_float_images_keep_their_values(tfds_dir):
    for row in listed("float", tfds_dir):
        assert (np.asarray(Image.open(row.path)) == CLASSES.index(row.label) / 4).all()


@pytest.mark.skipif("records" not in TFDS_CONFIGS, reason="ArrayRecord is not installed")
def test_array_records_are_read_like_tfrecords(tfds_dir):
    def contents(config):
        return sorted((row.split, row.label, row.digest) for row in listed(config, tfds_dir))

    assert contents("records") == contents("open")


def test_damaged_tfds_images_are_unpacked_again(tfds_dir):
    rows = listed("open", tfds_dir)
    rows[0].path.write_bytes(rows[1].path.read_bytes())
    rows[-1].path.unlink()
    assert listed("open", tfds_dir) == rows
