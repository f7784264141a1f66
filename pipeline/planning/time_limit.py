"""Says how long a run will take, and chooses the members that fit a time limit."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ..backbones import BackboneSpec
from ..data.dataset import Dataset
from ..members import device
from ..members.job import MemberJob
from ..settings.schema import OWN_BACKBONE, USUAL_SIDE, Config, Member
from ..store.run import Plan, Run
from ..utils.log import logger
from .forecast import Machine

# A large network on a small image beats a small network on a large one.
_SMALLER_SIDES = (64, 96, 128, 160)
# The share of the time that is planned for. The rest absorbs errors in the forecast.
_PLANNED_SHARE = 0.9
_HOUR = 3600


class OutOfTime(Exception):
    """A member would not be finished within the time limit."""


@dataclass(frozen=True)
class Option:
    member: Member
    seconds: float
    #: A rough figure for what it adds to a stack. Only the ratios between options matter.
    gain: float


def options_for(
    wanted: Member, spec: BackboneSpec, may_shrink: bool, seconds: Callable[[Member], float]
) -> list[Option]:
    """The member as it is wanted, and cheaper forms of it."""
    forms = [(wanted, 1.0)]
    if wanted.backbone != OWN_BACKBONE:
        frozen = wanted.model_copy(update={"depth": "head", "flips": False})
        forms.append((frozen, 0.9))
        sides = [
            s for s in (*_SMALLER_SIDES, USUAL_SIDE) if spec.min_side <= s < min(wanted.image_size)
        ]
        forms += [
            (frozen.model_copy(update={"image_size": (side, side)}), 0.85 * side / USUAL_SIDE)
            for side in (sides if may_shrink else ())
        ]
    return [Option(member, seconds(member), spec.worth * share) for member, share in forms]


def choose(options: Sequence[Sequence[Option]], seconds: float) -> list[Option]:
    """At most one option for each member, cheapest gain first. Empty if nothing fits."""
    chosen: dict[int, Option] = {}
    while True:
        spare = seconds - sum(option.seconds for option in chosen.values())
        steps = []
        for index, forms in enumerate(options):
            had, spent = (chosen[index].gain, chosen[index].seconds) if index in chosen else (0, 0)
            steps += [
                ((option.gain - had) / max(option.seconds - spent, 1e-6), index, option)
                for option in forms
                if option.gain > had and option.seconds - spent <= max(spare, 0)
            ]
        if not steps:
            return sorted(chosen.values(), key=lambda option: option.seconds / option.gain)
        _, index, best = max(steps, key=lambda step: step[0])
        chosen[index] = best


@dataclass
class Clock:
    """One command's time. The machine is measured only if there is something to train."""

    config: Config
    #: When the command began, by `time.monotonic`.
    started: float
    job_for: Callable[[Member], MemberJob]
    dataset: Dataset
    files: Mapping[str, Path]

    def plan(self, run: Run, wanted: Sequence[Member], overwrite: bool) -> list[Member]:
        """The members to train, in order. The same request keeps its plan, and so can resume."""
        if self.config.time_limit is None:
            return list(wanted)
        if run.plan() == Plan(time_limit=self.config.time_limit, wanted=tuple(wanted)):
            names = {member.name for member in wanted}
            return [member for member in run.config().members if member.name in names]

        records, options, begun_seconds = run.model.member_records(), [], 0.0
        for member in wanted:
            # A size that the user chose may be what shows the details.
            may_shrink = not self.config.keep_size and member.image_size == (USUAL_SIDE, USUAL_SIDE)
            forms = options_for(member, self.job_for(member).backbone, may_shrink, self.seconds_for)
            if member.name in records and not overwrite:
                # Work that is begun is kept, or is a conflict that is reported later.
                begun = records[member.name].settings
                kept = begun if any(form.member == begun for form in forms) else member
                if kept != member:
                    logger.info(
                        f"Keeping {_described(kept)}. With --overwrite, it may be trained further."
                    )
                forms, begun_seconds = [Option(kept, 0, 1)], begun_seconds + self.seconds_for(kept)
            options.append(forms)
        chosen = choose(options, _PLANNED_SHARE * self._seconds_left() - begun_seconds)
        if not chosen:
            logger.warning("No member fits the time limit, so the quickest one is trained.")
            chosen = [min((form for forms in options for form in forms), key=lambda f: f.seconds)]
        members = [option.member for option in chosen]
        logger.info(
            f"To finish within {self.config.time_limit:g} s: {', '.join(map(_described, members))}"
        )
        return members

    def announce(self, members: Sequence[Member]) -> None:
        if seconds := sum(map(self.seconds_for, members)):
            seconds += self._machine.seconds_to_finish(self.dataset)
            place = " on one machine like this" if self.config.executor == "ray" else ""
            logger.info(f"Expected time: about {readable_time(seconds)}{place}")
            if seconds > _HOUR and self.config.time_limit is None:
                logger.warning(
                    "That is over an hour. --preset fast or --time-limit SECONDS makes it shorter."
                )

    def check(self) -> None:
        if self.config.time_limit is not None and self._seconds_left() < 0:
            raise OutOfTime

    def seconds_for(self, member: Member) -> float:
        job = self.job_for(member)
        return self._machine.seconds_for(job) if job.folds else 0.0

    def _seconds_left(self) -> float:
        """For training members."""
        finishing = self._machine.seconds_to_finish(self.dataset)
        return (self.config.time_limit or 0) - finishing - (time.monotonic() - self.started)

    @cached_property
    def _machine(self) -> Machine:
        is_here = self.config.executor == "local"
        chosen = device.start(self.config.device) if is_here else device.Device("cpu", "tensorflow")
        return Machine.measure(
            chosen, [self.files[digest] for digest in self.dataset.train.digests]
        )


def readable_time(seconds: float) -> str:
    if seconds < 90:
        return f"{5 * math.ceil(seconds / 5)} s"
    return f"{seconds / 60:.0f} min" if seconds < 1.5 * _HOUR else f"{seconds / _HOUR:.1f} hours"


def _described(member: Member) -> str:
    return f"{member.name} ({member.depth}, {'x'.join(map(str, member.image_size))})"
