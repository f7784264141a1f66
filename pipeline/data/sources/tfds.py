"""Reads a TensorFlow Datasets set, by unpacking its images into files once."""

import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from filelock import FileLock

from ...errors import StackfoldError, first_line
from ...utils import environment
from ...utils.hashing import fingerprint
from ...utils.log import native_logs_hidden, progress_bar
from ..dataset import Row
from .names import split_named


def read_tfds(name: str, data_dir: str | None, unpack_to: Path) -> list[Row]:
    """Hidden labels are empty. A labelled split with an unusual name joins training."""
    environment.set_defaults()
    with native_logs_hidden():
        import tensorflow  # noqa: F401  (TFDS would import it later, noisily)
        import tensorflow_datasets as tfds

    # TFDS would otherwise ask Google's bucket about every set, even one that is already here.
    tfds.core.utils.gcs_utils._is_gcs_disabled = True
    try:
        builder = tfds.builder(name, data_dir=data_dir)
        if not builder.is_prepared():
            with redirect_stdout(sys.stderr):
                builder.download_and_prepare()
    except Exception as error:  # Each set's own builder decides what it raises.
        raise StackfoldError(
            f"TensorFlow Datasets could not provide '{name}'. Check the name, the connection and "
            f"--tfds-dir.\n({first_line(error)})"
        ) from error

    info = builder.info
    keys = info.supervised_keys or ("image", "label")
    features = [dict(info.features.items()).get(str(key)) for key in keys]
    if not (
        len(features) == 2
        and isinstance(features[0], tfds.features.Image)
        and isinstance(features[1], tfds.features.ClassLabel)
    ):
        raise StackfoldError(f"'{name}' does not pair each image with one class label.")

    shards = [path for split in info.splits.values() for path in split.filepaths]
    folder = unpack_to / fingerprint([(str(path), path.stat().mtime) for path in shards])
    rows = []
    for split in sorted(info.splits):
        labels = _unpack(builder, split, keys, folder / split)
        if not split_named(split) and max(labels, default=-1) < 0:
            continue
        for position, label in enumerate(labels):
            text = features[1].int2str(label) if label >= 0 else ""
            path = folder / split / f"{position:07}"
            rows.append(Row(f"{split}/{path.name}", path, text, split=split_named(split) or ""))
    return rows


def _unpack(builder: Any, split: str, keys: tuple[str, str], folder: Path) -> list[int]:
    """Write a split's images as they are encoded, so that Pillow decodes them like any other."""
    import tensorflow_datasets as tfds

    image_key, label_key = keys
    index = folder / "labels.json"
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "lock"):
        if not index.exists():
            with native_logs_hidden():
                examples = builder.as_dataset(
                    split=split, decoders={image_key: tfds.decode.SkipDecoding()}
                )
            labels: list[int] = []
            with progress_bar(f"Unpacking {split}", len(examples), "images") as bar:
                for example in examples:
                    (folder / f"{len(labels):07}").write_bytes(example[image_key].numpy())
                    labels.append(int(example[label_key]))
                    bar.update()
            draft = folder / "labels.part"
            draft.write_text(json.dumps(labels), encoding="utf-8")
            draft.replace(index)
    return json.loads(index.read_text(encoding="utf-8"))
