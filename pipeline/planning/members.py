"""Resolves each member's settings to a record, and decides what to keep, resume or replace."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from ..backbones import BackboneSpec
from ..data.dataset import Dataset
from ..members import kinds
from ..members.device import Device
from ..members.job import MemberJob
from ..members.sizes import automatic_size
from ..settings.marks import PATCHES
from ..settings.members import Member
from ..store.cache import Cache
from ..store.inventory import Inventory
from ..store.records import MemberRecord
from ..store.run import Run
from ..utils.log import logger
from . import changes
from .request import Request

# A warning is given when a typical image is shrunk more times than this.
_SHRINK_WORTH_A_WARNING = 4


def check_backbones(run: Run, request: Request) -> None:
    """The mistakes that show without the data."""
    for member in request.members:
        kinds.asked(member).find_spec(member, request.own_backbones, run.saved_record(member.name))


def warn_of_lost_detail(members: Sequence[Member], typical: tuple[float, float] | None) -> None:
    if typical and members and PATCHES not in (member.backbone for member in members):
        sizes = (m.image_size or automatic_size(typical, m.max_resolution) for m in members)
        shrink = max(np.divide(typical, max(sizes, key=math.prod)))
        if shrink > _SHRINK_WORTH_A_WARNING:
            logger.warning(
                f"A typical image ({typical[0]:.0f}x{typical[1]:.0f}) is shrunk {shrink:.0f} "
                "times, so small details are lost. If they decide the class, crop the images or "
                f"add the member {PATCHES}."
            )


@dataclass
class MemberPlanner:
    """Makes a job of each member, for one request on one prepared run."""

    run: Run
    request: Request
    inventory: Inventory
    #: Asked only where a new member's precision depends on it, since asking can start Keras.
    device: Callable[[], Device]
    _jobs: dict[str, MemberJob] = field(default_factory=dict)

    @property
    def dataset(self) -> Dataset:
        return self._context.dataset

    def job(self, member: Member) -> MemberJob:
        key = member.model_dump_json()
        if key not in self._jobs:
            self._jobs[key] = self._new_job(member)
        return self._jobs[key]

    def checked_job(self, member: Member) -> MemberJob:
        """Refuses to replace finished work unless the request allows it, or only marks changed."""
        job, features = self.job(member), self.run.features(member.name)
        has_work = features.finished_folds() or features.is_finished()
        saved = self.run.saved_record(member.name)
        only_marks = saved and saved.model_copy(update={"marks": job.record.marks}) == job.record
        if job.replaces and has_work and not (self.request.may_replace or only_marks):
            raise changes.member_conflict(self.run, job.record)
        return job

    def _new_job(self, member: Member) -> MemberJob:
        saved = self.run.saved_record(member.name)
        spec, record = self._resolve(member, saved)
        if saved and record != saved:  # It is replaced, so nothing need stay as it was.
            spec, record = self._resolve(member, None)
        files, features = self.run.model.files_for(record), self.run.features(member.name)
        folds = tuple(
            fold
            for fold in range(record.n_folds)
            if not (features.has_whole_fold(record, fold) and files.fold(fold).is_whole())
        )
        is_done = (
            record == saved
            and not folds
            and features.is_whole(record, self.dataset)
            and all(file.is_whole() for file in kinds.starting_files(files))
        )
        # Without a record, finished features are imported ones, unless they are this member's.
        is_foreign = features.is_finished() and not features.finished_folds()
        return MemberJob(
            run=Run(self.run.path.absolute(), self.run.draft_of),
            member=member,
            record=record,
            spec=spec,
            dataset=self.dataset,
            images=self.images,
            cache=Cache.default(),
            folds=folds,
            replaces=record != saved if saved else is_foreign,
            is_done=is_done,
            marks=self.inventory.marks,
        )

    def _resolve(
        self, member: Member, saved: MemberRecord | None
    ) -> tuple[BackboneSpec | None, MemberRecord]:
        kind = kinds.asked(member)
        spec = kind.find_spec(member, self.request.own_backbones, saved)
        return spec, kind.resolve(member, spec, self._context, saved)

    @cached_property
    def _context(self) -> kinds.Context:
        return kinds.Context(self.request.config, self.inventory, self.device)

    @cached_property
    def images(self) -> dict[str, Path]:
        files = self.inventory.image_files()
        return {sample.digest: files[sample.digest] for sample in self.dataset.samples}
