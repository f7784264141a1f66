"""Runs the trunk pass and the folds, in this process or on Ray."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, Protocol

from ..errors import count
from ..store.cache import Cache, readable_size
from ..utils.log import logger, progress_bar
from . import device, kinds, rehearsal
from .device import Device
from .job import MemberJob
from .training import Advance, Trainer
from .trunk_pass import TrunkPass, TrunkPlan


class Forecast(NamedTuple):
    """What is left to do for some members, on one worker."""

    seconds_an_image: float
    n_uncached: int
    fold_seconds: float

    @property
    def seconds(self) -> float:
        return self.seconds_an_image * self.n_uncached + self.fold_seconds


class Workers(Protocol):
    """One or more `Worker`s for the same jobs."""

    def forecast(self) -> Forecast: ...

    def plan_trunk_pass(self) -> TrunkPlan: ...

    def fill_cache(self, chunks: Sequence[Sequence[str]]) -> Iterator[tuple[int, dict[str, float]]]:
        """Yields the size of each finished chunk, and the seconds that each trunk took."""

    def train_folds(self, name: str, folds: Sequence[int], advance: Advance) -> None: ...

    def finish(self, name: str) -> float | None: ...

    def close(self) -> None: ...


class Executor(Protocol):
    """A place to compute. It does nothing until it is first asked."""

    @property
    def device(self) -> Device: ...

    def start(self, jobs: Sequence[MemberJob]) -> Workers: ...


def _ignore(amount: float) -> None:
    pass


class Worker:
    """Does the work of some members in this process."""

    def __init__(self, jobs: Sequence[MemberJob], device: Device) -> None:
        self._jobs, self._device = {job.name: job for job in jobs}, device
        self._pass = TrunkPass(jobs, device)
        self._trainers: dict[str, Trainer] = {}

    def forecast(self) -> Forecast:
        """From timing the work on a few images, whose features stay in the cache."""
        jobs, caches = self._jobs.values(), self._pass.caches
        first = {d: None for job in jobs for d in rehearsal.miniature(job).dataset.train.digests}
        trunk = rehearsal.time_trunk_pass(self._pass, list(first))
        folds = sum(rehearsal.time_folds(job, caches[job.name], self._device) for job in jobs)
        return Forecast(*trunk, folds)

    def plan_trunk_pass(self) -> TrunkPlan:
        return self._pass.plan()

    def fill_cache(self, chunks: Sequence[Sequence[str]]) -> Iterator[tuple[int, dict[str, float]]]:
        return map(self.fill_chunk, chunks)

    def fill_chunk(self, chunk: Sequence[str]) -> tuple[int, dict[str, float]]:
        return len(chunk), self._pass.fill(chunk)

    def train_folds(self, name: str, folds: Sequence[int], advance: Advance = _ignore) -> None:
        if name not in self._trainers:
            self.close()
            job, activations = self._jobs[name], self._pass.caches[name]
            self._trainers[name] = kinds.of(job.record).trainer(job, activations, self._device)
        self._trainers[name].train_folds(folds, advance)

    def finish(self, name: str) -> float | None:
        """Free a trained member's memory, and return its latency where that is quickly measured."""
        self.close()
        job, trunk = self._jobs[name], self._pass.trunks.pop(name)
        if trunk.is_in_keras:
            return None
        member = kinds.of(job.record).load(job.files, job.spec, self._device, 1)
        member.trunk = trunk  # It is open already.
        return member.measure_latency()

    def close(self) -> None:
        while self._trainers:
            self._trainers.popitem()[1].close()


class LocalExecutor:
    def __init__(self, requested: str) -> None:
        self._requested = requested
        self._device: Device | None = None

    @property
    def device(self) -> Device:
        if self._device is None:
            self._device = device.choose(self._requested)
            logger.info(f"Computing on the {self._device}")
        return self._device

    def start(self, jobs: Sequence[MemberJob]) -> Workers:
        return Worker(jobs, self.device)


def run_trunks(workers: Workers, cache: Cache, check_time: Callable[[], None]) -> dict[str, float]:
    """Returns each member's seconds. `check_time` is called between steps, and may raise."""
    plan, seconds = workers.plan_trunk_pass(), defaultdict[str, float](float)
    if n_images := sum(map(len, plan.chunks)):
        cache.make_room(plan.n_bytes)
        size = readable_size(plan.n_bytes)
        logger.info(f"Caching the features of {count(n_images, 'image')} ({size}) in {cache.root}")
        with _advancing("Frozen layers", n_images, "images", check_time) as advance:
            for n_done, by_member in workers.fill_cache(plan.chunks):
                for name, value in by_member.items():
                    seconds[name] += value
                advance(n_done)
    return seconds


def train_folds(workers: Workers, job: MemberJob, check_time: Callable[[], None]) -> None:
    with _advancing(f"{job.name}, training", len(job.folds), "folds", check_time) as advance:
        workers.train_folds(job.name, job.folds, advance)


@contextmanager
def _advancing(
    title: str, total: int, unit: str, check_time: Callable[[], None]
) -> Iterator[Advance]:
    def advance(amount: float) -> None:
        # Fractions of a fold can add up to a hair more than the total.
        bar.update(min(amount, total - bar.n))
        if bar.n < 0.999 * total:
            check_time()

    check_time()
    with progress_bar(title, total, unit) as bar:
        yield advance
