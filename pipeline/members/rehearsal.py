"""Forecasts members' times by doing their real work on a few images, and scaling that up."""

import math
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from ..data.dataset import TRAIN
from ..store.cache import ActivationCache
from ..store.run import Run
from ..utils.log import logger
from ..utils.threads import n_cores
from . import kinds
from .device import Device
from .job import MemberJob
from .training import Trainer
from .trunk_pass import TrunkPass

_FITTED_IMAGES, _PREDICTED_IMAGES = 32, 4
_ENOUGH_SECONDS = 0.5


class _Enough(Exception):
    """Ends a fold that has run for long enough to be timed."""


def miniature(job: MemberJob) -> MemberJob:
    """The job on a few of its training images: whole batches to fit on, and fold 1 to predict."""
    size, epochs = job.member.batch_size, job.member.epochs
    n_fitted = size * math.ceil(max(_FITTED_IMAGES / size, 2 / epochs))  # At least two steps.
    samples = [sample for sample in job.dataset.samples if sample.split == TRAIN]
    n_images = min(n_fitted + _PREDICTED_IMAGES, len(samples))
    chosen = tuple(
        replace(samples[row * len(samples) // n_images], fold=int(row < _PREDICTED_IMAGES))
        for row in range(n_images)
    )
    return replace(job, dataset=replace(job.dataset, samples=chosen))


def time_trunk_pass(trunk_pass: TrunkPass, first: Sequence[str]) -> tuple[float, int]:
    """Cache the `first` images. Returns the seconds that one takes, and how many are left to do."""
    todo = dict.fromkeys(digest for chunk in trunk_pass.plan().chunks for digest in chunk)
    chunk = list(dict.fromkeys([*(d for d in first if d in todo), *todo]))[: len(first)]
    if not chunk:
        return 0.0, 0
    started = time.monotonic()
    trunk_pass.fill(chunk)
    return (time.monotonic() - started) / len(chunk), len(todo) - len(chunk)


def time_folds(job: MemberJob, activations: ActivationCache, device: Device) -> float:
    """The seconds of all its missing folds. The images of its `miniature` must be cached."""
    kind, small = kinds.of(job.record), miniature(job)
    # A few images may be too few for what works on all, and a forecast is not worth an error.
    with suppress(Exception), _unlogged(), tempfile.TemporaryDirectory() as folder:
        small = replace(small, run=Run(Path(folder)), stand_ins={})
        places = zip(*map(kind.starting_files, (small.files, job.files)), strict=True)
        small = replace(small, stand_ins={own.path.name: real.path for own, real in places})
        with closing(kind.trainer(small, activations, device)) as trainer:
            _time_a_fold(trainer, 1, 0)  # The first step also imports and traces.
            seconds = _time_a_fold(trainer, min(n_cores(), len(job.folds)), _ENOUGH_SECONDS)
        return seconds * len(job.folds) * kind.fold_work(job) / kind.fold_work(small)
    return 0.0


@contextmanager
def _unlogged() -> Iterator[None]:
    before, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = before


def _time_a_fold(trainer: Trainer, side_by_side: int, enough_seconds: float) -> float:
    steps: list[tuple[float, float]] = []

    def advance(share: float) -> None:
        steps.append((time.monotonic(), share))
        if share < 1 and steps[-1][0] - steps[0][0] >= enough_seconds:
            raise _Enough

    started = time.monotonic()
    with suppress(_Enough):
        trainer.train_folds([1] * side_by_side, advance)
    # What comes before and after a fold's steps does not grow with their number.
    within = [(end - start, share) for (start, _), (end, share) in pairwise(steps) if share < 1]
    if within:
        return float(np.median([seconds / share for seconds, share in within]))
    return (steps[-1][0] - started) / sum(share for _, share in steps)
