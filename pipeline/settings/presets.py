"""Builds a `Config` from layers: a run's saved settings, a preset, a file and the flags."""

import re
from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from ..errors import StackfoldError, unknown_name
from .data import DEMO, IN_MEMORY, TFDS_PREFIX
from .schema import NO_WEIGHTS, PRETRAINED, Config, Member, Recipe

Layer = dict[str, Any]

_PATH_SETTINGS = ("data", "images", "tfds_dir", "weights")


def preset_names() -> list[str]:
    files = resources.files("stackfold.configs").iterdir()
    return sorted(file.name.removesuffix(".yaml") for file in files if file.name.endswith(".yaml"))


def requested(flags: Mapping[str, Any], config_file: Path | None = None) -> list[Layer]:
    """What the user asked for, weakest layer first, with absolute paths."""
    layers = [_anchored(flags, Path.cwd())]
    if config_file is not None:
        settings = _parse(config_file.read_bytes(), str(config_file))
        layers.insert(0, _anchored(settings, config_file.absolute().parent))
    return layers


def last_value(layers: list[Layer], setting: str) -> Any:
    return next((layer[setting] for layer in reversed(layers) if setting in layer), None)


def resolve(layers: list[Layer], saved: Config | None = None) -> Config:
    """Apply `layers` over a run's saved settings, or over the default preset for a new run."""
    preset = last_value(layers, "preset")
    state: Layer = saved.model_dump() if saved else {}
    state["keep_size"] = last_value(layers, "image_size") is not None
    if preset is not None or saved is None:
        name = Config.model_fields["preset"].default if preset is None else str(preset)
        if saved and saved.preset != name:
            # Nothing of the old recipe may linger under the new one.
            state = {key: state[key] for key in state if key not in _preset(saved.preset)}
        layers = [_preset(name), *layers]
    for layer in layers:
        state = _apply(state, layer)
    return _validated(state)


def choose_members(config: Config, names: list[str]) -> tuple[Member, ...]:
    """The named members. A backbone that is not among them yet gets the run's recipe."""
    known = {member.name: member for member in config.members}
    recipe = config.model_dump(include=set(Recipe.model_fields))
    return tuple(
        known.get(name) or Member.model_construct(name=name, backbone=name, **recipe)
        for name in dict.fromkeys(name.lower() for name in names)
    )


def _preset(name: str) -> Layer:
    if name not in preset_names():
        raise StackfoldError(unknown_name("preset", name, preset_names()))
    file = resources.files("stackfold.configs") / f"{name}.yaml"
    return {**_parse(file.read_bytes(), f"The preset {name}"), "preset": name}


def _parse(content: bytes, origin: str) -> Layer:
    try:
        settings = YAML(typ="safe", pure=True).load(content)
    except YAMLError as error:
        cause = str(error).split("\n\nTo suppress")[0].replace('in "<byte string>", ', "at ")
        raise StackfoldError(f"{origin} is not valid YAML: {cause}") from error
    if not isinstance(settings, dict | None):
        raise StackfoldError(f"{origin} must hold one 'setting: value' pair on each line.")
    return settings or {}


def _anchored(settings: Mapping[str, Any], folder: Path) -> Layer:
    layer = dict(settings)
    for key in _PATH_SETTINGS:
        value = layer.get(key)
        if not isinstance(value, str) or not value:
            continue
        if key == "weights" and value.lower() in (PRETRAINED, NO_WEIGHTS):
            layer[key] = value.lower()
        elif value not in (DEMO, IN_MEMORY) and not value.startswith(TFDS_PREFIX):
            layer[key] = str((folder / Path(value).expanduser()).resolve())
    if "members" in layer:
        layer["members"] = [_anchored(entry, folder) for entry in _entries(layer["members"])]
    return layer


def _entries(members: Any) -> list[Layer]:
    """Members as mappings with a name. A bare word stands for a backbone."""
    if not isinstance(members, list | tuple):
        raise StackfoldError(
            "The setting 'members' takes a list, as in [mobilenetv2, densenet121]."
        )
    entries = [{"backbone": entry} if isinstance(entry, str) else entry for entry in members]
    for entry in entries:
        if not isinstance(entry, dict):
            raise StackfoldError(f"The member {entry!r} is neither a backbone nor its settings.")
        _refuse_unknown(entry, Member)
        if "backbone" not in entry:
            raise StackfoldError(f"The member {entry!r} needs a 'backbone' setting.")
    backbones = [str(entry["backbone"]).lower() for entry in entries]
    return [
        {"name": backbone, **entry, "backbone": backbone}
        for entry, backbone in zip(entries, backbones, strict=True)
    ]


def _apply(state: Layer, layer: Layer) -> Layer:
    """A layer's top-level settings outrank whatever weaker layers gave single members."""
    _refuse_unknown(layer, Config)
    members = [
        {key: value for key, value in member.items() if key not in layer}
        for member in state.get("members", [])
    ]
    if "members" in layer:
        earlier = {str(member["name"]): member for member in members}
        members = [
            {**earlier.get(str(entry["name"]), {}), **entry} for entry in _entries(layer["members"])
        ]
    return {**state, **layer, "members": members}


def _refuse_unknown(settings: Layer, schema: type[Recipe]) -> None:
    for key in settings:
        if key not in schema.model_fields:
            raise StackfoldError(unknown_name("setting", str(key), schema.model_fields))


def _validated(state: Layer) -> Config:
    recipe = {key: state[key] for key in Recipe.model_fields if key in state}
    members = [{**recipe, **member} for member in state["members"]]
    try:
        return Config(**{**state, "members": members})
    except ValidationError as error:
        problem = error.errors()[0]
        setting = next(part for part in reversed(problem["loc"]) if isinstance(part, str))
        if problem["type"] == "literal_error":
            choices = re.findall(r"'(\w+)'", problem["ctx"]["expected"])
            raise StackfoldError(unknown_name(setting, str(problem["input"]), choices)) from error
        cause = problem["msg"].removeprefix("Value error, ")
        value = "this" if setting == "members" else repr(problem["input"])
        raise StackfoldError(
            f"The setting '{setting}' cannot be {value}: {cause[0].lower()}{cause[1:]}."
        ) from error
