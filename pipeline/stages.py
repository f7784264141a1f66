"""The main job, top to bottom: prepare, train_oof, train_meta, evaluate, and `run` for all four.

Each stage skips what is saved and whole, and leaves earlier results as they were if it fails.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np

from .data.images import fitting
from .evaluation.results import Scores
from .evaluation.scoring import LabelledFeatures, score_by_cross_validation, score_test_set
from .inference.reporting import save_results
from .inference.timing import timings_for
from .learners.base import Learner
from .members import lifecycle
from .planning.data import (
    Source,
    check_change,
    has_new_corrections,
    saved_inventory,
    take_inventory,
)
from .planning.marks import has_new_marks, with_marked_member, with_marks
from .planning.member_list import save_members
from .planning.members import MemberPlanner, check_backbones, warn_of_lost_detail
from .planning.request import Request
from .planning.schedule import OutOfTime, Schedule
from .report import text
from .settings.meta import MetaSettings
from .stacking.fitting import check_settings, check_targets, fit_stack
from .stacking.stack import Stack
from .store.inventory import Inventory, paths_of
from .store.meta import MetaFiles
from .store.run import Run
from .utils.hashing import fingerprint
from .utils.log import logger, recorded_warnings


def run(saved: Run, request: Request, evaluated: bool = True) -> Stack:
    """Every stage. Without `evaluated`, it ends with the fitted stack."""
    with _draft_if_replacing(saved, request) as trained:
        inventory = train_oof(trained, request)
        # The earlier results go only once the new stack has its own.
        with trained.transaction() as draft:
            if (files := MetaFiles(draft, inventory)).stack_is_current(request.config.meta):
                files.measure_appearance()  # Only if its file is damaged or missing.
                stack = draft.model.stack()
            else:
                stack = train_meta(draft, request.config.meta, request.own_learner)
                logger.info(text.meta_summary(stack.record) + "\n")
            if draft.results.are_whole():
                draft.versions.keep_results(inventory)
            elif evaluated:
                evaluate(draft)
    return stack


def prepare(run: Run, request: Request) -> Inventory:
    """Read the data and fix the split. An image that the run already has keeps its place."""
    config = request.config
    check_backbones(run, request)
    with recorded_warnings() as warnings:
        source = Source.read(run, request)
        with run.lock():
            saved = saved_inventory(run)
            is_current = saved and saved.listing.covers(source.listing) and not request.resplit
            if saved and is_current and run.model.training_index.is_whole():
                inventory = saved.model_copy(update={"paths": paths_of(source.rows)})
                inventory = with_marks(inventory, run, request, saved)
                if inventory.marks != saved.marks:
                    run.results.remove()
                check_settings(config.meta, inventory.classes, inventory.task)
                if inventory != saved or not run.data.tables_are_whole(saved):
                    run.data.write(inventory)
                run.write_roles(source.roles)
                return inventory

            inventory, index = take_inventory(run, request, source, saved)
            inventory = with_marks(inventory, run, request, saved)
            check_settings(config.meta, inventory.classes, inventory.task)
            has_changed = check_change(run, request, saved, inventory)
            warn_of_lost_detail(request.members, inventory.typical_size)
            with run.transaction() as draft, lifecycle.locked(run, run.stored_members()):
                draft.write_data(config, inventory, index, keep_results=not has_changed)
                draft.write_roles(source.roles)
                draft.write_warnings("prepare", warnings)
    return inventory


def summary(inventory: Inventory) -> str:
    """What `prepare` found."""
    table = text.data_summary(inventory.dataset(), inventory.excluded)
    lines = [table, inventory.grouping.summary, fitting.describe(inventory.decoding)]
    return "\n".join(filter(None, lines))


def train_oof(saved: Run, request: Request) -> Inventory:
    """Train each member's missing folds, and save its out-of-fold and test predictions."""
    with _draft_if_replacing(saved, request) as run:
        inventory = prepare(run, request)
        request = with_marked_member(request, inventory)
        # Before any training, so that a target which needs more images costs no time.
        dataset = inventory.dataset()
        check_targets(request.config.meta, dataset.classes, dataset.task, dataset.train.labels)
        logger.info(summary(inventory))
        with recorded_warnings() as warnings:
            if _train_members(run, request, inventory):
                run.write_warnings("train-oof", [*request.warnings, *warnings])
    return inventory


def _train_members(run: Run, request: Request, inventory: Inventory) -> bool:
    """Returns whether there was anything to do."""
    executor = lifecycle.executor_for(request.config.compute)
    planner = MemberPlanner(run, request, inventory, lambda: executor.device)
    schedule = Schedule(planner)

    # Plan what to keep, resume or replace. Any mistake shows now, not after hours of training.
    members = schedule.choose_members()
    todo = lifecycle.unfinished([planner.checked_job(member) for member in members])

    with suppress(OutOfTime):
        for batch in schedule.batches(todo):
            schedule.check()
            # Downloads can fail, so they come before any change to the run.
            prepared = lifecycle.prepare(batch)
            with lifecycle.started(batch, lambda: save_members(run, request, members)):
                lifecycle.train(batch, prepared, executor, schedule.announce, schedule.check)

    late = lifecycle.out_of_time(todo)
    save_members(run, request, [member for member in members if member.name not in late])
    return bool(todo)


def train_meta(run: Run, settings: MetaSettings, own_learner: Learner | None = None) -> Stack:
    """Fit the meta-learner on the out-of-fold rows of the run's finished members."""
    with run.transaction() as draft, recorded_warnings() as warnings:
        files = MetaFiles(draft, draft.data.read())
        if settings.image_features:
            files.describe_images()
        files.measure_appearance()
        oof = files.out_of_fold(settings.image_features)
        fitted = fit_stack(oof, settings, own_learner, timings_for(files, settings))
        files.write_stack(fitted, settings)
        draft.write_config(draft.config().model_copy(update={"meta": settings}))
        draft.write_warnings("train-meta", warnings)
    return fitted.stack


def evaluate(run: Run, stack: Stack | None = None) -> Scores:
    """Score the stack: on the test set or, where the run has none, by cross-validation.

    This is the only stage that looks at the test labels. `stack` stands in for the saved one, where
    that has a learner of the user's own.
    """
    with run.transaction() as draft:
        files = MetaFiles(draft, draft.data.read())
        stack, settings = stack or draft.model.stack(), draft.config().meta
        files.refuse_outdated_stack()
        oof, grouping = files.out_of_fold(stack.record.image_features), files.inventory.grouping
        test = files.dataset.test
        if len(test):
            has_relative = np.isin(test.units, oof.units)
            data = LabelledFeatures(
                test.labels, test.units, files.test_features(stack), has_relative, test.groups
            )
            evaluation = score_test_set(stack, data, grouping)
        else:
            evaluation = score_by_cross_validation(stack, oof, settings, grouping)
        return save_results(files, stack, oof, evaluation)


@contextmanager
def _draft_if_replacing(run: Run, request: Request) -> Iterator[Run]:
    """Work that may replace a member is done in a draft, which the same request resumes."""
    if run.draft_of or not (
        run.exists()
        and (request.may_replace or has_new_corrections(run) or has_new_marks(run, request))
    ):
        yield run
        return
    subjects = [request.config.data, request.config.pixels, request.config.split]
    asked = [subject.model_dump(mode="json") for subject in subjects]
    key = fingerprint([request.resplit, run.corrections.digest(), *asked])
    with run.transaction(resume_key=key) as draft:
        yield draft
