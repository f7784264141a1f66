"""What a user asks of a run, checked before any work starts."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from .. import learners
from ..backbones import BackboneSpec
from ..data.dataset import Row
from ..data.images.decode import Decoding
from ..data.sources import data_name
from ..errors import StackfoldError
from ..learners.base import Learner
from ..migrations import current_run
from ..settings import presets
from ..settings.config import Config, pick
from ..settings.data import DEMO
from ..settings.layers import Layer, merged
from ..settings.members import IMPORTED, NO_WEIGHTS, Member, Training
from ..store.records import MemberRecord
from ..store.run import RUNS, Run, TimePlan
from ..utils.log import logger, recorded_warnings
from .class_names import with_names_member


@dataclass(frozen=True)
class Request:
    config: Config
    #: The members to train now, if not all of the run's.
    only: tuple[str, ...] = ()
    #: Whether saved work that no longer fits may be replaced.
    overwrite: bool = False
    #: Whether to draw the test set and the folds anew.
    resplit: bool = False
    #: Whether the command ends with the members, and leaves the stack to `train-meta`.
    members_only: bool = False
    #: When the command began, by `time.monotonic`. A time limit counts from then.
    started: float = field(default_factory=time.monotonic)
    #: What checking it warned of, for the report.
    warnings: Sequence[str] = ()

    # What only Python can pass.
    rows: Sequence[Row] | None = None
    decoding: Decoding | None = None
    own_backbones: Mapping[str, BackboneSpec] = field(default_factory=dict)
    own_learner: Learner | None = None

    @property
    def members(self) -> tuple[Member, ...]:
        """Those to train now."""
        return tuple(m for m in self.config.trainable_members if m.name in (self.only or [m.name]))

    @property
    def time_plan(self) -> TimePlan | None:
        """It is saved, so that the same request keeps its choice, and a longer limit can add."""
        limit = self.config.compute.time_limit
        return None if limit is None else TimePlan(time_limit=limit, wanted=self.members)

    @property
    def may_replace(self) -> bool:
        return self.overwrite or self.resplit


def run_for_data(path: Path | None, layers: list[Layer]) -> Run:
    """The run for a stage that takes data. It may not exist yet."""
    data = merged(layers).get("data")
    run = Run(path or RUNS / data_name(str(data or DEMO)))
    run.refuse_foreign_folder()
    run = current_run(run)
    if data is None and not (path and run.exists()):
        logger.info("No --data was given, so this is the demo: solar cells from the ELPV data set.")
    return run


def config_for(run: Run, layers: list[Layer]) -> Config:
    """The run's saved settings, with `layers` over them."""
    saved = run.config() if run.exists() else None
    if saved and merged(layers).get("time_limit") and (plan := run.time_plan()):
        # A new limit starts from what was wanted, not from what the last one left of it.
        wanted = {member.name: member for member in plan.wanted}
        others = [member for member in saved.members if member.name not in wanted]
        saved = saved.with_members([*wanted.values(), *others])
    return presets.resolve(layers, saved)


def named_members(run: Run, config: Config, names: Sequence[str], given: Layer) -> list[Member]:
    """The members that `--backbone` names. One that has left the run comes back as it was."""
    listed = {member.name for member in config.members}
    records = (run.saved_record(name) for name in run.stored_members() if name not in listed)
    dropped = [
        pick(Member, {**config.flat(), **settings_of(record), **given})
        for record in records
        if record and record.name in map(str.lower, names)
    ]
    chosen = presets.choose_members(config.with_members([*config.members, *dropped]), list(names))
    for member in chosen:
        if not member.has_model and member.name not in listed:
            raise StackfoldError(f"'{IMPORTED}' is no backbone. See 'stackfold import-member'.")
    return list(chosen)


def settings_of(record: MemberRecord) -> Layer:
    """A member's entry in a config file, read off its record."""
    same = {"name", "backbone", "depth", "image_size", "flips", "head_search", "class_weights"}
    entry = record.model_dump(include=same)
    entry["shrink"] = min(1, max(record.network_size) / max(record.image_size))
    if record.head != Member(name="any", backbone="any", depth=record.depth).head_learner:
        entry["head"] = record.head
    if record.weights_id.startswith("random:"):
        entry["weights"] = NO_WEIGHTS
    return entry | (record.fine_tuning.model_dump() if record.fine_tuning else {})


def with_members(config: Config, members: Sequence[Member], keep_others: bool) -> Config:
    """Imported members stay in any case."""
    chosen = {member.name: member for member in members}
    if keep_others:
        return config.with_members([*({m.name: m for m in config.members} | chosen).values()])
    imported = [m for m in config.members if not m.has_model and m.name not in chosen]
    return config.with_members([*chosen.values(), *imported])


def check_meta_settings(config: Config) -> None:
    if config.meta.learner not in (learners.AUTO, learners.ALL):
        learners.get(config.meta.learner).check()
    for name, grid in config.meta.search.items():
        learners.get(name).check(grid)
    if config.meta.learner not in (learners.AUTO, learners.ALL) and (
        idle := config.meta.search.keys() - {config.meta.learner}
    ):
        logger.warning(f"The search of {', '.join(sorted(idle))} is not used: see 'learner'.")


def checked(request: Request, given: Layer) -> Request:
    """Refuse what cannot work, and name each setting in `given` that would have no effect."""
    request = replace(request, config=with_names_member(request.config))
    with recorded_warnings() as warnings:
        _check(request, given)
    return replace(request, warnings=warnings)


def _check(request: Request, given: Layer) -> None:
    check_meta_settings(request.config)
    compute = request.config.compute
    if compute.executor != "ray" and (compute.ray_address or compute.workers):
        raise StackfoldError("--ray-address and --workers need --executor ray.")
    for member in request.members:
        head = learners.get(member.head_learner)
        head.check(member.head_search)
        if head.only_combines:
            raise StackfoldError(f"{head.name} only combines members, so it cannot be a head.")
        if head.name != "logreg" and member.depth != "head":
            raise StackfoldError(
                f"{member.name} has the head {head.name}, which needs --depth head: at "
                f"{member.depth} depth the head is the network's last layer."
            )
    for name in given:
        if reason := _why_unused(name, request.members):
            logger.warning(f"The setting '{name}' is not used, since {reason}.")


def _why_unused(name: str, members: Sequence[Member]) -> str:
    depths = {member.depth for member in members}
    if name in Training.model_fields and name != "batch_size" and depths == {"head"}:
        return "no member is fine-tuned at head depth"
    conditions = {
        "augment": ("full" in depths, "no member is trained at full depth"),
        "precision": (depths != {"full"}, "no layer is frozen at full depth"),
        "patience": (any(m.early_stopping for m in members), "early stopping is off"),
        "max_resolution": (not all(m.image_size for m in members), "the image size is given"),
    }
    is_used, reason = conditions.get(name, (True, ""))
    return "" if is_used else reason
