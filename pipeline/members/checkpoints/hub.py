"""Downloads from huggingface.co. Weights are checked against their hash whenever they are used."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ...backbones import Checkpoint
from ...errors import StackfoldError, first_line
from ...utils.log import logger, progress_bar
from . import parts, transfer
from .pins import PINS, WEIGHTS_FILE

NO_SAFETENSORS = (
    f"It has no {WEIGHTS_FILE}. Pickled weights (.bin, .pt) can run code, so they are never read, "
    "and shards are not either. Save the model as one safetensors file."
)
_HASH = re.compile("[0-9a-f]{40,64}")
_GIT_HASH_LENGTH = 40
_WEIGHTS = "The weights"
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


def download(
    title: str, source: Checkpoint, file: str = WEIGHTS_FILE, unused: tuple[str, ...] = ()
) -> Path:
    """An intact copy of a checkpoint's weights or of a pinned file, from a cache if possible.

    Tensors whose names start with `unused` are left out where the hash of the rest is pinned.
    The hub knows only the hash of a whole file, so no other part could be checked.
    """
    from filelock import FileLock

    pins = PINS.get(f"{source.repository}@{source.revision}", {})
    unused = unused if (file, *unused) in pins else ()
    pin = pins.get((file, *unused), "")
    remedy = "Check the connection. To train without one, pass --weights with a folder of them."
    with _downloading(_WEIGHTS if file == WEIGHTS_FILE else file, source.repository, remedy):
        found = _own_copy(source, pin) or _clients_copy(source, file, pins.get((file,), ""))
        if found:
            return found
        with FileLock(_own_folder(source) / "lock"):  # Another process may be fetching it.
            return _own_copy(source, pin) or _download(title, source, file, unused, pin)


def _own_copy(source: Checkpoint, pin: str) -> Path | None:
    """An earlier download, which is named after the hash that it was held to."""
    for path in _own_folder(source).glob(f"{pin or '[0-9a-f]' * _GIT_HASH_LENGTH}*"):
        if _has_hash(path, path.stem):
            return path
        logger.warning(f"{path} is damaged, and is fetched again")
        path.unlink(missing_ok=True)
    return None


def _clients_copy(source: Checkpoint, file: str, pin: str) -> Path | None:
    """The whole file, if `hf download` or another library has fetched it and it is intact."""
    from huggingface_hub import try_to_load_from_cache

    cached = try_to_load_from_cache(source.repository, file, revision=source.revision)
    if not isinstance(cached, str):
        return None
    path, record = Path(cached), _own_folder(source) / "sha256"
    if pin:
        return path if _has_hash(path, pin) else None
    # A hash that is at hand saves asking the hub, which cannot be done offline.
    if record.is_file() and _has_hash(path, record.read_text("ascii", "replace")):
        return path
    if path.is_symlink() and _has_hash(path, path.readlink().name):
        return path
    record.parent.mkdir(parents=True, exist_ok=True)
    expected = transfer.metadata(_url(source, file)).etag or ""
    record.write_text(expected, "ascii")
    return path if _has_hash(path, expected) else None


def _download(title: str, source: Checkpoint, file: str, unused: tuple[str, ...], pin: str) -> Path:
    url = _url(source, file)
    remote = transfer.metadata(url)
    expected = pin or remote.etag or ""
    if not (remote.size and _HASH.fullmatch(expected)):
        raise OSError("The server does not give the file's size and hash.")
    part = parts.select(url, unused) if unused else parts.Part(url, b"", [(0, remote.size)])
    size = round(part.n_bytes / 1e6)
    logger.info(f"{title}: downloading {size:,} MB from huggingface.co/{source.repository}")
    # What has arrived stays, so that the next command carries on from there.
    unfinished = _own_folder(source) / f"unfinished-{expected[:16]}"
    for _ in range(2):
        with unfinished.open("ab") as output, progress_bar(title, size, "MB") as bar:
            for chunk in part.chunks(output.tell()):
                output.write(chunk)
                bar.update(min(output.tell() / 1e6, size) - bar.n)
        if _has_hash(unfinished, expected):
            return unfinished.replace(unfinished.with_name(expected))
        unfinished.unlink()
    raise OSError("The file arrived damaged, twice.")


def _has_hash(path: Path, expected: str) -> bool:
    if len(expected) != _GIT_HASH_LENGTH:
        return sha256(path) == expected
    # A small file may be stored in Git itself, whose hash also covers a header.
    header = f"blob {path.stat().st_size}\0".encode()
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.sha1(header)).hexdigest() == expected


def _url(source: Checkpoint, file: str) -> str:
    from huggingface_hub import hf_hub_url

    return hf_hub_url(source.repository, file, revision=source.revision)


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
            remedy = NO_SAFETENSORS if what == _WEIGHTS else f"It has no {what}."
        raise StackfoldError(
            f"{what} could not be downloaded from huggingface.co/{repository}. {remedy}\n"
            f"({first_line(error)})"
        ) from error
