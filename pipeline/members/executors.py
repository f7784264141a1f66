"""Runs a member's trunk chunks and folds, in this process or on Ray."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Protocol

from ..errors import count
from ..settings.schema import Config
from ..store import cache
from ..utils.log import logger, progress_bar
from . import device
from .job import MemberJob, TrunkPlan

Advance = Callable[[float], object]


class Workers(Protocol):
    """One or more `MemberTrainer`s for the same job."""

    def plan_trunk_pass(self) -> TrunkPlan: ...

    def fill_cache(self, chunks: Sequence[Sequence[str]], advance: Advance) -> None: ...

    def train_folds(self, folds: Sequence[int], advance: Advance) -> None: ...

    def close(self) -> None: ...


class LocalWorker:
    def __init__(self, job: MemberJob) -> None:
        device.start(job.device)
        from .training import MemberTrainer

        self._trainer = MemberTrainer(job)

    def plan_trunk_pass(self) -> TrunkPlan:
        return self._trainer.plan_trunk_pass()

    def fill_cache(self, chunks: Sequence[Sequence[str]], advance: Advance) -> None:
        for chunk in chunks:
            self._trainer.fill_cache(chunk)
            advance(len(chunk))

    def train_folds(self, folds: Sequence[int], advance: Advance) -> None:
        for fold in folds:
            self._trainer.train_fold(fold, advance)

    def close(self) -> None:
        del self._trainer
        device.release_memory()


def run_job(job: MemberJob, config: Config, check_time: Callable[[], None]) -> None:
    """`check_time` is called between steps, and may raise to give the job up."""
    member = job.record.settings
    with device.out_of_memory_explained(member), closing(_start_workers(job, config)) as workers:
        plan = workers.plan_trunk_pass()
        if n_images := sum(map(len, plan.chunks)):
            cache.make_room(job.cache_root, plan.n_bytes)
            logger.info(
                f"{member.name}: caching {count(n_images, 'image')} "
                f"({cache.readable_size(plan.n_bytes)}) in {job.cache_root}"
            )
            with _advancing(
                f"{member.name}, trunk pass", n_images, "images", check_time
            ) as advance:
                workers.fill_cache(plan.chunks, advance)
        with _advancing(f"{member.name}, training", len(job.folds), "folds", check_time) as advance:
            workers.train_folds(job.folds, advance)


def _start_workers(job: MemberJob, config: Config) -> Workers:
    if config.executor == "ray":
        from .ray_workers import RayWorkers

        return RayWorkers(job, config.ray_address, config.workers)
    return LocalWorker(job)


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
