"""Files that appear whole or not at all, in formats that cannot carry code."""

import csv
import io
import json
import os
import re
import shutil
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any, BinaryIO

import numpy as np
from safetensors import SafetensorError

from ..errors import StackfoldError

DRAFT_SUFFIX = ".part"
#: The folder of a run that holds its locks and drafts, and nothing that a finished run needs.
PRIVATE = ".stackfold"
#: What file managers leave in any folder.
LITTER = frozenset({".DS_Store", "Thumbs.db", "desktop.ini"})
_MOST_INDENTED = 10**6
# A virus scanner, or a command that reads a file, lets go of it within these seconds.
_PAUSES = (0.05, 0.2, 0.75)

# Text that a spreadsheet would run, unless it is just a signed number. Apostrophes are matched
# too, so that text which already begins with one survives the round trip.
_FORMULA = re.compile(r"'*(?![+-](\d+\.?\d*|\.\d+)([eE][+-]?\d+)?\Z)([\t\r]|\s*[=+\-@])")


class DamagedFile(StackfoldError):
    def __init__(self, path: Path, remedy: str = "let 'stackfold run' make it again") -> None:
        super().__init__(path, remedy)

    def __str__(self) -> str:
        path, remedy = self.args
        # A file in a draft goes by the name that it has in the run.
        path = re.sub(rf"{re.escape(PRIVATE)}[/\\]\w+[/\\]", "", str(path))
        return f"{path} is missing or damaged. Restore it from a copy, or {remedy}."


class FileInUse(StackfoldError):
    """Windows lets no one replace or delete a file while a program has it open."""


def change(path: Path, action: Callable[[], object]) -> None:
    """Take an `action` that replaces or deletes `path`, or say that the file is in use."""
    for pause in (*_PAUSES, 0):
        with suppress(PermissionError):
            action()
            return
        time.sleep(pause)
    raise FileInUse(
        f"{path} is open in another program, such as Excel, or is write-protected. "
        "Close it and try again. Nothing has been lost."
    )


def refuse_files_in_use(paths: Iterable[Path]) -> None:
    for path in filter(Path.is_file, paths):
        # This changes nothing, but needs the same access as replacing the file.
        change(path, partial(path.rename, path))


@contextmanager
def atomic(path: Path, sync: bool = True) -> Iterator[BinaryIO]:
    """Write under another name, and rename on success. `sync` also guards against a power cut."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}{DRAFT_SUFFIX}")
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            if sync:
                os.fsync(file.fileno())
        change(path, partial(draft.replace, path))
    except OSError as error:
        if error.errno and error.filename in (None, str(draft)):
            error.filename = str(path)
        raise
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turns every way in which a stored file can fail to parse into `DamagedFile`."""
    try:
        yield
    except StackfoldError:
        raise
    except (
        FileNotFoundError,
        EOFError,
        KeyError,
        TypeError,
        ValueError,
        csv.Error,
        SafetensorError,
    ) as error:
        raise DamagedFile(path) from error


def copy_file(source: Path, target: Path) -> None:
    """For files that carry a checksum, and so need no `sync`."""
    with source.open("rb") as content, atomic(target, sync=False) as file:
        shutil.copyfileobj(content, file, 2**22)


def write_bytes(path: Path, content: bytes | memoryview) -> None:
    with atomic(path) as file:
        file.write(content)


def as_json(value: Any) -> bytes:
    text = json.dumps(value, ensure_ascii=False)
    if len(text) < _MOST_INDENTED:  # Indenting is done in Python, and gives every number a line.
        text = json.dumps(value, indent=2, ensure_ascii=False)
    return text.encode(errors="backslashreplace") + b"\n"


def write_json(path: Path, value: Any) -> None:
    write_bytes(path, as_json(value))


def read_json(path: Path) -> Any:
    with reading(path):
        return json.loads(path.read_bytes())


def write_array(path: Path, array: np.ndarray) -> None:
    # np.save on a real file loses the reason of a failed write, such as a full disk.
    content = io.BytesIO()
    np.save(content, array, allow_pickle=False)
    write_bytes(path, content.getbuffer())


def read_array(path: Path, mapped: bool = False) -> np.ndarray:
    with reading(path):
        return np.load(path, mmap_mode="r" if mapped else None, allow_pickle=False)


def write_rows(stream: IO[str], rows: Iterable[Sequence[object]]) -> None:
    """Write CSV in which text stays text: a would-be formula gets a leading apostrophe."""
    writer = csv.writer(stream)
    for row in rows:
        writer.writerow(f"'{c}" if isinstance(c, str) and _FORMULA.match(c) else c for c in row)


def unescaped(cell: str) -> str:
    """Without the apostrophe that `write_rows` may have added."""
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell


def as_text(file: BinaryIO) -> io.TextIOWrapper:
    return io.TextIOWrapper(file, encoding="utf-8", errors="surrogateescape", newline="")


def write_csv(path: Path, rows: Iterable[Sequence[object]]) -> None:
    with atomic(path) as file:
        write_rows(text := as_text(file), rows)
        text.detach()


def read_rows(path: Path) -> list[tuple[str, ...]]:
    """Read back what `write_csv` wrote."""
    with reading(path), as_text(path.open("rb")) as file:
        rows = [tuple(map(unescaped, row)) for row in csv.reader(file)]
    if len(set(map(len, rows))) != 1 or any("\0" in cell for row in rows for cell in row):
        raise DamagedFile(path)
    return rows


def read_csv(path: Path) -> list[dict[str, str]]:
    header, *rows = read_rows(path)
    return [dict(zip(header, row, strict=True)) for row in rows]
