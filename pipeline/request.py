"""Decides which run a request is about, and with which settings."""

from pathlib import Path

from stackfold import backbones, learners, presets
from stackfold.config import DEMO, Config, Member
from stackfold.data.sources import data_name
from stackfold.errors import StackfoldError
from stackfold.progress import say
from stackfold.store.run import RUNS, Run


def open_run(path: Path | None, layers: list[presets.Layer]) -> tuple[Run, Config]:
    """The run for a stage that takes data. It may not exist yet."""
    data = str(presets.last_value(layers, "data") or DEMO)
    run = Run(path or RUNS / data_name(data))
    run.refuse_foreign_folder()
    if presets.last_value(layers, "data") is None and not (path and run.exists()):
        say("No --data was given, so this is the demo: solar cells from the ELPV data set.")
    return run, settings_for(run, layers)


def settings_for(run: Run, layers: list[presets.Layer]) -> Config:
    config = presets.resolve(layers, _saved_settings(run) if run.exists() else None)
    learners.get(config.learner)
    return config


def members_of(config: Config, names: list[str] | None) -> tuple[Member, ...]:
    """The members to train, checked before any work starts."""
    members = presets.choose_members(config, names) if names else config.members
    for member in members:
        spec = backbones.get(member.backbone)
        if min(member.image_size) < spec.min_side:
            raise StackfoldError(
                f"{member.backbone} needs images of at least {spec.min_side} pixels a side. "
                "Raise --image-size."
            )
    return members


def _saved_settings(run: Run) -> Config:
    """The settings of `run.json`, updated with what has really been trained since."""
    config = run.config()
    members = {member.name: member for member in config.members}
    members |= {name: record.settings for name, record in run.model.member_records().items()}
    meta = run.model.meta_record()
    return config.model_copy(
        update={
            "members": tuple(members.values()),
            "learner": meta.learner if meta else config.learner,
        }
    )
