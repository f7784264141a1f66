"""Says how long a run will take, and chooses the members that fit a time limit."""

import math
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

from ..members import kinds
from ..members.device import CPU
from ..members.executors import Forecast, Worker, Workers
from ..members.job import MemberJob
from ..settings.members import Member
from ..utils.log import logger
from .choice import Option, choose, forms_of, quickest
from .members import MemberPlanner

# The shares of the time left that are planned for, and that timing the members may take.
_PLANNED_SHARE, _TIMING_SHARE = 0.9, 1 / 3
# For the meta-learner and the report.
_SECONDS_TO_FINISH = 4
# With fewer images, timing would be much of the run. The progress bars still give a forecast.
_FEWEST_TO_FORECAST = 100
_HOUR = 3600


class OutOfTime(Exception):
    """A member would not be finished within the time limit."""


class Schedule:
    """One command's time. Its forecasts come from timing the members on a few images."""

    def __init__(self, planner: MemberPlanner) -> None:
        self._planner, self._request = planner, planner.request
        self._limit = planner.request.config.compute.time_limit
        #: For each member and kind: the form that was timed, and its forecast.
        self._timed: dict[tuple[str, str], tuple[MemberJob, Forecast]] = {}
        self._longest_timing = 0.0

    def choose_members(self) -> list[Member]:
        """The members to train, in order."""
        run, wanted = self._planner.run, self._request.members
        if self._limit is None:
            return list(wanted)
        listed = {member.name: member for member in run.config().members}
        if run.time_plan() == self._request.time_plan:
            return [m for m in listed.values() if m.name in {member.name for member in wanted}]

        forms, begun = [], []
        for member in wanted:
            candidates = forms_of(self._planner.job(member))
            if run.model.has_member(member.name) and not self._request.may_replace:
                # Work that is begun is kept, or is a conflict that is reported later.
                same = (c for c in candidates if not self._planner.job(c[0]).replaces)
                candidates = [next(same, candidates[0])]
                begun.append(kept := candidates[0][0])
                if kept != member:
                    logger.info(
                        f"Keeping {self._described(kept)}. --overwrite may train it further."
                    )
            forms.append(candidates)
        self._time(forms)

        def seconds_for(member: Member) -> float:
            return 0.0 if member in begun else self._seconds_for(member)

        options = [[Option(form, seconds_for(form), gain) for form, gain in f] for f in forms]
        owed = sum(s for member in begun if (s := self._seconds_for(member)) < math.inf)
        if not (chosen := choose(options, _PLANNED_SHARE * self._seconds_left() - owed)):
            logger.warning("No member fits the time limit, so a quick one is trained.")
            chosen = [quickest(options, _SECONDS_TO_FINISH)]
        members = [option.member for option in chosen]
        described = ", ".join(map(self._described, members))
        logger.info(f"To finish within {self._limit:g} s: {described}")
        return members

    def batches(self, jobs: Sequence[MemberJob]) -> list[list[MemberJob]]:
        """Members that share a trunk pass. Under a limit, they are finished one by one."""
        if self._limit is None:
            return [list(jobs)] if jobs else []
        return [[job] for job in jobs]

    def announce(self, workers: Workers) -> None:
        """Under a limit, the limit is the forecast."""
        if self._limit is None and len(self._planner.dataset.samples) >= _FEWEST_TO_FORECAST:
            seconds = workers.forecast().seconds
            seconds += 0 if self._request.members_only else _SECONDS_TO_FINISH
            place = " on one worker" if self._request.config.compute.executor == "ray" else ""
            logger.info(f"Expected time: about {readable_time(seconds)}{place}")
            if seconds > _HOUR:
                logger.warning(
                    "That is over an hour. --preset fast or --time-limit SECONDS makes it shorter."
                )

    def check(self) -> None:
        """Raises `OutOfTime`, but not before one member is finished, so that there is a stack."""
        if self._limit is not None and self._seconds_left() < 0:
            run = self._planner.run
            if any(run.features(m.name).is_finished() for m in run.config().members):
                raise OutOfTime

    def _time(self, forms: Sequence[Sequence[tuple[Member, float]]]) -> None:
        """Time each member's cheapest kind and then, if all those fit, the kind that is wanted.

        Building a network takes time too, so this goes only as far as its share of the time:
        from the first member, which presets make a quick one, on to those that gain the most.
        """
        ordered = [*forms[:1], *sorted(forms[1:], key=lambda candidates: -candidates[0][1])]
        jobs = [[self._planner.job(member) for member, _ in candidates] for candidates in ordered]
        plain = [next(j for j in own if j.record.kind == own[-1].record.kind) for own in jobs]
        deadline = time.monotonic() + _TIMING_SHARE * self._seconds_left()
        for job in plain:
            self._time_one(job, deadline)
        if sum(self._seconds_for(job.member) for job in plain) < self._seconds_left():
            for wanted, *_ in jobs:
                self._time_one(wanted, deadline)

    def _time_one(self, job: MemberJob, deadline: float) -> None:
        started, key = time.monotonic(), (job.name, job.record.kind)
        is_late = self._timed and started + 2 * self._longest_timing > deadline
        if job.folds and key not in self._timed and not is_late:
            self._timed[key] = job, self._forecast(job)
            self._longest_timing = max(self._longest_timing, time.monotonic() - started)

    def _forecast(self, job: MemberJob) -> Forecast:
        """On this machine, which on Ray stands in for a worker. The run stays as it is."""
        is_local = self._request.config.compute.executor == "local"
        prepared = kinds.of(job.record).prepare(job).shared
        job = replace(job, stand_ins={path.name: at for path, at in prepared.items()})
        with closing(Worker([job], self._planner.device() if is_local else CPU)) as worker:
            return worker.forecast()

    def _seconds_for(self, member: Member) -> float:
        """Infinite if there was no time to find out."""
        job = self._planner.job(member)
        if not job.folds:
            return 0.0
        if (job.name, job.record.kind) not in self._timed:
            return math.inf
        timed, forecast = self._timed[job.name, job.record.kind]
        if job.record == timed.record:
            return forecast.seconds
        if not forecast.n_uncached:  # A smaller form has nothing cached, and so is no quicker.
            return math.inf
        new, old = (math.prod(j.record.network_size) * j.record.n_views for j in (job, timed))
        trunk = forecast.seconds_an_image * new / old * len(job.dataset.samples)
        return trunk + forecast.fold_seconds

    def _seconds_left(self) -> float:
        """For training members."""
        elapsed = time.monotonic() - self._request.started
        return (self._limit or 0) - elapsed - _SECONDS_TO_FINISH

    def _described(self, member: Member) -> str:
        record = self._planner.job(member).record
        return f"{record.name} ({record.depth}, {'x'.join(map(str, record.network_size))})"


def readable_time(seconds: float) -> str:
    if seconds < 300:
        return f"{math.ceil(seconds) if seconds < 30 else 5 * round(seconds / 5)} s"
    return f"{seconds / 60:.0f} min" if seconds < 1.5 * _HOUR else f"{seconds / _HOUR:.1f} hours"
