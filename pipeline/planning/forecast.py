"""How long members will take: their counted work, at this machine's measured speed.

The factors below say how stackfold's own steps relate to those measurements. They are the same for
every backbone. `benchmarks/forecast.py` compares the result with the clock.
"""

import math
import sys
import time
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from .. import learners
from ..data.dataset import Dataset
from ..data.images.decode import Decoding, load_pixels
from ..members import compiling, kinds
from ..members.device import Device
from ..members.job import MemberJob
from ..members.workload import Work, Workload, workload_of
from ..tasks import MULTILABEL
from ..utils.hashing import file_digest
from ..utils.threads import in_threads, n_cores
from .machine import Speed, measure

# In steps of Python.
_IMPORTING_KERAS = 4e7
_BUILDING_A_LAYER = 5e4
_CONVERTING_A_WEIGHT = 0.6
_TRACING_A_LAYER = 8e5
_TRAINING_STEP = 6e4
_OPENING_A_MEMBER = 3e6
_FITTING_AND_REPORTING = 4e7
_STACKING_A_PROBABILITY = 25
# In forward passes of ONNX Runtime.
_CHECKING_INT8 = 20
_TRAINING_PASS = 4.5
_DECODED_SAMPLE = 8


class Forecast:
    def __init__(
        self, device: Device, dataset: Dataset, images: Mapping[str, Path], decoding: Decoding
    ) -> None:
        self._device, self._dataset = device, dataset
        self._images, self._decoding = images, decoding

    def seconds_for(self, jobs: Sequence[MemberJob]) -> float:
        """For members that share a trunk pass. What is cached or finished costs nothing."""
        jobs = [job for job in jobs if job.folds]
        if not jobs:
            return 0.0
        n_new = [self._n_uncached(job) for job in jobs]
        seconds = max(n_new) * self._decode_seconds if any(n_new) else 0.0
        for job, n_images in zip(jobs, n_new, strict=True):
            seconds += self._member_seconds(job, n_images)
        if "keras" not in sys.modules and any(job.record.fine_tuning for job in jobs):
            seconds += _IMPORTING_KERAS * self._speed.python_step
        return seconds

    def seconds_to_finish(self, n_members: int) -> float:
        """For the report and the meta-learner, which every fold repeats without a test set."""
        dataset = self._dataset
        n_probabilities = len(dataset.train) * len(dataset.classes) * n_members
        fits = 1 if len(dataset.test) else 1 + dataset.n_folds
        steps = _FITTING_AND_REPORTING + fits * _STACKING_A_PROBABILITY * n_probabilities
        return steps * self._speed.python_step

    def _member_seconds(self, job: MemberJob, n_new: int) -> float:
        record, python = job.record, self._speed.python_step
        if job.spec is None:
            per_image, n_features = self._time_onnx_file(job)
            return n_new * record.n_views * per_image + self._head_seconds(job, n_features)
        workload = workload_of(job)
        whole = workload.before_cut + workload.after_cut
        frozen = {"head": whole, "tail": workload.before_cut, "full": Work()}[record.depth]
        seconds = n_new * record.n_views * self._forward_seconds(frozen, record.precision)
        seconds += _OPENING_A_MEMBER * python
        if not self._cached(job).trunk.path.exists():
            seconds += self._building_seconds(whole)
            if record.precision == "int8":
                seconds += _CHECKING_INT8 * self._forward_seconds(frozen, "float32")
        if record.fine_tuning is None:
            return seconds + self._head_seconds(job, workload.n_features)
        return seconds + self._building_seconds(whole) / 2 + self._tuning_seconds(job, workload)

    def _head_seconds(self, job: MemberJob, n_features: int) -> float:
        n_classes = len(self._dataset.classes)
        n_fits, n_answers = (n_classes, 2) if self._dataset.task == MULTILABEL else (1, n_classes)
        shape = self._n_fitted, n_features, n_answers
        side_by_side = n_cores() if job.record.depth == "head" else 1
        rounds = math.ceil(len(job.folds) / side_by_side)
        return rounds * n_fits * learners.head_seconds(job.record.head, *shape)

    def _tuning_seconds(self, job: MemberJob, workload: Workload) -> float:
        record, recipe, python = job.record, job.record.fine_tuning, self._speed.python_step
        assert recipe is not None
        tail = workload.after_cut + (workload.before_cut if record.depth == "full" else Work())
        forward = self._forward_seconds(tail, "float32")
        steps = recipe.epochs * math.ceil(self._n_fitted / recipe.batch_size)
        step = recipe.batch_size * _TRAINING_PASS * forward + _TRAINING_STEP * python
        step += tail.weights * self._speed.elementwise * n_cores()  # The optimiser's update.
        n_predicted = len(self._dataset.samples) - self._n_fitted
        fold = steps * step + n_predicted * record.n_views * forward + self._building_seconds(tail)
        seconds = len(job.folds) * fold
        seconds += (
            (len(job.folds) if record.kind == "own" else 1)
            * tail.layers
            * _TRACING_A_LAYER
            * python
        )
        if recipe.head_start == "fitted":
            seconds += len(self._dataset.train) * record.n_views * forward
            seconds += self._head_seconds(job, workload.n_features)
        return seconds

    def _forward_seconds(self, work: Work, precision: str) -> float:
        speed = self._speed
        product = speed.int8_multiply_add if precision == "int8" else speed.float_multiply_add
        return work.multiply_adds * product + work.values * speed.elementwise

    def _building_seconds(self, work: Work) -> float:
        steps = work.layers * _BUILDING_A_LAYER + work.weights * _CONVERTING_A_WEIGHT
        return steps * self._speed.python_step

    def _n_uncached(self, job: MemberJob) -> int:
        files = self._cached(job)
        if job.record.depth != "full" and not files.trunk.is_whole():
            return len(self._dataset.samples)
        cache = kinds.of(job.record).trunk(files, job.spec, self._device, 1).cached_in(job.cache)
        return len(cache.missing(sample.digest for sample in self._dataset.samples))

    def _cached(self, job: MemberJob) -> "compiling.MemberFiles":
        lacking = job.lacking(kinds.of(job.record).starting_files(job.files))
        return compiling.in_cache(job.files, lacking, job.spec, job.cache)

    def _time_onnx_file(self, job: MemberJob) -> tuple[float, int]:
        """Its layers cannot be counted, so it is run. Returns seconds an image, and its width."""
        kind = kinds.of(job.record)
        session = kind.trunk(kind.prepare(job), None, self._device, 1).forward
        assert session is not None
        pixels = np.zeros((n_cores(), *job.record.image_size, 3))
        session(pixels)
        started = time.perf_counter()
        n_features = session(pixels)[0].shape[1]
        return (time.perf_counter() - started) / len(pixels), n_features

    @property
    def _n_fitted(self) -> int:
        return round(len(self._dataset.train) * (1 - 1 / self._dataset.n_folds))

    @property
    def _speed(self) -> Speed:
        return measure(self._device)

    @cached_property
    def _decode_seconds(self) -> float:
        def read(path: Path) -> None:
            load_pixels(path, (224, 224), self._decoding)
            file_digest(path)

        paths = list(self._images.values())
        sample = paths[:: math.ceil(len(paths) / (_DECODED_SAMPLE * n_cores()))]
        started = time.perf_counter()
        list(in_threads(read, sample))
        return (time.perf_counter() - started) / len(sample)
