"""Carries out members' jobs in a run: from their locks to their saved meta-features."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager

from ..data.dataset import Dataset
from ..errors import StackfoldError
from ..settings.compute import ComputeSettings
from ..settings.members import NO_WEIGHTS
from ..store.features import FeatureFiles
from ..store.files import copy_file
from ..store.meta import MetaFiles
from ..store.model import MemberFiles
from ..store.records import MemberRecord
from ..store.run import Run
from ..tasks.names import score_name, score_text
from ..utils.log import logger
from . import kinds
from .device import CPU
from .executors import Executor, LocalExecutor, Workers, run_trunks, train_folds
from .job import MemberJob
from .ray_workers import RayExecutor


def executor_for(settings: ComputeSettings) -> Executor:
    return RayExecutor(settings) if settings.executor == "ray" else LocalExecutor(settings.device)


def prepare(jobs: Sequence[MemberJob]) -> list[MemberFiles]:
    """Where each job's starting files lie. A download can fail, so this changes no run."""
    return [kinds.of(job.record).prepare(job) for job in jobs]


@contextmanager
def locked(run: Run, names: Sequence[str]) -> Iterator[None]:
    with ExitStack() as locks:
        for name in names:
            locks.enter_context(run.member_lock(name))
        yield


def unfinished(jobs: Sequence[MemberJob]) -> list[MemberJob]:
    """The others are shown with their scores."""
    for job in jobs:
        if job.is_done:
            show_score(job.features, job.record, job.dataset, "already trained")
    return [job for job in jobs if not job.is_done]


@contextmanager
def started(jobs: Sequence[MemberJob], save_list: Callable[[], None]) -> Iterator[None]:
    """Hold the members' locks, with their records and the run's list of members saved."""
    run = jobs[0].run
    with locked(run, [job.name for job in jobs]):
        with run.lock():  # Other processes must see the list and the records change together.
            save_list()
            for job in jobs:
                _start(job)
        yield


def _start(job: MemberJob) -> None:
    if job.run.manifest()["data_fingerprint"] != job.dataset.fingerprint:
        raise StackfoldError("Another command changed the run's data. Run this one again.")
    if job.replaces:
        job.run.remove_member(job.name)
    elif job.features.is_finished():
        logger.info(f"{job.name}: some of its files are missing or damaged, and are made again")
    if job.member.weights == NO_WEIGHTS and job.folds and not kinds.of(job.record).needs_builder:
        logger.info(f"{job.name} starts from random weights, as --weights none asks.")
    job.files.write_record()


def train(
    jobs: Sequence[MemberJob],
    prepared: Sequence[MemberFiles],
    executor: Executor,
    announce: Callable[[Workers], None],
    check_time: Callable[[], None],
) -> None:
    """Copy in the `prepared` files, make one trunk pass for all, and train each member's folds."""
    for files in prepared:
        for target, source in files.shared.items():
            copy_file(source, target)
    for job in jobs:
        if not job.folds:
            _finish(job, None, None)
    if not (jobs := [job for job in jobs if job.folds]):
        return
    with closing(executor.start(jobs)) as workers:
        announce(workers)
        trunk_seconds = run_trunks(workers, jobs[0].cache, check_time)
        for job in jobs:
            began = time.monotonic()
            train_folds(workers, job, check_time)
            seconds = trunk_seconds.get(job.name, 0.0) + time.monotonic() - began
            _finish(job, seconds, workers.finish(job.name))


def out_of_time(jobs: Sequence[MemberJob]) -> list[str]:
    """The members that a time limit left unfinished. Their finished folds are kept."""
    late = [job.name for job in jobs if not job.features.is_whole(job.record, job.dataset)]
    if late:
        logger.warning(f"There is no time left for {', '.join(late)}.")
    return late


def measure_latencies(files: MetaFiles) -> dict[str, float]:
    """The milliseconds that each member needs for one image, on this machine's CPU."""
    latencies = {}
    for name, record in files.members.items():
        if record and not (kind := kinds.of(record)).needs_builder:
            member = kind.load(files.run.model.files_for(record), None, CPU, batch_size=1)
            latencies[name] = member.measure_latency()
            files.run.features(name).write_cost("latency", latencies[name])
    return latencies


def show_score(
    features: FeatureFiles, record: MemberRecord | None, dataset: Dataset, note: str
) -> None:
    score, log_loss = out_of_fold_scores(features, record, dataset)
    name = dataset.task.headline
    logger.info(
        f"{features.folder.name}: out-of-fold {score_name(name)} {score_text(name, score)}, "
        f"log-loss {log_loss:.3f} ({note})"
    )


def out_of_fold_scores(
    features: FeatureFiles, record: MemberRecord | None, dataset: Dataset
) -> tuple[float, float]:
    """A member's headline score, with nothing tuned, and its log-loss."""
    task, truth, oof = dataset.task, dataset.train.labels, features.read(record, dataset).oof
    return task.credit(truth, task.plain_rule.decide(oof)).value, task.log_loss(truth, oof)


def _finish(job: MemberJob, seconds: float | None, latency: float | None) -> None:
    features = job.features
    earlier = [fold for fold in range(job.record.n_folds) if fold not in job.folds]
    if seconds is not None or features.cost("seconds") is None:
        before = sum(features.fold_log(fold)["seconds"] for fold in earlier)
        features.write_cost("seconds", before + (seconds or 0.0))
    if latency is not None:
        features.write_cost("latency", latency)
    features.assemble(job.record, job.dataset)
    show_score(
        features, job.record, job.dataset, "repaired" if seconds is None else f"{seconds:.0f} s"
    )
