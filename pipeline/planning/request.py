"""Decides which run a request is about, and with which settings."""

from pathlib import Path

from .. import backbones, learners
from ..data.sources import data_name
from ..errors import StackfoldError
from ..settings import presets
from ..settings.data import DEMO
from ..settings.schema import OWN_BACKBONE, Config, Member
from ..store.run import RUNS, Run
from ..utils.log import logger


def open_run(path: Path | None, layers: list[presets.Layer]) -> tuple[Run, Config]:
    """The run for a stage that takes data. It may not exist yet."""
    data = presets.last_value(layers, "data")
    run = Run(path or RUNS / data_name(str(data or DEMO)))
    run.refuse_foreign_folder()
    if data is None and not (path and run.exists()):
        logger.info("No --data was given, so this is the demo: solar cells from the ELPV data set.")
    return run, settings_for(run, layers)


def settings_for(run: Run, layers: list[presets.Layer]) -> Config:
    saved = run.config() if run.exists() else None
    if saved and presets.last_value(layers, "time_limit") and (plan := run.plan()):
        # A new limit starts from what was wanted, not from what the last one left of it.
        members = {member.name: member for member in (*plan.wanted, *saved.members)}
        members |= {member.name: member for member in plan.wanted}
        saved = saved.model_copy(update={"members": tuple(members.values())})
    config = presets.resolve(layers, saved)
    check_learners(config)
    if config.executor != "ray" and (config.ray_address or config.workers):
        raise StackfoldError("--ray-address and --workers need --executor ray.")
    return config


def check_learners(config: Config) -> None:
    if config.learner not in (learners.AUTO, learners.ALL):
        learners.get(config.learner).check()
    for name, grid in config.search.items():
        learners.get(name).check(grid)


def members_of(config: Config, names: list[str] | None) -> tuple[Member, ...]:
    """The members to train, checked before any work starts."""
    members = presets.choose_members(config, names) if names else config.members
    for member in members:
        min_side = 1 if member.backbone == OWN_BACKBONE else backbones.get(member.backbone).min_side
        if min(member.image_size) < min_side:
            raise StackfoldError(
                f"{member.backbone} needs images of at least {min_side} pixels a side. "
                "Raise --image-size."
            )
        head = learners.get(member.head_learner)
        head.check(member.head_search)
        if head.only_combines:
            raise StackfoldError(f"{head.name} only combines members, so it cannot be a head.")
        if head.name != "logreg" and member.depth != "head":
            raise StackfoldError(
                f"{member.name} has the head {head.name}, which needs --depth head: at "
                f"{member.depth} depth the head is the network's last layer."
            )
    return members
