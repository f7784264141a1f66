"""Says how long a run will take, and chooses the members that fit a time limit."""

import math
import time
from collections.abc import Sequence
from functools import cached_property

from ..members.device import CPU
from ..members.job import MemberJob
from ..settings.members import Member
from ..utils.log import logger
from .choice import Option, choose, forms_of
from .forecast import Forecast
from .members import MemberPlanner

# The share of the time that is planned for. The rest absorbs errors in the forecast.
_PLANNED_SHARE = 0.9
_NEARLY_AS_QUICK = 1.2
_HOUR = 3600


class OutOfTime(Exception):
    """A member would not be finished within the time limit."""


class Schedule:
    """One command's time. The machine is measured only if there is something to train."""

    def __init__(self, planner: MemberPlanner) -> None:
        self._planner, self._request = planner, planner.request
        self._limit = planner.request.config.compute.time_limit
        self._has_announced = False

    def choose_members(self) -> list[Member]:
        """The members to train, in order."""
        run, wanted = self._planner.run, self._request.members
        if self._limit is None:
            return list(wanted)
        listed = {member.name: member for member in run.config().members}
        if run.time_plan() == self._request.time_plan:
            return [m for m in listed.values() if m.name in {member.name for member in wanted}]

        options, begun_seconds = [], 0.0
        for member in wanted:
            candidates = forms_of(self._planner.job(member))
            if run.model.has_member(member.name) and not self._request.may_replace:
                # Work that is begun is kept, or is a conflict that is reported later.
                same = (c for c in candidates if not self._planner.job(c[0]).replaces)
                kept, gain = next(same, candidates[0])
                if kept != member:
                    logger.info(
                        f"Keeping {self._described(kept)}. --overwrite may train it further."
                    )
                begun_seconds += self._seconds_for(kept)
                options.append([Option(kept, 0, gain)])
            else:
                options.append(
                    [Option(form, self._seconds_for(form), gain) for form, gain in candidates]
                )
        chosen = choose(options, _PLANNED_SHARE * self._seconds_left() - begun_seconds)
        if not chosen:
            logger.warning("No member fits the time limit, so a quick one is trained.")
            every = [form for forms in options for form in forms]
            soon = _NEARLY_AS_QUICK * (
                min(form.seconds for form in every) + self._seconds_to_finish
            )
            quick = (form for form in every if form.seconds + self._seconds_to_finish <= soon)
            chosen = [max(quick, key=lambda form: (form.gain, -form.seconds))]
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
        """Once, when the first networks are built, since that counts their work."""
        if self._has_announced:
            return
        self._has_announced = True
        if seconds := sum(map(self._forecast.seconds_for, self.batches(jobs))):
            seconds += 0 if self._request.members_only else self._seconds_to_finish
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
        return self._forecast.seconds_for([self._planner.job(member)])

    def _seconds_left(self) -> float:
        """For training members."""
        elapsed = time.monotonic() - self._request.started
        return (self._limit or 0) - elapsed - self._seconds_to_finish

    def _described(self, member: Member) -> str:
        record = self._planner.job(member).record
        return f"{record.name} ({record.depth}, {'x'.join(map(str, record.network_size))})"

    @cached_property
    def _seconds_to_finish(self) -> float:
        return self._forecast.seconds_to_finish(len(self._request.config.members))

    @cached_property
    def _forecast(self) -> Forecast:
        planner = self._planner
        # Only this machine can be measured, so on Ray it stands in for a worker.
        device = planner.device() if self._request.config.compute.executor == "local" else CPU
        return Forecast(device, planner.dataset, planner.images, planner.inventory.decoding)


def readable_time(seconds: float) -> str:
    if seconds < 300:
        return f"{math.ceil(seconds) if seconds < 30 else 5 * round(seconds / 5)} s"
    return f"{seconds / 60:.0f} min" if seconds < 1.5 * _HOUR else f"{seconds / _HOUR:.1f} hours"
