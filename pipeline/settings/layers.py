"""A layer is what one source says of the settings: a preset, a config file or the flags."""

import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from .. import backbones
from ..errors import StackfoldError, unknown_name
from .data import DEMO, IN_MEMORY, TFDS_PREFIX
from .members import HUB_PREFIX, NO_WEIGHTS, PRETRAINED, Member

Layer = dict[str, Any]

_PATH_SETTINGS = ("data", "images", "tfds_dir", "weights", "marks")


def requested(flags: Mapping[str, Any], config_file: Path | None = None) -> list[Layer]:
    """What the user asked for, weakest layer first, with absolute paths."""
    layers = [anchored(flags, Path.cwd())]
    if config_file is not None:
        settings = parse_file(config_file.read_bytes(), str(config_file))
        layers.insert(0, anchored(settings, config_file.absolute().parent))
    return layers


def merged(layers: list[Layer]) -> Layer:
    return {name: value for layer in layers for name, value in layer.items()}


def parse_yaml(content: bytes | str, origin: str) -> Any:
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    try:
        return YAML(typ="safe", pure=True).load(content)
    except YAMLError as error:
        cause = re.sub(r'in "<\w+ string>", ', "at ", str(error).split("\n\nTo suppress")[0])
        raise StackfoldError(f"{origin} is not valid YAML: {cause}") from error


def parse_file(content: bytes, origin: str) -> Layer:
    settings = parse_yaml(content, origin)
    if not isinstance(settings, dict | None):
        raise StackfoldError(f"{origin} must hold one 'setting: value' pair on each line.")
    return settings or {}


def anchored(settings: Mapping[str, Any], folder: Path) -> Layer:
    """With paths taken from `folder`, and each member as a mapping that has a name."""
    layer = {k: os.fspath(v) if isinstance(v, os.PathLike) else v for k, v in settings.items()}
    for name in _PATH_SETTINGS:
        value = layer.get(name)
        if not isinstance(value, str) or not value:
            continue
        if name == "weights" and value.lower() in (PRETRAINED, NO_WEIGHTS):
            layer[name] = value.lower()
        elif value not in (DEMO, IN_MEMORY) and not value.startswith(TFDS_PREFIX):
            layer[name] = _absolute(value, folder)
    if "members" in layer:
        if not isinstance(layer["members"], list | tuple):
            raise StackfoldError(
                "The setting 'members' takes a list, as in [mobilenetv2, densenet121]."
            )
        layer["members"] = [member_entry(entry, folder) for entry in layer["members"]]
    return layer


def member_entry(entry: Any, folder: Path) -> Layer:
    """A bare word stands for a backbone, after which the member is named."""
    if isinstance(entry, str | os.PathLike):
        entry = {"backbone": entry}
    if not isinstance(entry, Mapping):
        raise StackfoldError(f"The member {entry!r} is neither a backbone nor its settings.")
    refuse_unknown(entry, Member.model_fields)
    if "backbone" not in entry:
        raise StackfoldError(f"The member {entry!r} needs a 'backbone' setting.")
    backbone = str(entry["backbone"])
    is_word = re.fullmatch(r"[\w-]*", backbone)
    if is_word and (
        backbone.lower() in backbones.registry() or not _is_checkpoint(folder / backbone)
    ):
        backbone = backbone.lower()
    elif not backbone.startswith(HUB_PREFIX):
        backbone = _absolute(backbone, folder)
    stem = re.split(r"[/\\]", backbone)[-1].split("@")[0].lower().removesuffix(".onnx")
    name = re.sub(r"[^a-z0-9_]+", "-", stem).strip("-_")[:64] or "member"
    return {"name": name, **anchored(entry, folder), "backbone": backbone}


def refuse_unknown(settings: Mapping[str, Any], known: Collection[str]) -> None:
    for name in settings:
        if name not in known:
            raise StackfoldError(unknown_name("setting", str(name), known))


def _is_checkpoint(folder: Path) -> bool:
    return (folder / "config.json").is_file()


def _absolute(path: str, folder: Path) -> str:
    return str((folder / Path(path).expanduser()).resolve())
