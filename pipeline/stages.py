"""The main job, top to bottom: prepare, train_oof, train_meta, evaluate, and `run` for all four.

Each stage skips what is saved and whole, and leaves earlier results as they were if it fails.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from .data.images import fitting
from .data.sources import list_labelled
from .evaluation.results import Scores
from .evaluation.scoring import LabelledFeatures, score_by_cross_validation, score_test_set
from .inference.reporting import save_results
from .learners.base import Learner
from .members import compiling, lifecycle
from .members.executors import executor_for
from .planning import changes
from .planning.data import saved_inventory, take_inventory
from .planning.members import MemberPlanner, check_backbones, warn_of_lost_detail
from .planning.request import Request
from .planning.roster import save_members
from .planning.schedule import OutOfTime, Schedule
from .report import text
from .settings.meta import MetaSettings
from .stacking.fitting import check_settings, fit_stack
from .stacking.stack import Stack
from .store.cache import Cache
from .store.inventory import Inventory, Listing, paths_of
from .store.meta import MetaFiles
from .store.run import Run
from .utils.hashing import fingerprint
from .utils.log import logger


def run(run: Run, request: Request, evaluated: bool = True) -> Stack:
    """Every stage. Without `evaluated`, it ends with the fitted stack."""
    with _in_draft(run, request, needed=run.model.has_stack()) as run:
        inventory = train_oof(run, request)
        if MetaFiles(run, inventory).stack_is_current(request.config.meta):
            stack = run.model.stack()
        else:
            stack = train_meta(run, request.config.meta, request.own_learner)
            logger.info(text.meta_summary(stack.record) + "\n")
        if evaluated and not run.results.are_whole():
            evaluate(run)
    return stack


def prepare(run: Run, request: Request) -> Inventory:
    """Read the data and fix the split. An image that the run already has keeps its place."""
    config = request.config
    check_backbones(run, request)
    rows = request.rows or list_labelled(config.data, Cache.default().unpacked_images)
    with run.lock():
        saved = saved_inventory(run)
        is_current = saved and saved.listing.covers(Listing.of(rows, config))
        if saved and is_current and not request.resplit and run.model.training_index.is_whole():
            inventory = saved.model_copy(update={"paths": paths_of(rows)})
            check_settings(config.meta, inventory.classes)
            if inventory != saved or not run.data.tables_are_whole(saved):
                run.data.write(inventory)
        else:
            inventory, index = take_inventory(run, request, rows, saved)
            check_settings(config.meta, inventory.classes)
            changed = changes.in_data(run, saved, inventory)
            if changed and not request.may_replace:
                raise changes.data_conflict(run, changed)
            warn_of_lost_detail(request.members, inventory.typical_size)
            with run.transaction() as draft, lifecycle.locked(run, run.stored_members()):
                draft.write_data(config, inventory, index, keep_results=not changed)
    return inventory


def summary(inventory: Inventory) -> str:
    """What `prepare` found."""
    table = text.data_summary(inventory.dataset(), inventory.excluded)
    lines = [table, inventory.grouping.summary, fitting.describe(inventory.decoding)]
    return "\n".join(filter(None, lines))


def train_oof(run: Run, request: Request) -> Inventory:
    """Train each member's missing folds, and save its out-of-fold and test predictions."""
    with _in_draft(run, request) as run:
        inventory = prepare(run, request)
        logger.info(summary(inventory))
        executor = executor_for(request.config.compute)
        planner = MemberPlanner(run, request, inventory, lambda: executor.device)
        schedule = Schedule(planner)

        # Plan what to keep, resume or replace. Any mistake shows now, not after hours of training.
        members = schedule.choose_members()
        jobs = [planner.checked_job(member) for member in members]
        for job in jobs:
            if job.is_done:
                lifecycle.announce(job.features, job.record, job.dataset, "already trained")
        todo = [job for job in jobs if not job.is_done]

        try:
            for batch in schedule.batches(todo):
                schedule.check()
                with lifecycle.locked(run, [job.name for job in batch]):
                    compiled = [compiling.compile_missing(job) for job in batch]
                    schedule.announce(todo)
                    with run.lock():
                        save_members(run, request, members, schedule.plan)
                        for job in batch:
                            lifecycle.start(job)
                    for files in compiled:
                        compiling.install(files)
                    lifecycle.train(batch, executor, schedule.check)
        except OutOfTime:
            late = lifecycle.give_up(todo)
            members = [member for member in members if member.name not in late]
        save_members(run, request, members, schedule.plan)
    return inventory


def train_meta(run: Run, settings: MetaSettings, own_learner: Learner | None = None) -> Stack:
    """Fit the meta-learner on the out-of-fold rows of the run's finished members."""
    with run.transaction() as draft:
        files = MetaFiles(draft, draft.data.read())
        if settings.image_features:
            files.describe_images()
        latencies = lifecycle.measure_latencies(files) if settings.max_latency else None
        fitted = fit_stack(
            files.out_of_fold(settings.image_features), settings, own_learner, latencies
        )
        files.write_stack(fitted, settings)
        draft.write_config(draft.config().model_copy(update={"meta": settings}))
    return fitted.stack


def evaluate(run: Run) -> Scores:
    """Score the stack: on the test set or, where the run has none, by cross-validation.

    This is the only stage that looks at the test labels.
    """
    with run.transaction() as draft:
        files = MetaFiles(draft, draft.data.read())
        stack, settings = draft.model.stack(), draft.config().meta
        files.refuse_outdated_stack()
        oof, grouping = files.out_of_fold(stack.record.image_features), files.inventory.grouping
        test = files.dataset.test
        if len(test):
            has_relative = np.isin(test.units, oof.units)
            data = LabelledFeatures(
                test.labels, test.units, files.test_features(stack), has_relative
            )
            evaluation = score_test_set(stack, data, grouping)
        else:
            evaluation = score_by_cross_validation(stack, oof, settings, grouping)
        save_results(files, stack, oof, evaluation)
    return evaluation.scores


@contextmanager
def _in_draft(run: Run, request: Request, needed: bool = False) -> Iterator[Run]:
    """Work that may replace earlier results is done in a draft, which the same request resumes."""
    if run.draft_of or not (run.exists() and (needed or request.may_replace)):
        yield run
        return
    subjects = [request.config.data, request.config.pixels, request.config.split]
    key = fingerprint(
        [request.overwrite, request.resplit, *(s.model_dump(mode="json") for s in subjects)]
    )
    with run.transaction(resume_key=key) as draft:
        yield draft
