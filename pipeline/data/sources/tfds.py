"""Reads a TensorFlow Datasets set, by unpacking its images into files once."""

import io
import json
import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ...errors import StackfoldError, first_line, some
from ...utils.environment import library_defaults
from ...utils.hashing import fingerprint
from ...utils.log import logger, native_logs_hidden, progress_bar
from ..dataset import TEST, TRAIN, VALIDATION, Row
from .names import split_mentioned, split_named
from .unpacked import unpack_once

_LABELS = "labels.json"


def read_tfds(name: str, data_dir: str | None, unpack_to: Path) -> list[Row]:
    """Hidden labels are empty. Further splits, such as test_ood, are not read."""
    builder = _prepared_builder(name, data_dir)
    info, keys = builder.info, _image_and_label_keys(name, builder.info)
    shards = [path for split in info.splits.values() for path in split.filepaths]
    folder = unpack_to / fingerprint([(str(path), path.stat().mtime) for path in shards])
    roles = _roles(sorted(info.splits))
    if further := sorted(info.splits.keys() - roles.keys()):
        logger.info(f"These further splits of {name} are not used: {some(further)}.")
    rows = []
    for split, role in roles.items():
        unpack_once(folder / split, partial(_unpack, builder, split, keys))
        labels = json.loads((folder / split / _LABELS).read_text(encoding="utf-8"))
        # Some sets hide their test labels behind the first class.
        if role in (TEST, VALIDATION) and len(labels) > 1 and len(set(labels)) == 1:
            labels = [-1] * len(labels)
        if not role and max(labels, default=-1) < 0:
            continue
        for position, label in enumerate(labels):
            path = folder / split / f"{position:07}"
            text = info.features[keys[1]].int2str(label) if label >= 0 else ""
            rows.append(Row(f"{split}/{path.name}", path, text, split=role))
    return rows


def _roles(splits: list[str]) -> dict[str, str]:
    """What each split that is used is for. An unusual name counts only where no usual one does."""
    roles = {split: role for split in splits if (role := split_named(split))}
    mentioned = {split: split_mentioned(split) for split in splits}
    for wanted in ({TRAIN}, {TEST, VALIDATION}):
        if not wanted & set(roles.values()):
            roles |= {split: role for split, role in mentioned.items() if role in wanted}
    if TRAIN not in roles.values():
        roles |= {split: "" for split, role in mentioned.items() if not role}
    return dict(sorted(roles.items()))


def _prepared_builder(name: str, data_dir: str | None) -> Any:
    with library_defaults(), native_logs_hidden():
        import tensorflow  # noqa: F401  (TFDS would import it later, noisily)
        import tensorflow_datasets as tfds

    try:
        # From 4.9.10 on, TFDS no longer asks Google's bucket about a set by itself.
        builder = tfds.builder(name, data_dir=data_dir)
        if not builder.is_prepared():
            with redirect_stdout(sys.stderr):
                builder.download_and_prepare()
    except Exception as error:  # Each set's own builder decides what it raises.
        raise StackfoldError(
            f"TensorFlow Datasets could not provide '{name}'. Check the name, the connection and "
            f"--tfds-dir.\n({first_line(error)})"
        ) from error
    return builder


def _image_and_label_keys(name: str, info: Any) -> tuple[str, str]:
    import tensorflow_datasets as tfds

    keys = info.supervised_keys or ("image", "label")
    features = [dict(info.features.items()).get(str(key)) for key in keys]
    if not (
        len(features) == 2
        and isinstance(features[0], tfds.features.Image)
        and isinstance(features[1], tfds.features.ClassLabel)
    ):
        found = " and ".join(type(feature).__name__ for feature in features if feature is not None)
        raise StackfoldError(
            f"'{name}' does not pair each Image with one ClassLabel: it has {found or 'neither'}."
        )
    return keys


def _unpack(builder: Any, split: str, keys: tuple[str, str], folder: Path) -> None:
    """Write a split's images as they are encoded, so that they are decoded like any other."""
    is_float = builder.info.features[keys[0]].np_dtype == np.float32
    labels: list[int] = []
    with progress_bar(
        f"Unpacking {split}", builder.info.splits[split].num_examples, "images"
    ) as bar:
        for content, label in _examples(builder, split, keys):
            (folder / f"{len(labels):07}").write_bytes(_as_tiff(content) if is_float else content)
            labels.append(label)
            bar.update()
    (folder / _LABELS).write_text(json.dumps(labels), encoding="utf-8")


def _examples(builder: Any, split: str, keys: tuple[str, str]) -> Iterator[tuple[bytes, int]]:
    import tensorflow_datasets as tfds

    image, label = keys
    decoders = {image: tfds.decode.SkipDecoding()}
    file_format = builder.info.file_format or tfds.core.FileFormat.TFRECORD
    try:
        with library_defaults(), native_logs_hidden():
            if file_format == tfds.core.FileFormat.TFRECORD:
                examples = builder.as_dataset(split=split, decoders=decoders).as_numpy_iterator()
            else:
                examples = builder.as_data_source(split=split, decoders=decoders)
        for example in examples:
            yield bytes(example[image]), int(example[label])
    except Exception as error:  # Each file format has its own reader, with its own errors.
        raise StackfoldError(
            f"The {file_format.value} files of '{builder.name}' in {builder.data_dir} cannot be "
            f"read ({first_line(error)}). Delete them, and prepare the set again as tfrecord."
        ) from error


def _as_tiff(content: bytes) -> bytes:
    """TFDS stores a float image as a PNG, with the four bytes of each value as its channels."""
    values = np.asarray(Image.open(io.BytesIO(content))).view("<f4")[..., 0]
    Image.fromarray(values).save(tiff := io.BytesIO(), "TIFF")
    return tiff.getvalue()
