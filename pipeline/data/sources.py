"""Lists the images that `--data`, or the arguments of `predict`, stand for."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from stackfold.config import DEMO, TFDS_PREFIX, DataSettings
from stackfold.data.dataset import Row, file_digest
from stackfold.data.decode import in_threads
from stackfold.data.demo import read_demo
from stackfold.data.folders import image_files, read_folder
from stackfold.data.tables import TABLE_SUFFIXES, read_table
from stackfold.data.tfds import read_tfds
from stackfold.errors import StackfoldError


def data_name(data: str) -> str:
    """What to call a run on this data."""
    if data == DEMO:
        return "demo"
    if data.startswith(TFDS_PREFIX):
        return re.sub(r"[^\w.-]+", "_", data.removeprefix(TFDS_PREFIX))
    path = Path(data)
    return path.name if path.is_dir() else path.stem


def list_labelled(settings: DataSettings, unpack_to: Path) -> list[Row]:
    path = Path(settings.data)
    if settings.data == DEMO:
        rows = read_demo()
    elif settings.data.startswith(TFDS_PREFIX):
        rows = read_tfds(settings.data.removeprefix(TFDS_PREFIX), settings.tfds_dir, unpack_to)
    elif path.is_dir():
        rows = read_folder(path)
    elif path.is_file():
        rows = read_table(path, settings)
    else:
        raise StackfoldError(f"{path} does not exist. --data takes a folder, a table or tfds:NAME.")
    return list(in_threads(lambda row: replace(row, digest=file_digest(row.path)), rows))


def list_unlabelled(paths: Sequence[Path], settings: DataSettings) -> list[Row]:
    rows = []
    for path in paths:
        if path.is_dir():
            rows += [Row(str(file), file) for file in image_files(path)]
        elif path.suffix.lower() in TABLE_SUFFIXES:
            rows += read_table(path, settings, labelled=False)
        else:
            rows.append(Row(str(path), path))
    if not rows:
        raise StackfoldError(f"There are no images in {', '.join(map(str, paths))}.")
    return rows
