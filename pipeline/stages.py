"""The main job, top to bottom: prepare, train_oof, train_meta, evaluate."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from stackfold import backbones, changes, learners, metrics
from stackfold.backbones import weights
from stackfold.config import Config, Member
from stackfold.data.checks import check_and_split
from stackfold.data.dataset import Dataset
from stackfold.data.sources import list_labelled
from stackfold.errors import StackfoldError
from stackfold.meta.features import MetaFeatures
from stackfold.meta.scoring import Evaluation, score_stack
from stackfold.nets.executors import run_job
from stackfold.nets.job import MemberJob
from stackfold.progress import say, warn
from stackfold.stack import Stack
from stackfold.store.cache import cache_root, unpacked_images_folder
from stackfold.store.model import MemberRecord, MetaRecord
from stackfold.store.run import Run


@dataclass(frozen=True)
class Prepared:
    dataset: Dataset
    #: Where each image is now, by the hash of its content.
    files: dict[str, Path]


def prepare(run: Run, config: Config, overwrite: bool = False) -> Prepared:
    """Read the data and fix the split, or confirm that the run's saved split still fits it."""
    rows = list_labelled(config, unpacked_images_folder())
    files = {row.digest: row.path.absolute() for row in rows if row.digest}
    with run.lock():
        if run.is_prepared():
            changed = changes.in_data(run.listed_rows(), rows) + changes.in_split(
                run.config(), config
            )
            if not changed:
                run.write_source(config, rows)
                return Prepared(run.dataset(), files)
            if not overwrite:
                raise _conflict(f"The data or its split is not what {run.path} holds", changed)

        dataset, excluded = check_and_split(rows, config)
        with ExitStack() as locks:
            for name in run.model.member_records():
                locks.enter_context(run.member_lock(name))
            run.write_data(config, rows, dataset, excluded)
    return Prepared(dataset, files)


def train_oof(
    run: Run, config: Config, data: Prepared, members: Sequence[Member], overwrite: bool = False
) -> None:
    """Train each member's unfinished folds, and save its out-of-fold and test predictions."""
    dataset = data.dataset
    # Every member is checked first, so that a mistake does not surface after hours of training.
    records = [_plan_member(run, member, dataset, config.seed, overwrite) for member in members]
    for record in records:
        name = record.settings.name
        features, files = run.features(name), run.model.member(name)
        started = time.monotonic()
        with run.member_lock(name):
            if _member_changes(run, record, overwrite):
                run.remove_member(name)
            folds = tuple(sorted(set(range(dataset.n_folds)) - set(features.finished_folds())))
            if folds:
                files.write_record(record)
                job = MemberJob(
                    run=Run(run.path.absolute()),
                    record=record,
                    backbone=backbones.get(record.settings.backbone),
                    dataset=dataset,
                    files=data.files,
                    folds=folds,
                    cache_root=cache_root(),
                    device=config.device,
                )
                run_job(job, config)
            if folds or not features.is_finished():
                features.assemble(dataset)
        oof, labels = features.read(dataset).oof, dataset.train.labels
        say(
            f"{name}: out-of-fold accuracy {metrics.accuracy(labels, oof):.1%}, "
            f"log-loss {metrics.log_loss(labels, oof):.3f} "
            f"({f'{time.monotonic() - started:.0f} s' if folds else 'already trained'})"
        )


def train_meta(run: Run, config: Config) -> MetaRecord:
    """Fit the meta-learner on the out-of-fold rows of whichever members are finished."""
    with run.lock():
        members = _feature_hashes(run)
        features = MetaFeatures.load(run, list(members))
        fitted = learners.get(config.learner).fit(features.problem)
        record = MetaRecord(
            learner=config.learner,
            parameters=fitted.parameters,
            classes=features.dataset.classes,
            members=members,
        )
        if record != run.model.meta_record():
            run.remove_results()
        run.model.write_meta(record, fitted.model.arrays())
    return record


def evaluate(run: Run) -> Evaluation:
    """Score the stack. This is the only stage that looks at the test labels."""
    with run.lock():
        stack = load_stack(run)
        features = MetaFeatures.load(run, list(stack.members))
        result = score_stack(features, stack.record.learner, stack.meta)
        scored = zip(result.rows.ids, result.probabilities, result.rows.labels, strict=True)
        table = [[*stack.table_row(image, p), stack.classes[label]] for image, p, label in scored]
        run.write_results(result.metrics, [[*stack.header(), "true_label"], *table])
    return result


def meta_is_current(run: Run, config: Config) -> bool:
    record = run.model.meta_record()
    return bool(
        record and (record.learner, record.members) == (config.learner, _feature_hashes(run))
    )


def load_stack(run: Run, must_be_current: bool = True) -> Stack:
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
        warn(message)
    return Stack.load(run.model)


def _feature_hashes(run: Run) -> dict[str, str]:
    if not (hashes := run.feature_hashes()):
        raise StackfoldError(f"No member of {run.path} is finished. Run 'stackfold train-oof'.")
    return hashes


def _plan_member(
    run: Run, member: Member, dataset: Dataset, seed: int, overwrite: bool
) -> MemberRecord:
    record = MemberRecord(
        settings=member,
        weights_id=weights.identify(backbones.get(member.backbone), member.weights, seed),
        data_fingerprint=dataset.fingerprint,
        n_folds=dataset.n_folds,
        seed=seed,
    )
    _member_changes(run, record, overwrite)
    return record


def _member_changes(run: Run, record: MemberRecord, overwrite: bool) -> list[str]:
    """How the saved member differs. It is an error if finished folds would be lost unasked."""
    name = record.settings.name
    saved = run.model.member(name).record()
    changed = changes.in_member(saved, record) if saved else ["its model is missing"]
    if changed and run.features(name).finished_folds() and not overwrite:
        raise _conflict(f"{name} in {run.path} was trained in another way", changed)
    return changed


def _conflict(heading: str, changed: list[str]) -> StackfoldError:
    listing = "".join(f"\n  - {change}" for change in changed)
    return StackfoldError(
        f"{heading}:{listing}\nPass --run with a new folder to keep both, or --overwrite to "
        "replace what is affected."
    )
