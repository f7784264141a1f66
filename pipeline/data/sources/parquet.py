"""Reads Parquet tables, and unpacks those that hold the images themselves, as Hugging Face's do."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ...errors import StackfoldError, first_line
from ...utils.hashing import file_digest, fingerprint
from .unpacked import refuse_too_large, unpack_once

_BATCH = 256


def records(path: Path) -> Iterator[dict[str, Any]]:
    """Each row by column. A class is given by its name, and an image by the path stored with it."""
    with _opened(path) as file:
        schema = file.schema_arrow
        names = _class_names(schema.metadata or {})
        images = [field.name for field in schema if _holds_files(field)]
        columns = [f"{name}.path" if name in images else name for name in schema.names]
        for batch in file.iter_batches(_BATCH, columns=columns):
            for record in batch.to_pylist():
                named = {key: _named(record[key], names[key]) for key in names.keys() & record}
                yield dict.fromkeys(images) | record | named


def file_column(path: Path) -> str | None:
    """The column that holds the images' bytes, if one does. Hugging Face may store only paths."""
    with _opened(path) as file:
        found = [field.name for field in file.schema_arrow if _holds_files(field)]
    name = next((name for name in found if name in ("image", "img")), found[0] if found else None)
    return name if name and any(_contents(path, name)) else None


def unpacked_name(table: str, position: int) -> str:
    stem = re.sub(r"\W", "-", table.rpartition(".")[0])
    return f"images/{stem}-{position:07}"


def unpack(tables: Mapping[str, Path], unpack_to: Path) -> Path:
    """A folder with the images of `tables`, each under its `unpacked_name`."""

    def write(folder: Path) -> None:
        (folder / "images").mkdir()
        n_bytes = n_files = 0
        for name, path in tables.items():
            for position, content in enumerate(_contents(path, file_column(path) or "")):
                if content:
                    n_bytes, n_files = n_bytes + len(content), n_files + 1
                    refuse_too_large(path, n_bytes, n_files)
                    (folder / unpacked_name(name, position)).write_bytes(content)

    key = fingerprint({name: file_digest(path) for name, path in tables.items()})
    return unpack_once(unpack_to / key, write)


def _contents(path: Path, column: str) -> Iterator[bytes | None]:
    with _opened(path) as file:
        for batch in file.iter_batches(_BATCH, columns=[column]):
            for cell in batch.column(0).to_pylist():
                yield cell["bytes"] if isinstance(cell, dict) else cell


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            yield file
    except (pyarrow.ArrowException, OSError) as error:
        raise StackfoldError(
            f"{path} is not a readable Parquet file ({first_line(error)})."
        ) from error


def _holds_files(field: Any) -> bool:
    return bool(re.match(r"(struct<.*\bbytes: )?(large_)?binary", str(field.type)))


def _class_names(metadata: Mapping[bytes, bytes]) -> dict[str, dict[int, str]]:
    """For each column of class numbers, or of lists of them."""
    features = json.loads(metadata.get(b"huggingface", "{}")).get("info", {}).get("features", {})
    found = {}
    for column, feature in features.items():
        inner = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        if isinstance(inner, dict) and inner.get("_type") == "ClassLabel":
            found[column] = dict(enumerate(inner["names"]))
    return found


def _named(cell: Any, names: dict[int, str]) -> Any:
    """A number without a name, such as -1, is a hidden label."""
    if isinstance(cell, list):
        return [names[number] for number in cell if number in names]
    return names.get(cell)
