"""Builds a `Config` from layers: a run's saved settings, a preset, a file and the flags."""

from importlib import resources
from pathlib import Path

from ..errors import StackfoldError, unknown_name
from .config import DEFAULT_PRESET, SETTING_NAMES, Config, pick
from .layers import Layer, anchored, member_entry, merged, parse_file, refuse_unknown
from .members import Member


def preset_names() -> list[str]:
    files = resources.files("stackfold.configs").iterdir()
    return sorted(file.name.removesuffix(".yaml") for file in files if file.name.endswith(".yaml"))


def resolve(layers: list[Layer], saved: Config | None = None) -> Config:
    """Apply `layers` over a run's saved settings, or over the default preset for a new run."""
    preset = merged(layers).get("preset")
    state = saved.flat() if saved else {}
    if preset is not None or saved is None:
        name = str(preset or DEFAULT_PRESET)
        if saved and saved.preset != name:
            # Nothing of the old preset may linger under the new one.
            state = {key: state[key] for key in state.keys() - _preset(saved.preset).keys()}
        layers = [_preset(name), *layers, {"preset": name}]
    for layer in layers:
        state = _apply(state, layer)
    # No preset or file can name an imported member, so none can drop it.
    names = {member["name"] for member in state["members"]}
    state["members"] += [
        member.model_dump()
        for member in (saved.members if saved else ())
        if not member.has_model and member.name not in names
    ]
    return Config.from_flat(state)


def choose_members(config: Config, names: list[str]) -> tuple[Member, ...]:
    """The members that `--backbone` names. A new one gets the run's top-level settings."""
    known = {member.name: member for member in config.members}
    chosen: dict[str, Member] = {}
    for name in names:
        entry = member_entry(name, Path.cwd())
        member = known.get(name.lower())
        if member is None:
            inherited = known[entry["name"]].model_dump() if entry["name"] in known else {}
            member = pick(Member, {**config.flat(), **inherited, **entry})
        if chosen.setdefault(member.name, member) != member:
            raise StackfoldError(
                f"Two members would be called '{member.name}'. Name them in a --config file."
            )
    return tuple(chosen.values())


def overrides(config: Config) -> Layer:
    """The least that a config file must say to turn the preset into `config`."""
    wanted = config.flat()
    plain = resolve([{"preset": config.preset}]).flat()
    layer = {name: wanted[name] for name in wanted if wanted[name] != plain[name]}
    layer.pop("members", None)
    if resolve([{"preset": config.preset, **layer}]).members != config.members:
        layer["members"] = wanted["members"]
    return layer


def _preset(name: str) -> Layer:
    if name not in preset_names():
        raise StackfoldError(unknown_name("preset", name, preset_names()))
    file = resources.files("stackfold.configs") / f"{name}.yaml"
    return anchored(parse_file(file.read_bytes(), f"The preset {name}"), Path())


def _apply(state: Layer, layer: Layer) -> Layer:
    """A layer's top-level settings outrank whatever weaker layers gave single members."""
    refuse_unknown(layer, SETTING_NAMES)
    members = [
        {name: value for name, value in member.items() if name not in layer}
        for member in state.get("members", [])
    ]
    if "members" in layer:
        earlier = {str(member["name"]): member for member in members}
        members = [{**earlier.get(str(entry["name"]), {}), **entry} for entry in layer["members"]]
    return {**state, **layer, "members": members}
