"""Folders in the cache that hold the unpacked images of an archive or a data set."""

import shutil
from collections.abc import Callable
from pathlib import Path

from ...errors import StackfoldError
from ...utils.hashing import file_digest, fingerprint
from ...utils.threads import in_threads

MAX_BYTES = 50 * 10**9
MAX_FILES = 1_000_000


def unpack_once(folder: Path, write: Callable[[Path], None]) -> Path:
    """Have `write` fill `folder`, unless it is just as an earlier call left it.

    The folder appears whole or not at all. Its hash lies beside it, and is written last.
    """
    from filelock import FileLock

    draft, seal, lock = (
        folder.with_name(f"{folder.name}.{end}") for end in ("part", "hash", "lock")
    )
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(lock):
        if seal.is_file() and seal.read_bytes() == _hash_of(folder):
            return folder
        seal.unlink(missing_ok=True)
        for stale in filter(Path.exists, (folder, draft)):
            shutil.rmtree(stale)
        draft.mkdir()
        try:
            write(draft)
            draft.rename(folder)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        seal.write_bytes(_hash_of(folder))
    return folder


def refuse_too_large(source: Path, n_bytes: int, n_files: int) -> None:
    if n_bytes > MAX_BYTES or n_files > MAX_FILES:
        raise StackfoldError(
            f"{source} unpacks to {n_bytes / 1e9:,.1f} GB in {n_files:,} files, and the limit is "
            f"{MAX_BYTES // 10**9} GB in {MAX_FILES:,} files. Unpack it, and pass the folder."
        )


def refuse_full_disk(source: Path, n_bytes: int, target: Path) -> None:
    if n_bytes > (free := shutil.disk_usage(target).free):
        raise StackfoldError(
            f"{source} unpacks to {n_bytes / 1e9:,.1f} GB, and the cache has {free / 1e9:,.1f} GB "
            "free. Run 'stackfold cache clear', or set STACKFOLD_CACHE to a larger disk."
        )


def _hash_of(folder: Path) -> bytes:
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    names = [path.relative_to(folder).as_posix() for path in files]
    return fingerprint([names, list(in_threads(file_digest, files))]).encode()
