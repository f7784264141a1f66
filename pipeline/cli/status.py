"""Where a run stands."""

from ..errors import count
from ..learners import metrics
from ..store.run import Run
from .text import percent, table


def describe(run: Run) -> str:
    config, dataset = run.config(), run.dataset()
    depths = {member.name: str(member.depth) for member in config.members}
    imported = [name for name in run.finished_members() if not run.model.member(name).record()]
    depths |= dict.fromkeys(imported, "imported")
    rows = [("member", "depth", "folds", "out-of-fold accuracy", "log-loss")]
    for name, depth in depths.items():
        features = run.features(name)
        scores = ("-", "-")
        if features.is_finished():
            scored = dataset.train.labels, features.read(dataset).oof
            scores = (percent(metrics.accuracy(*scored)), f"{metrics.log_loss(*scored):.3f}")
        folds = f"{len(features.finished_folds())}/{dataset.n_folds}"
        rows.append((name, depth, "-" if name in imported else folds, *scores))
    heading = (
        f"{run.path}: {len(dataset.train):,} training and {count(len(dataset.test), 'test image')} "
        f"in {len(dataset.classes):,} classes, from {config.data}"
    )
    return "\n\n".join([heading, table(rows), _stack(run)])


def _stack(run: Run) -> str:
    record, scores = run.model.meta_record(), run.results.metrics()
    if record is None:
        step = "train-meta" if run.finished_members() else "train-oof"
        return f"The meta-learner is not fitted yet. Next: stackfold {step}"
    fitted = f"Meta-learner: {record.choice.learner} on {', '.join(record.choice.inputs)}"
    if record.members != run.feature_hashes():
        return f"{fitted}\nIt and any scores are out of date. Next: stackfold train-meta"
    if scores is None:
        return f"{fitted}\nThe stack is not scored yet. Next: stackfold evaluate"
    return (
        f"{fitted}\nStack ({scores['scored_on']}): "
        f"accuracy {percent(scores['stack']['accuracy'])}, "
        f"log-loss {scores['stack']['log_loss']:.3f}"
    )
