"""Unpacks a zip file into the cache."""

import shutil
import zipfile
import zlib
from functools import partial
from pathlib import Path, PureWindowsPath

from ...errors import StackfoldError, first_line
from ...utils.hashing import file_digest, fingerprint
from ...utils.log import progress_bar
from .unpacked import refuse_full_disk, refuse_too_large, unpack_once

_ENCRYPTED = 0x1


def unpack_zip(path: Path, encoding: str | None, unpack_to: Path) -> Path:
    """The folder with its files. `encoding` is for names that are not marked as Unicode."""
    try:
        with zipfile.ZipFile(path, metadata_encoding=encoding or "utf-8") as archive:
            entries = [e for e in archive.infolist() if not e.filename.endswith(("/", "\\"))]
            refuse_too_large(path, sum(entry.file_size for entry in entries), len(entries))
            folder = unpack_to / fingerprint([file_digest(path), encoding])
            return unpack_once(folder, partial(_extract, path, archive, entries))
    except (UnicodeError, LookupError) as error:
        raise StackfoldError(
            f"The file names in {path} are not in {encoding or 'UTF-8'}. Unpack it yourself, or "
            "name their encoding with --encoding, such as cp850 for Western Windows."
        ) from error
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise StackfoldError(
            f"{path} is damaged or incomplete ({first_line(error)}). Download it again."
        ) from error
    except (NotImplementedError, FileExistsError, NotADirectoryError) as error:
        raise StackfoldError(
            f"{path} cannot be unpacked ({first_line(error)}). Unpack it yourself, and pass the "
            "folder."
        ) from error


def _extract(
    path: Path, archive: zipfile.ZipFile, entries: list[zipfile.ZipInfo], folder: Path
) -> None:
    """Links become plain files, and no entry is read past the size that it declares."""
    refuse_full_disk(path, sum(entry.file_size for entry in entries), folder)
    if any(entry.flag_bits & _ENCRYPTED for entry in entries):
        raise StackfoldError(f"{path} has a password. Unpack it yourself, and pass the folder.")
    targets = [folder.joinpath(*_parts(path, entry.filename)) for entry in entries]
    with progress_bar(f"Unpacking {path.name}", len(entries), "files") as bar:
        for entry, target in zip(entries, targets, strict=True):
            target.parent.mkdir(parents=True, exist_ok=True)
            with archive.open(entry) as source, target.open("xb") as file:
                shutil.copyfileobj(source, file)
            bar.update()


def _parts(path: Path, name: str) -> tuple[str, ...]:
    """Windows's rules are the stricter: either slash separates, and a drive is a root."""
    entry = PureWindowsPath(name)
    if entry.anchor or any(not p.strip(". ") or PureWindowsPath(p).drive for p in entry.parts):
        raise StackfoldError(
            f"{path} has an entry that would lie outside its folder: {name}. Nothing was unpacked."
        )
    return entry.parts
