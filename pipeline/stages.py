"""The main job, top to bottom: prepare, train_oof, train_meta, evaluate."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from . import backbones
from .backbones.spec import BackboneSpec
from .data.checks import check_and_split
from .data.dataset import Dataset, Row
from .data.images import lowlevel
from .data.sources import list_labelled
from .data.sources.imported import read_predictions
from .errors import StackfoldError, unknown_name
from .evaluation.scoring import Predictions, Scored, cross_validate, summarise, summarise_training
from .inference.predictor import Stack
from .learners import metrics
from .learners.base import Learner
from .members import weights
from .members.executors import run_job
from .members.job import MemberJob
from .planning import changes
from .planning.time_limit import Clock, OutOfTime
from .report.page import write_report
from .settings.schema import NO_WEIGHTS, OWN_BACKBONE, Config, Member
from .stacking import features as meta_features
from .stacking.conformal import Conformal
from .stacking.model import check_settings, fit_meta
from .store.cache import cache_root, unpacked_images_folder
from .store.features import MemberPredictions
from .store.model import MemberRecord, MetaRecord
from .store.run import Plan, Run
from .utils.log import logger


@dataclass(frozen=True)
class Prepared:
    dataset: Dataset
    #: Where each image is now, by the hash of its content.
    files: dict[str, Path]


def prepare(
    run: Run, config: Config, overwrite: bool = False, rows: list[Row] | None = None
) -> Prepared:
    """Read the data and fix the split, or confirm that the run's saved split still fits it."""
    rows = rows or list_labelled(config, unpacked_images_folder())
    files = {row.digest: row.path.absolute() for row in rows if row.digest}
    with run.lock():
        if run.is_prepared() and not changes.of_data(run, rows, config, overwrite):
            run.write_locations(rows)
            dataset = run.dataset()
            check_settings(config, dataset.classes)
            return Prepared(dataset, files)

        checked = check_and_split(rows, config)
        check_settings(config, checked.dataset.classes)
        with ExitStack() as locks:
            for name in run.model.member_records():
                locks.enter_context(run.member_lock(name))
            run.write_data(config, rows, checked)
    return Prepared(checked.dataset, files)


def train_oof(
    run: Run,
    config: Config,
    data: Prepared,
    members: Sequence[Member],
    overwrite: bool = False,
    own_backbones: Mapping[str, BackboneSpec] | None = None,
    started: float | None = None,
) -> None:
    """Train each member's unfinished folds, and save its out-of-fold and test predictions."""
    job_for = partial(_job, run, config, data, own_backbones or {})
    clock = Clock(config, started or time.monotonic(), job_for, data.dataset, data.files)
    planned = clock.plan(run, members, overwrite)
    # Every member is checked first, so that a mistake does not surface after hours of training.
    for member in planned:
        changes.of_member(run, job_for(member).record, overwrite)
    others = [m for m in config.members if m.name not in {member.name for member in members}]

    def save(planned: Sequence[Member]) -> None:
        with run.lock():
            if config.time_limit is None:
                run.write_config(config)
            else:
                run.write_config(config.model_copy(update={"members": (*others, *planned)}))
                run.write_plan(Plan(time_limit=config.time_limit, wanted=tuple(members)))

    save(planned)
    begun = [member for member in planned if run.features(member.name).finished_folds()]
    clock.announce(planned)
    for index, member in enumerate(planned):
        # The first member is always finished, so that there is a stack.
        check = clock.check if index else lambda: None
        try:
            _train_member(run, config, partial(job_for, member), overwrite, check)
        except OutOfTime:
            late = [m for m in planned[index:] if not run.features(m.name).is_finished()]
            logger.warning(
                f"There is no time left for {', '.join(member.name for member in late)}."
            )
            for name in (member.name for member in late if member not in begun):
                with run.member_lock(name):
                    run.remove_member(name)
            save([member for member in planned if member not in late])
            return


def _job(
    run: Run, config: Config, data: Prepared, own: Mapping[str, BackboneSpec], member: Member
) -> MemberJob:
    """What is left to do for a member. If it has changed, that is everything."""
    dataset, spec = data.dataset, own.get(member.name) or backbones.get(member.backbone)
    record = MemberRecord(
        settings=member,
        weights_id=weights.identify(spec, member.weights, config.seed),
        data_fingerprint=dataset.fingerprint,
        n_folds=dataset.n_folds,
        seed=config.seed,
    )
    folds = set(range(dataset.n_folds))
    if not changes.of_member(run, record, overwrite=True):
        folds -= set(run.features(member.name).finished_folds())
    shared, todo = Run(run.path.absolute()), tuple(sorted(folds))
    return MemberJob(shared, record, spec, dataset, data.files, todo, cache_root(), config.device)


