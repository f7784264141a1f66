"""The commands that say where a run, and the cache, stand."""

from argparse import Namespace
from collections.abc import Mapping
from typing import Any

from ..data.dataset import Dataset
from ..errors import count
from ..members.lifecycle import out_of_fold_scores
from ..migrations import readable_run
from ..planning.data import has_new_corrections
from ..report.text import table
from ..settings.members import IMPORTED, Member
from ..store.cache import Cache, readable_size
from ..store.files import DamagedFile
from ..store.meta import MetaFiles
from ..store.run import Run
from ..store.versions import Version
from ..tasks.names import score_name, score_text


def status(arguments: Namespace) -> None:
    run = readable_run(Run.find(arguments.run))
    config, files = run.config(), MetaFiles(run, run.data.read())
    dataset = files.dataset
    heading = (
        f"{run.path}: {len(dataset.train):,} training and {count(len(dataset.test), 'test image')} "
        f"in {len(dataset.classes):,} classes, from {config.data.data}"
    )
    header = (
        "member",
        "depth",
        "folds",
        f"out-of-fold {score_name(dataset.task.headline)}",
        "log-loss",
    )
    roles = (run.roles(), f"Groups: {files.inventory.grouping.summary}")
    members = table([header, *(_row(run, member, dataset) for member in config.members)])
    parts = [heading, "\n".join(map(str, filter(None, roles))), members]
    if dropped := sorted(set(run.stored_members()) - {member.name for member in config.members}):
        parts.append(
            f"Kept, but not in the stack: {', '.join(dropped)}.\n'stackfold train-oof --backbone "
            "NAME' takes one back, and 'stackfold remove-member NAME' deletes it."
        )
    if run.has_unfinished_replacement():
        parts.append("A command with --overwrite or --resplit is unfinished. Repeat it to go on.")
    if versions := run.versions.all():
        header = ("version", "saved", "corrections", "learner", "score at the time")
        parts.append(table([header, *map(_version, versions)]))
    parts.append(_stack(files))
    if has_new_corrections(run):
        parts.append("corrections.csv has changed. Next: stackfold run")
    print("\n\n".join(parts))


def cache(arguments: Namespace) -> None:
    cache = Cache.default()
    size = readable_size(cache.size())
    if arguments.action == "clear":
        cache.clear()
        print(f"Removed {size} from {cache.root}")
    else:
        print(f"{size} in {cache.root}")
        print("'stackfold cache clear' empties it, and STACKFOLD_CACHE moves it.")


def _row(run: Run, member: Member, dataset: Dataset) -> tuple[str, ...]:
    features, record = run.features(member.name), run.saved_record(member.name)
    scores = ("damaged", "-") if features.is_finished() else ("-", "-")
    if features.is_whole(record, dataset):
        score, log_loss = out_of_fold_scores(features, record, dataset)
        scores = (score_text(dataset.task.headline, score), f"{log_loss:.3f}")
    if not member.has_model:
        return member.name, IMPORTED, "-", *scores
    folds = f"{len(features.finished_folds())}/{dataset.n_folds}"
    return member.name, (record or member).depth, folds, *scores


def _stack(files: MetaFiles) -> str:
    run = files.run
    if not run.model.has_stack():
        step = "train-meta" if run.finished_members() else "train-oof"
        return f"The meta-learner is not fitted yet. Next: stackfold {step}"
    record, scores = run.model.record().stack, run.results.metrics()
    fitted = f"Meta-learner: {record.learner} on {', '.join(record.inputs)}"
    if files.changed_members():
        return f"{fitted}\nIt and any scores are out of date. Next: stackfold train-meta"
    if scores is None:
        return f"{fitted}\nThe stack is not scored yet. Next: stackfold evaluate"
    shown = _shown(scores, record.goal.task.headline, "log_loss")
    return f"{fitted}\nStack ({scores['scored_on']}): {shown}"


def _version(version: Version) -> tuple[str, ...]:
    try:
        note, scores = version.note(), version.metrics()
    except DamagedFile:
        return str(version.number), "damaged", "-", "-", "-"
    score = _shown(scores, scores["verdict"]["score"])
    return (
        str(version.number),
        f"{version.saved:%Y-%m-%d %H:%M}",
        note["n_corrections"],
        scores["learner"],
        score,
    )


def _shown(scores: Mapping[str, Any], *names: str) -> str:
    if not (scores.get("groups") or {}).get("has_true_score", True):
        return "no true score"
    return ", ".join(f"{score_name(n)} {score_text(n, scores['stack'][n])}" for n in names)
