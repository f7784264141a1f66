"""A backbone's starting weights: from its checkpoint, from the `weights` folder, or at random."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from ... import backbones
from ...backbones import BackboneError, BackboneSpec
from ...errors import StackfoldError
from ...settings.members import NO_WEIGHTS, PRETRAINED
from . import hub
from .pins import WEIGHTS_FILE

if TYPE_CHECKING:
    import keras


def identify(spec: BackboneSpec, weights: str, seed: int) -> str:
    """A name that changes whenever the starting weights do. It needs no download."""
    if weights == NO_WEIGHTS:
        return f"random:{seed}"
    if not spec.checkpoint.repository:
        return spec.checkpoint.revision
    if weights == PRETRAINED:
        return f"{spec.checkpoint.repository}@{spec.checkpoint.revision}"
    return f"sha256:{hub.sha256(_in_weights_folder(spec, Path(weights)))}"


def locate(spec: BackboneSpec, weights: str) -> Path | None:
    """The checkpoint's file, downloaded if need be. `None` only where the user asked for none."""
    if weights == NO_WEIGHTS:
        return None
    if not spec.checkpoint.repository:
        return _in_own_folder(spec)
    if weights == PRETRAINED:
        return hub.download(spec.name, spec.checkpoint, unused=spec.family.unused)
    return _in_weights_folder(spec, Path(weights))


def initialise(
    spec: BackboneSpec, network: keras.Model, size: tuple[int, int], weights: str, seed: int
) -> None:
    """Give its starting weights to a network that `spec.build(size)` made."""
    path = locate(spec, weights)
    if path is None:
        backbones.randomise(spec, network, seed)
        return
    try:
        backbones.load_checkpoint(spec, network, size, path)
    except BackboneError as error:
        raise StackfoldError(str(error)) from error


def _in_own_folder(spec: BackboneSpec) -> Path:
    folder = spec.checkpoint.folder
    if folder is None or not (folder / WEIGHTS_FILE).is_file():
        raise StackfoldError(
            f"The weights of {spec.name} came from a folder, and cannot be found now. "
            "Pass that folder with --backbone."
        )
    path = folder / WEIGHTS_FILE
    if f"sha256:{hub.sha256(path)}" != spec.checkpoint.revision:
        raise StackfoldError(f"{path} changed while it was in use. Run the command again.")
    return path


def _in_weights_folder(spec: BackboneSpec, folder: Path) -> Path:
    repository = spec.checkpoint.repository
    # Backbones may share a checkpoint, as `patches` and `convnext_tiny` do.
    known = backbones.registry().values()
    names = [spec.name, *(other.name for other in known if other.checkpoint == spec.checkpoint)]
    subfolders = (*names, repository, repository.split("/")[-1], ".")
    nested = (folder / subfolder / WEIGHTS_FILE for subfolder in subfolders)
    for path in (*(folder / f"{name}.safetensors" for name in names), *nested):
        if path.is_file():
            return path
    raise StackfoldError(
        f"There are no weights for {spec.name} in {folder}. Download {WEIGHTS_FILE} from "
        f"huggingface.co/{repository} and save it there as {spec.name}.safetensors."
    )
