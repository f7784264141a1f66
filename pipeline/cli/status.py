"""The commands that say where a run, and the cache, stand."""

from argparse import Namespace

from ..data.dataset import Dataset
from ..errors import count
from ..learners import metrics
from ..migrations import readable_run
from ..report.text import percent, table
from ..settings.members import IMPORTED, Member
from ..store.cache import Cache, readable_size
from ..store.meta import MetaFiles
from ..store.run import Run


def status(arguments: Namespace) -> None:
    run = readable_run(Run.find(arguments.run))
    config, files = run.config(), MetaFiles(run, run.data.read())
    dataset = files.dataset
    heading = (
        f"{run.path}: {len(dataset.train):,} training and {count(len(dataset.test), 'test image')} "
        f"in {len(dataset.classes):,} classes, from {config.data.data}"
    )
    header = ("member", "depth", "folds", "out-of-fold accuracy", "log-loss")
    parts = [heading, table([header, *(_row(run, member, dataset) for member in config.members)])]
    if dropped := sorted(set(run.stored_members()) - {member.name for member in config.members}):
        parts.append(
            f"Kept, but not in the stack: {', '.join(dropped)}.\n'stackfold train-oof --backbone "
            "NAME' takes one back, and 'stackfold remove-member NAME' deletes it."
        )
    if run.has_unfinished_replacement():
        parts.append("A command with --overwrite or --resplit is unfinished. Repeat it to go on.")
    print("\n\n".join([*parts, _stack(files)]))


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
        scored = dataset.train.labels, features.read(record, dataset).oof
        scores = (percent(metrics.accuracy(*scored)), f"{metrics.log_loss(*scored):.3f}")
    if member.backbone == IMPORTED:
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
    return (
        f"{fitted}\nStack ({scores['scored_on']}): "
        f"accuracy {percent(scores['stack']['accuracy'])}, "
        f"log-loss {scores['stack']['log_loss']:.3f}"
    )
