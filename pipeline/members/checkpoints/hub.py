"""Downloads from huggingface.co. Weights are checked against their hash whenever they are used."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ...backbones import BackboneSpec, Checkpoint
from ...errors import StackfoldError, first_line
from ...utils.log import logger
from . import ranges

WEIGHTS_FILE = "model.safetensors"
NO_SAFETENSORS = (
    f"It has no {WEIGHTS_FILE}. Pickled weights (.bin, .pt) can run code, so they are never read, "
    "and shards are not either. Save the model as one safetensors file."
)
_SHA256 = re.compile("[0-9a-f]{64}")
_CHECK_NAME = "Check the name and the connection. For a private model, run `hf auth login`."


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def resolve(repository: str, revision: str | None, file: str) -> str:
    """The commit that a revision stands for. Offline, the one that `file` was last fetched at."""
    from huggingface_hub import hf_hub_download

    with _downloading(file, repository, _CHECK_NAME):
        return Path(hf_hub_download(repository, file, revision=revision)).parent.name


def fetch(repository: str, commit: str, file: str, again: bool = False) -> Path | None:
    """A small file, from the cache if it is there. `None` if the repository has no such file."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import RemoteEntryNotFoundError

    cached = try_to_load_from_cache(repository, file, revision=commit)
    if cached is not None and not again:  # The cache also remembers that a file does not exist.
        return Path(cached) if isinstance(cached, str) else None
    with _downloading(file, repository, _CHECK_NAME):
        try:
            return Path(hf_hub_download(repository, file, revision=commit, force_download=again))
        except RemoteEntryNotFoundError:
            return None


def download_weights(spec: BackboneSpec) -> Path:
    """An intact copy of the weights: the whole file, or the part of it that the family uses."""
    from filelock import FileLock
    from huggingface_hub import try_to_load_from_cache

    source = spec.checkpoint
    remedy = "Check the connection, or pass --weights with a folder that holds them."
    with _downloading("The weights", source.repository, remedy):
        if part := _cached_part(spec):
            return part
        cached = try_to_load_from_cache(source.repository, WEIGHTS_FILE, revision=source.revision)
        whole = Path(cached) if isinstance(cached, str) else None
        if whole is not None and _is_intact(whole, source):
            return whole
        if whole is not None:
            logger.warning(f"{spec.name}: {whole} is damaged, and is fetched again")
        elif spec.family.unused:
            with FileLock(_own_folder(source) / "lock"):  # Another process may be fetching it.
                part = _cached_part(spec) or _download_part(spec)
            if part is not None:
                return part
        return _download_whole(spec, again=whole is not None)


def _download_whole(spec: BackboneSpec, again: bool) -> Path:
    from huggingface_hub import hf_hub_download

    repository, revision = spec.checkpoint.repository, spec.checkpoint.revision
    logger.info(f"{spec.name}: downloading its weights from huggingface.co/{repository}")
    path = Path(hf_hub_download(repository, WEIGHTS_FILE, revision=revision, force_download=again))
    if not _is_intact(path, spec.checkpoint):
        raise OSError("The file arrived damaged.")
    return path


def _is_intact(path: Path, source: Checkpoint) -> bool:
    """Compare with the hub's hash, which names the file that the cache links to."""
    from huggingface_hub import get_hf_file_metadata

    expected = path.resolve().name
    if not _SHA256.fullmatch(expected):
        # No links, as on Windows, or a copied cache. Ask once, and keep the answer.
        record = _own_folder(source) / "sha256"
        expected = record.read_text(errors="replace") if record.is_file() else ""
        if not _SHA256.fullmatch(expected):
            expected = get_hf_file_metadata(_url(source)).etag or ""
            record.parent.mkdir(parents=True, exist_ok=True)
            record.write_text(expected)
    if _SHA256.fullmatch(expected):
        return sha256(path) == expected
    # A small file may be stored in Git itself, whose hash also covers a header.
    header = f"blob {path.stat().st_size}\0".encode()
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.sha1(header)).hexdigest() == expected


def _cached_part(spec: BackboneSpec) -> Path | None:
    for path in _own_folder(spec.checkpoint).glob("*.safetensors"):
        if sha256(path) == path.stem:
            return path
        logger.warning(f"{spec.name}: {path} is damaged, and is fetched again")
        path.unlink(missing_ok=True)
    return None


def _download_part(spec: BackboneSpec) -> Path | None:
    """Save the tensors in use, under their hash. `None` if the whole file must be fetched."""
    source = spec.checkpoint
    part = ranges.select(_url(source), spec.family.unused)
    if part is None:
        return None
    logger.info(
        f"{spec.name}: downloading the {part.n_bytes / 1e6:,.0f} MB that it uses "
        f"from huggingface.co/{source.repository}"
    )
    unfinished, digest = _own_folder(source) / "unfinished", hashlib.sha256()
    try:
        with unfinished.open("wb") as file:
            for chunk in part.chunks():
                digest.update(chunk)
                file.write(chunk)
        return unfinished.replace(unfinished.with_name(f"{digest.hexdigest()}.safetensors"))
    finally:
        unfinished.unlink(missing_ok=True)


def _url(source: Checkpoint) -> str:
    from huggingface_hub import hf_hub_url

    return hf_hub_url(source.repository, WEIGHTS_FILE, revision=source.revision)


def _own_folder(source: Checkpoint) -> Path:
    """Beside the hub's cache, where it lets libraries keep what they derive from a download."""
    from huggingface_hub import constants

    repository = source.repository.replace("/", "--")
    return Path(constants.HF_ASSETS_CACHE, "stackfold", repository, source.revision)


@contextmanager
def _downloading(what: str, repository: str, remedy: str) -> Iterator[None]:
    from huggingface_hub.errors import RemoteEntryNotFoundError

    try:
        yield
    except Exception as error:  # The hub client passes on the errors of several libraries.
        if isinstance(error, RemoteEntryNotFoundError):
            remedy = f"It has no {what}." if what.endswith(".json") else NO_SAFETENSORS
        raise StackfoldError(
            f"{what} could not be downloaded from huggingface.co/{repository}. {remedy}\n"
            f"({first_line(error)})"
        ) from error
