"""Finds the backbone that a name, a repository on huggingface.co or a folder stands for."""

import json
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from ... import backbones
from ...backbones import BackboneError, BackboneSpec, Checkpoint
from ...errors import StackfoldError, unknown_name
from ...utils.log import logger
from . import hub
from .pins import WEIGHTS_FILE

HUB_PREFIX = "hf:"
_CONFIG, _PREPROCESSOR = "config.json", "preprocessor_config.json"
_ON_HUB = re.compile(r"(?P<repository>[\w.-]+/(?P<name>[\w.-]+))(@(?P<revision>\S+))?")


def find(backbone: str) -> BackboneSpec:
    """The spec for a registered name, `hf:OWNER/NAME[@REVISION]` or a folder's absolute path.

    Of a checkpoint only JSON files are read, and none of its code is run. Its spec is named after
    the last part of the repository or the path.
    """
    if backbone in backbones.registry():
        return backbones.registry()[backbone]
    try:
        if backbone.startswith(HUB_PREFIX):
            return _from_hub(backbone.removeprefix(HUB_PREFIX))
        if Path(backbone).is_absolute():
            return _from_folder(Path(backbone))
    except BackboneError as error:
        raise StackfoldError(f"{backbone} cannot be a backbone. {error}") from error
    message = unknown_name("backbone", backbone, backbones.registry())
    if _ON_HUB.fullmatch(backbone):
        message += f" For a model on huggingface.co, write {HUB_PREFIX}{backbone}."
    raise StackfoldError(message)


def _from_hub(address: str) -> BackboneSpec:
    match = _ON_HUB.fullmatch(address)
    if match is None:
        raise BackboneError(f"Write {HUB_PREFIX}OWNER/NAME, or {HUB_PREFIX}OWNER/NAME@REVISION.")
    repository = match["repository"]
    commit = hub.resolve(repository, match["revision"], _CONFIG)

    def read(file: str) -> dict[str, Any] | None:
        try:
            return _read_json(hub.fetch(repository, commit, file))
        except BackboneError:  # The cached copy may be damaged.
            return _read_json(hub.fetch(repository, commit, file, again=True))

    return _declare(match["name"], Checkpoint(repository, commit), read)


def _from_folder(folder: Path) -> BackboneSpec:
    if not folder.is_dir():
        raise BackboneError(f"Name a folder that holds {_CONFIG} and {WEIGHTS_FILE}.")
    # The configuration comes first, so that another architecture is refused before any hashing.
    spec = _declare(
        folder.name, Checkpoint("", "", folder=folder), lambda file: _read_json(folder / file)
    )
    weights = folder / WEIGHTS_FILE
    if not weights.is_file():
        raise BackboneError(hub.NO_SAFETENSORS)
    revision = f"sha256:{hub.sha256(weights)}"
    return replace(spec, checkpoint=replace(spec.checkpoint, revision=revision))


def _declare(
    name: str, checkpoint: Checkpoint, read: Callable[[str], dict[str, Any] | None]
) -> BackboneSpec:
    config = read(_CONFIG)
    if config is None:
        raise BackboneError(f"It has no {_CONFIG}, which transformers or timm saves with a model.")
    spec = backbones.from_config(name, config, checkpoint)
    # timm keeps the mean and std in config.json.
    preprocessor = {} if "architecture" in config else read(_PREPROCESSOR)
    mean, std = backbones.read_normalisation(config, preprocessor or {})
    if preprocessor is None:
        logger.info(f"{name}: no {_PREPROCESSOR}, so using the usual mean {mean} and std {std}")
    return replace(spec, checkpoint=replace(checkpoint, mean=mean, std=std))


def _read_json(path: Path | None) -> dict[str, Any] | None:
    if path is None or not path.is_file():
        return None
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise BackboneError(f"Its {path.name} is not valid JSON ({error}).") from error
    if not isinstance(content, dict):
        raise BackboneError(f"Its {path.name} holds no JSON object.")
    return content
