"""Opens runs and bundles of every released format, by converting old ones to the current one.

Format 3 only adds to format 2, with defaults that mean what happened before. So a run of format 2
is read as it is, and gets the new number before a command trains in it.
"""

import atexit
import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from ..store import bundle
from ..store.cache import Cache
from ..store.model import ModelFiles
from ..store.records import FORMAT_VERSION, Provenance
from ..store.run import Run
from ..store.transaction import stamps
from ..utils.hashing import fingerprint
from ..utils.log import logger


def current_run(run: Run) -> Run:
    """The run, converted in place if it is old."""
    if _format_of(run) != FORMAT_VERSION:
        with run.transaction() as draft:
            if _format_of(draft) == 1:  # Another process may have been first.
                from . import format1

                logger.info(f"Converting {run.path} to format {FORMAT_VERSION}, which is done once")
                format1.convert_run(draft)
            draft.update_manifest(format_version=FORMAT_VERSION)
    return run


def readable_run(run: Run) -> Run:
    """The run in a form that can be read. Of a read-only one, a copy is converted in the cache."""
    if _format_of(run) > 1:
        return run
    if os.access(run.path, os.W_OK):
        return current_run(run)

    def convert(folder: Path) -> None:
        run.copy_to(folder)
        current_run(Run(folder))

    state = stamps(run.path, ["run.json", "model", "features"])
    return Run(_converted_copy(fingerprint([str(run.path.resolve()), state]), convert))


def current_bundle(folder: Path) -> tuple[ModelFiles, Provenance]:
    """A bundle is never changed. An old one is converted into the cache, and opened from there."""
    version, manifest = bundle.read_manifest(folder)
    if version > 1:
        return bundle.read_bundle(folder)
    from . import format1

    format1.verify_bundle(folder, manifest)

    def convert(target: Path) -> None:
        logger.info(f"Converting a copy of {folder} to format {FORMAT_VERSION}, in the cache")
        format1.convert_bundle(folder, manifest, target)

    return bundle.read_bundle(_converted_copy(fingerprint(manifest), convert))


def _format_of(run: Run) -> int:
    return int(run.manifest()["format_version"]) if run.recovered().exists() else FORMAT_VERSION


def _converted_copy(key: str, convert: Callable[[Path], None]) -> Path:
    """It is made again if its files have been touched since."""
    from filelock import FileLock

    folder = Cache.default().upgraded_copy(key)
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
    except OSError:  # An old model needed no cache, so it must open without one.
        folder = Path(tempfile.mkdtemp(prefix="stackfold-"), key)
        atexit.register(shutil.rmtree, folder.parent, ignore_errors=True)
    seal = folder.with_suffix(".seal")

    def state() -> str:
        return fingerprint(stamps(folder, ["model", "members", "meta.json", "meta.safetensors"]))

    with FileLock(folder.with_suffix(".lock")):
        if not (seal.is_file() and seal.read_bytes() == state().encode()):
            seal.unlink(missing_ok=True)
            shutil.rmtree(folder, ignore_errors=True)
            convert(folder)
            seal.write_bytes(state().encode())
    return folder