def _train_member(
    run: Run,
    config: Config,
    make_job: Callable[[], MemberJob],
    overwrite: bool,
    check_time: Callable[[], None],
) -> None:
    started, member = time.monotonic(), make_job().record.settings
    with run.member_lock(member.name):
        job, features = make_job(), run.features(member.name)
        if job.folds:
            check_time()
            if changes.of_member(run, job.record, overwrite):
                run.remove_member(member.name)
            if member.weights == NO_WEIGHTS and member.backbone != OWN_BACKBONE:
                logger.info(f"{member.name} starts from random weights, as --weights none asks.")
            run.model.member(member.name).write_record(job.record)
            run_job(job, config, check_time)
        if job.folds or not features.is_finished():
            logs = zip(features.finished_folds(), features.fold_logs(), strict=True)
            earlier = sum(log["seconds"] for fold, log in logs if fold not in job.folds)
            features.write_seconds(earlier + time.monotonic() - started)
            features.assemble(job.dataset)
    note = f"{time.monotonic() - started:.0f} s" if job.folds else "already trained"
    _announce(run, member.name, job.dataset, note)


def import_member(
    run: Run, name: str, tables: Sequence[Path], config: Config, overwrite: bool = False
) -> None:
    """Add another tool's predictions as a member that has no model."""
    dataset = run.dataset()
    predictions = MemberPredictions(*read_predictions(tables, dataset, config))
    with run.member_lock(name):
        if (run.features(name).is_finished() or run.model.member(name).record()) and not overwrite:
            raise StackfoldError(
                f"{run.path} already has a member called {name}. Choose another name, or pass "
                "--overwrite to replace it."
            )
        run.remove_member(name)
        run.features(name).write(predictions, dataset)
    _announce(run, name, dataset, "imported")


def train_meta(run: Run, config: Config, own_learner: Learner | None = None) -> MetaRecord:
    """Fit the meta-learner on the out-of-fold rows of whichever members are finished."""
    with run.lock():
        dataset, members = run.dataset(), _feature_hashes(run)
        check_settings(config, dataset.classes)
        for name in set(config.combine) - members.keys():
            raise StackfoldError(unknown_name("finished member", name, members))
        if config.image_features and run.image_features(config.white_level) is None:
            described = lowlevel.describe_dataset(dataset, run.image_files(), config.white_level)
            run.write_image_features(config.white_level, described)

        oof, _ = meta_features.load(run, dataset, list(members), config.white_level)
        fitted = fit_meta(oof, config, own_learner)
        record = MetaRecord(
            settings=config.meta_settings(),
            choice=fitted.meta.choice,
            classes=dataset.classes,
            members=members,
            white_level=config.white_level,
            training=summarise_training(oof, fitted, config),
        )
        if record != run.model.meta_record():
            run.results.remove()
        run.write_config(run.config().model_copy(update=dict(record.settings)))
        # The record goes first and comes back last, so it never describes other arrays.
        run.model.withdraw_meta()
        run.write_trials(fitted.held_out, fitted.seconds)
        conformal = Conformal.calibrate(oof.labels, fitted.held_out)
        run.model.write_meta(record, fitted.meta.model.arrays(), vars(conformal))
    return record


def evaluate(run: Run) -> dict[str, Any]:
    """Score the stack: on the test set or, where the run has none, by cross-validation.

    This is the only stage that looks at the test labels.
    """
    with run.lock():
        dataset, stack = run.dataset(), load_stack(run)
        record = stack.record
        oof, test = meta_features.load(run, dataset, list(record.members), record.white_level)
        if len(dataset.test):
            rows, evidence, answers = dataset.test, test, Predictions.of(stack.meta, test)
        else:
            rows, evidence = dataset.train, oof.evidence
            answers = cross_validate(oof, record.settings)
        scored = Scored(rows.labels, rows.units, answers, evidence)
        scores = summarise(scored, record, "test" if len(dataset.test) else "cross-validation")
        predicted = zip(stack.table_rows(rows.ids, answers), rows.labels, strict=True)
        table = [[*cells, dataset.classes[label]] for cells, label in predicted]
        run.results.write_predictions([[*stack.header(), "true_label"], *table])
        write_report(run, stack, oof, scored, scores)
        run.results.write_metrics(scores)
    return scores


def meta_is_current(run: Run, config: Config) -> bool:
    record = run.model.meta_record()
    current = config.meta_settings(), _feature_hashes(run)
    return record is not None and (record.settings, record.members) == current


def load_stack(run: Run, must_be_current: bool = True, own_learner: Learner | None = None) -> Stack:
    """A stack that only lacks a newer member is still whole, and can go on predicting."""
    members, record = _feature_hashes(run), run.model.meta_record()
    if record and record.members != members:
        differing = {name for name, _ in members.items() ^ record.members.items()}
        message = (
            f"The meta-learner is out of date: {', '.join(sorted(differing))} changed or finished "
            "after it was fitted. Run 'stackfold train-meta'."
        )
        if must_be_current or differing & record.members.keys():
            raise StackfoldError(message)
        logger.warning(message)
    return Stack.load(run.model, own_learner)


def _feature_hashes(run: Run) -> dict[str, str]:
    if not (hashes := run.feature_hashes()):
        raise StackfoldError(f"No member of {run.path} is finished. Run 'stackfold train-oof'.")
    return hashes


def _announce(run: Run, member: str, dataset: Dataset, note: str) -> None:
    scored = dataset.train.labels, run.features(member).read(dataset).oof
    logger.info(
        f"{member}: out-of-fold accuracy {metrics.accuracy(*scored):.1%}, "
        f"log-loss {metrics.log_loss(*scored):.3f} ({note})"
    )
