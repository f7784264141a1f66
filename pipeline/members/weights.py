"""Finds a backbone's starting weights: on the hub, in a local folder, or nowhere."""

import hashlib
from pathlib import Path

from ..backbones import BackboneSpec
from ..errors import StackfoldError, first_line
from ..settings.schema import NO_WEIGHTS, PRETRAINED
from ..utils.log import logger

_FILE = "model.safetensors"


def identify(spec: BackboneSpec, weights: str, seed: int) -> str:
    """A name that changes whenever the starting weights do. It needs no download."""
    if weights == PRETRAINED:
        return f"{spec.checkpoint.repository}@{spec.checkpoint.revision}"
    if weights == NO_WEIGHTS:
        return f"random:{seed}"
    with _find_local(spec, Path(weights)).open("rb") as file:
        return f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}"


def locate(spec: BackboneSpec, weights: str) -> Path | None:
    """The checkpoint file, downloaded if need be. `None` only where the user asked for none."""
    if weights == NO_WEIGHTS:
        return None
    return _download(spec) if weights == PRETRAINED else _find_local(spec, Path(weights))


def _find_local(spec: BackboneSpec, folder: Path) -> Path:
    repository = spec.checkpoint.repository
    subfolders = (spec.name, repository, repository.split("/")[-1], ".")
    for path in (folder / f"{spec.name}.safetensors", *(folder / s / _FILE for s in subfolders)):
        if path.is_file():
            return path
    raise StackfoldError(
        f"There are no weights for {spec.name} in {folder}. Download {_FILE} from "
        f"huggingface.co/{repository} and save it there as {spec.name}.safetensors."
    )


def _download(spec: BackboneSpec) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    repository, revision = spec.checkpoint.repository, spec.checkpoint.revision
    cached = try_to_load_from_cache(repository, _FILE, revision=revision)
    if isinstance(cached, str):
        return Path(cached)
    logger.info(f"{spec.name}: downloading its weights from huggingface.co/{repository}")
    try:
        return Path(hf_hub_download(repository, _FILE, revision=revision))
    except Exception as error:  # The hub client passes on the errors of several libraries.
        raise StackfoldError(
            f"The weights could not be downloaded from huggingface.co/{repository}. "
            "Check the connection, or pass --weights with a folder that holds them.\n"
            f"({first_line(error)})"
        ) from error
