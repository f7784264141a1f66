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


def records(path: Path, with_files: bool) -> Iterator[dict[str, Any]]:
    """Each row by column, with Hugging Face's class numbers turned into names."""
    with _opened(path) as file:
        schema = file.schema_arrow
        names = _class_names(schema.metadata or {})
        columns = [field.name for field in schema if with_files or not _holds_files(field)]
        for batch in file.iter_batches(_BATCH, columns=columns):
            for record in batch.to_pylist():
                yield record | {key: names[key].get(record[key]) for key in names}


def file_column(path: Path) -> str | None:
    """The column that holds the images' bytes, if one does."""
    with _opened(path) as file:
        found = [field.name for field in file.schema_arrow if _holds_files(field)]
    return next((name for name in found if name in ("image", "img")), found[0] if found else None)


def unpack(tables: Mapping[str, Path], unpack_to: Path) -> Path:
    """A folder with the images of `tables`, and a JSON Lines table named after each."""

    def write(folder: Path) -> None:
        (folder / "images").mkdir()
        n_bytes = n_files = 0
        for name, path in tables.items():
            stem, column = re.sub(r"\W", "-", name.removesuffix(path.suffix)), file_column(path)
            with (folder / f"{stem}.jsonl").open("w", encoding="utf-8") as table:
                for position, record in enumerate(records(path, with_files=True)):
                    image = f"images/{stem}-{position:07}"
                    cell = record.pop(column or "")
                    if content := cell["bytes"] if isinstance(cell, dict) else cell:
                        n_bytes, n_files = n_bytes + len(content), n_files + 1
                        refuse_too_large(path, n_bytes, n_files)
                        (folder / image).write_bytes(content)
                    cells = {k: v for k, v in record.items() if not isinstance(v, bytes | dict)}
                    table.write(json.dumps(cells | {"image": image}, default=str) + "\n")

    key = fingerprint({name: file_digest(path) for name, path in tables.items()})
    return unpack_once(unpack_to / key, write)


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
    """A number without a name, such as -1, is a hidden label."""
    features = json.loads(metadata.get(b"huggingface", "{}")).get("info", {}).get("features", {})
    return {
        column: dict(enumerate(feature["names"]))
        for column, feature in features.items()
        if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
    }
