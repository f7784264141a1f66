"""Translates between `StackClassifier`'s parameters and a run's settings."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from ..errors import StackfoldError
from ..members.own import ALREADY_BUILT, KerasMember
from ..settings import presets
from ..settings.config import Config
from ..settings.data import IN_MEMORY, DataSettings
from ..settings.layers import Layer, requested
from ..settings.members import NO_WEIGHTS, OWN_BACKBONE
from ..store.model import ModelFiles
from ..tasks import ORDINAL
from .request import settings_of

#: What a `KerasMember` is, whatever the other members are.
_OF_OWN_MEMBERS = {
    "backbone": OWN_BACKBONE,
    "depth": "full",
    "head": "auto",
    "head_start": "random",
    "weights": NO_WEIGHTS,
    "shrink": 1.0,
}
#: These name the columns of a DataFrame.
_OF_COLUMNS = {"image_column", "label_column", "group"}
#: `fit` takes all of its images, as they are.
_FOR_COMMANDS = {*DataSettings.model_fields, "test_size"} - _OF_COLUMNS - {"task", "grades"}


def to_layers(parameters: Mapping[str, Any]) -> list[Layer]:
    """`settings` is like a config file, and the other parameters are like flags."""
    flags = {name: value for name, value in parameters.items() if value is not None}
    settings = dict(flags.pop("settings", {}))
    if settings.get("test_size") == 0:
        del settings["test_size"]
    if unused := [name for name in settings if name in _FOR_COMMANDS and settings[name]]:
        raise StackfoldError(
            f"The setting '{unused[0]}' is only for the commands. fit trains on all of X."
        )
    if flags.get("preset", settings.get("preset")) != settings.get("preset", flags.get("preset")):
        raise StackfoldError(
            f"preset is '{flags['preset']}', but settings has '{settings['preset']}'. Keep one, "
            "as with set_params(settings=None)."
        )
    if not isinstance(flags.get("learner", ""), str):
        del flags["learner"]
    if "backbones" in flags:
        flags["members"] = [_entry(member, settings) for member in as_list(flags.pop("backbones"))]
    return requested(settings) + requested({**flags, "data": IN_MEMORY, "test_size": 0})


def from_config(config: Config, own: Sequence[KerasMember]) -> dict[str, Any]:
    """Parameters that train the same again, and in which `set_params` overrides what was saved."""
    config = config.with_members(config.trainable_members)
    left_out = _FOR_COMMANDS | _OF_COLUMNS - (set() if config.data.group_column else {"group"})
    settings = {k: v for k, v in presets.overrides(config).items() if k not in left_out}
    by_name = {member.name: member for member in own}
    backbones = None
    if by_name:
        backbones = [
            by_name.get(member.name) or {"backbone": member.backbone, "name": member.name}
            for member in config.members
        ]
    if "members" in settings:
        # They would hide the members of another preset, so a change of preset must be noticed.
        settings["preset"] = config.preset
    return {"preset": config.preset, "backbones": backbones, "settings": settings or None}


def config_of_bundle(files: ModelFiles) -> Config:
    """A bundle has no settings, so these are read off its records."""
    stack = files.record().stack
    members = [settings_of(files.member(name).record) for name in stack.inputs]
    seed = files.member(stack.inputs[0]).record.seed
    meta: dict[str, Any] = {"learner": stack.learner, "image_features": stack.image_features}
    meta["grades"] = stack.classes if stack.goal.task == ORDINAL else ()
    return presets.resolve([{**meta, **stack.goal.model_dump(), "seed": seed, "members": members}])


def as_list(members: Any) -> list[Any]:
    return list(members) if isinstance(members, list | tuple) else [members]


def _entry(member: Any, settings: Layer) -> Any:
    """A member as a config file would list it."""
    if isinstance(member, KerasMember):
        for name in member.settings.keys() & _OF_OWN_MEMBERS.keys():
            if member.settings[name] != _OF_OWN_MEMBERS[name]:
                raise StackfoldError(
                    f"A KerasMember is built anew and trained whole, so it has no setting '{name}'."
                )
        # Its statistics may start from nothing, so they learn unless they are said to be frozen.
        batch_norm = settings.get("batch_norm", "trained")
        return {"name": member.name, "batch_norm": batch_norm, **member.settings, **_OF_OWN_MEMBERS}
    if hasattr(member, "weights"):
        raise StackfoldError(ALREADY_BUILT)
    if callable(member):
        raise StackfoldError(
            "Pass a builder as KerasMember(build, input_range=(0, 1)), with its range."
        )
    return os.fspath(member) if isinstance(member, os.PathLike) else member
