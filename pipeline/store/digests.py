"""Remembers the hashes of a data set's files, so that only changed files are read again."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..utils.hashing import file_digest
from .files import DamagedFile
from .tensors import TensorFile, as_array

#: Some file systems round their times to two seconds, so a newer file could change unnoticed.
_SETTLED_SECONDS = 2


@contextmanager
def remembered_digests(file: TensorFile) -> Iterator[Callable[[Path], str]]:
    """Yields a `file_digest` that trusts a file whose path, size, inode and times are as before."""
    before: dict[str, str] = {}
    with suppress(DamagedFile):
        before = json.loads(file.read()["digests"].tobytes())
    now, settled = {}, time.time() - _SETTLED_SECONDS

    def digest_of(path: Path) -> str:
        stat = path.stat()
        stamp = f"{path} {stat.st_size} {stat.st_ino} {stat.st_mtime_ns} {stat.st_ctime_ns}"
        digest = before.get(stamp) or file_digest(path)
        if max(stat.st_mtime, stat.st_ctime) < settled:
            now[stamp] = digest
        return digest

    yield digest_of
    if now != before:
        file.write({"digests": as_array(json.dumps(now).encode())}, sync=False)
