"""Says how long a run will take, and chooses the members that fit a time limit."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from ..members.job import MemberJob
from ..settings.members import USUAL_SIDE, Member
from ..store.run import TimePlan
from ..utils.log import logger
from .forecast import Machine
from .members import MemberPlanner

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


def options_for(job: MemberJob, seconds: Callable[[Member], float]) -> list[Option]:
    """The member as it is wanted, and cheaper forms of it."""
    wanted, spec = job.member, job.spec
    forms = [(wanted, 1.0)]
    if spec and not job.record.is_own:
        frozen = wanted.model_copy(update={"depth": "head", "flips": False})
        forms.append((frozen, 0.9))
        # A size that the user chose may be what shows the details.
        sides = [s for s in _SMALLER_SIDES if spec.min_side <= s and not wanted.image_size]
        forms += [
            (frozen.model_copy(update={"max_resolution": side}), 0.85 * side / USUAL_SIDE)
            for side in sides
        ]
    priority = spec.priority if spec else 1.0
    return [Option(member, seconds(member), priority * share) for member, share in forms]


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


class Schedule:
    """One command's time. The machine is measured only if there is something to train."""

    def __init__(self, planner: MemberPlanner) -> None:
        self._planner, self._request = planner, planner.request
        self._limit = planner.request.config.compute.time_limit

    @property
    def plan(self) -> TimePlan | None:
        """What to save, so that the same request keeps its choice, and a longer limit can add."""
        if self._limit is None:
            return None
        return TimePlan(time_limit=self._limit, wanted=self._request.members)

    def choose_members(self) -> list[Member]:
        """The members to train, in order."""
        run, wanted = self._planner.run, self._request.members
        if self._limit is None:
            return list(wanted)
        listed = {member.name: member for member in run.config().members}
        if run.time_plan() == self.plan:
            return [m for m in listed.values() if m.name in {member.name for member in wanted}]

        options, begun_seconds = [], 0.0
        for member in wanted:
            forms = options_for(self._planner.job(member), self._seconds_for)
            if run.model.has_member(member.name) and not self._request.may_replace:
                # Work that is begun is kept, or is a conflict that is reported later.
                same = (f.member for f in forms if not self._planner.job(f.member).replaces)
                kept = next(same, member)
                if kept != member:
                    logger.info(
                        f"Keeping {self._described(kept)}. --overwrite may train it further."
                    )
                forms, begun_seconds = [Option(kept, 0, 1)], begun_seconds + self._seconds_for(kept)
            options.append(forms)
        chosen = choose(options, _PLANNED_SHARE * self._seconds_left() - begun_seconds)
        if not chosen:
            logger.warning("No member fits the time limit, so the quickest one is trained.")
            chosen = [min((form for forms in options for form in forms), key=lambda f: f.seconds)]
        members = [option.member for option in chosen]
        described = ", ".join(map(self._described, members))
        logger.info(f"To finish within {self._limit:g} s: {described}")
        return members

    def batches(self, jobs: Sequence[MemberJob]) -> list[list[MemberJob]]:
        """Members that share a trunk pass. Under a limit, they are finished one by one."""
        if self._limit is None:
            return [list(jobs)] if jobs else []
        return [[job] for job in jobs]

    def announce(self, jobs: Sequence[MemberJob]) -> None:
        if seconds := sum(self._seconds_for(job.member) for job in jobs):
            seconds += self._machine.seconds_to_finish(self._planner.dataset)
            is_ray = self._request.config.compute.executor == "ray"
            place = " on one machine like this" if is_ray else ""
            logger.info(f"Expected time: about {readable_time(seconds)}{place}")
            if seconds > _HOUR and self._limit is None:
                logger.warning(
                    "That is over an hour. --preset fast or --time-limit SECONDS makes it shorter."
                )

    def check(self) -> None:
        """Raises `OutOfTime`, but not before one member is finished, so that there is a stack."""
        if self._limit is not None and self._seconds_left() < 0:
            run = self._planner.run
            if any(run.features(m.name).is_finished() for m in run.config().members):
                raise OutOfTime

    def _seconds_for(self, member: Member) -> float:
        job = self._planner.job(member)
        return self._machine.seconds_for(job) if job.folds else 0.0

    def _seconds_left(self) -> float:
        """For training members."""
        finishing = self._machine.seconds_to_finish(self._planner.dataset)
        return (self._limit or 0) - finishing - (time.monotonic() - self._request.started)

    def _described(self, member: Member) -> str:
        record = self._planner.job(member).record
        return f"{record.name} ({record.depth}, {'x'.join(map(str, record.image_size))})"

    @cached_property
    def _machine(self) -> Machine:
        return Machine()


def readable_time(seconds: float) -> str:
    if seconds < 90:
        return f"{5 * math.ceil(seconds / 5)} s"
    return f"{seconds / 60:.0f} min" if seconds < 1.5 * _HOUR else f"{seconds / _HOUR:.1f} hours"
