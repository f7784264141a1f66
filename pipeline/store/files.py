"""Files that appear whole or not at all, in formats that cannot carry code."""

import csv
import io
import json
import os
import re
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, BinaryIO

import numpy as np
import safetensors.numpy

from ..errors import StackfoldError

DRAFT_SUFFIX = ".part"

# Text that a spreadsheet would run, unless it is just a signed number. Apostrophes are matched
# too, so that text which already begins with one survives the round trip.
_FORMULA = re.compile(r"'*(?![+-](\d+\.?\d*|\.\d+)([eE][+-]?\d+)?\Z)([\t\r]|\s*[=+\-@])")


@contextmanager
def atomic(path: Path) -> Iterator[BinaryIO]:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}{DRAFT_SUFFIX}")
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        if error.errno and error.filename in (None, str(draft)):
            error.filename = str(path)
        raise
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except StackfoldError:
        raise
    except (FileNotFoundError, ValueError, EOFError, safetensors.SafetensorError) as error:
        raise StackfoldError(
            f"{path} is missing or damaged. Restore it from a copy, or train into a new --run."
        ) from error


def write_json(path: Path, value: Any) -> None:
    with atomic(path) as file:
        file.write(
            json.dumps(value, indent=2, ensure_ascii=False).encode(errors="backslashreplace")
        )
        file.write(b"\n")


def read_json(path: Path) -> Any:
    with reading(path):
        return json.loads(path.read_bytes())


def write_array(path: Path, array: np.ndarray) -> None:
    # np.save on a real file loses the reason of a failed write, such as a full disk.
    content = io.BytesIO()
    np.save(content, array, allow_pickle=False)
    with atomic(path) as file:
        file.write(content.getbuffer())


def read_array(path: Path, mapped: bool = False) -> np.ndarray:
    with reading(path):
        return np.load(path, mmap_mode="r" if mapped else None, allow_pickle=False)


def write_arrays(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    with atomic(path) as file:
        file.write(safetensors.numpy.save({k: np.ascontiguousarray(v) for k, v in arrays.items()}))


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    with reading(path):
        return safetensors.numpy.load_file(path)


def write_rows(stream: IO[str], rows: Iterable[Sequence[object]]) -> None:
    """Write CSV in which text stays text: a would-be formula gets a leading apostrophe."""
    writer = csv.writer(stream)
    for row in rows:
        writer.writerow(f"'{c}" if isinstance(c, str) and _FORMULA.match(c) else c for c in row)


def write_csv(path: Path, rows: Iterable[Sequence[object]]) -> None:
    with atomic(path) as file:
        text = io.TextIOWrapper(file, encoding="utf-8", errors="surrogateescape", newline="")
        write_rows(text, rows)
        text.detach()


def read_csv(path: Path) -> list[dict[str, str]]:
    """Read back what `write_csv` wrote."""
    with reading(path), path.open(encoding="utf-8", errors="surrogateescape", newline="") as file:
        header, *rows = (
            [cell.removeprefix("'") if _FORMULA.match(cell) else cell for cell in row]
            for row in csv.reader(file)
        )
        return [dict(zip(header, row, strict=True)) for row in rows]
