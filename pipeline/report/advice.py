"""What would make the model better or cheaper. Advice is given only where it cannot cost much."""

from collections.abc import Iterator

from ..errors import count, some
from ..evaluation.results import Scores
from ..evaluation.significance import SIGNIFICANCE
from .layout import printable
from .phrases import command, target, usual_error

#: A rival is as good as the stack once the stack is shown to be ahead by less than this.
_NEGLIGIBLE = 0.01
_CLUSTERS_NAMED = 2


def advice(scores: Scores) -> list[str]:
    """The most useful first."""
    kinds = (
        _guessing,
        _lost_detail,
        _missed_target,
        _too_many_wrong,
        _clusters,
        _missed_classes,
        _suspects,
        _one_member,
    )
    return [step for kind in kinds for step in kind(scores)]


def is_guessing(scores: Scores) -> bool:
    verdict = scores.verdict
    # A recall target gives up accuracy on purpose, so then only the ranking can tell.
    guess = getattr(scores.largest_class, verdict.score)
    beats_guess = not scores.goal.recall and verdict.interval.low > guess
    # With a single class to score, there is no AUC, and nothing can beat guessing that class.
    return not (beats_guess or scores.stack.auc is None or verdict.beats_chance_ranking)


def _guessing(scores: Scores) -> Iterator[str]:
    if is_guessing(scores):
        yield "See in the report whether the images, as the networks get them, show the label."


def _lost_detail(scores: Scores) -> Iterator[str]:
    """A score is poor if it is nearer to guessing than to perfect."""
    verdict = scores.verdict
    guess = getattr(scores.largest_class, verdict.score)
    if (verdict.shrunk_by or 1) >= 2 and verdict.interval.value < (1 + guess) / 2:
        yield (
            f"The images were shrunk {verdict.shrunk_by:g} times. If small details decide, add the "
            f"member that sees them: {command('train-oof --backbone patches')}, and then "
            f"{command('run')}"
        )


def _missed_target(scores: Scores) -> Iterator[str]:
    goal, found = scores.goal, scores.verdict.sensitivity
    if goal.recall and found and found.high < goal.recall < 1:
        yield (
            f"The recall falls clearly short of {target(goal.recall)}. Add training images of "
            f"'{printable(goal.positive or '')}' like those that it misses."
        )


def _too_many_wrong(scores: Scores) -> Iterator[str]:
    if (found := scores.accepted) and found.accuracy and found.accuracy.high < found.target:
        yield (
            f"Do not rely on the accepted answers: clearly under {target(found.target)} are right. "
            "Add training images that were taken as these were."
        )


def _clusters(scores: Scores) -> Iterator[str]:
    places = {"": scores.error_clusters, ", out of fold,": scores.training_error_clusters}
    findings = [
        f"'{printable(c.group)}'{place} has {c.share_of_images:.0%} of the images but "
        f"{c.share_of_errors:.0%} of the mistakes, mostly {usual_error(c)}"
        for place, clusters in places.items()
        for c in clusters or []
    ]
    if findings:
        yield f"Look at the groups where mistakes cluster: {'; '.join(findings[:_CLUSTERS_NAMED])}."


def _missed_classes(scores: Scores) -> Iterator[str]:
    goal, usual_size = scores.goal, scores.n_images / len(scores.per_class)
    missed = [
        printable(name)
        for name, score in scores.per_class.items()
        if score.recall is not None and score.recall < 0.5 and score.support < 0.75 * usual_size
    ]
    if missed and not (goal.recall or goal.is_balanced):
        can_weigh = goal.model_copy(update={"metric": "balanced_accuracy"}).is_balanced
        weigh = command("train-meta --metric balanced_accuracy")
        other_way = f" Or accept more false alarms: {weigh}"
        yield (
            f"Add images of the rare {goal.task.plural} that are mostly missed: {some(missed)}."
            + (other_way if can_weigh else "")
        )


def _suspects(scores: Scores) -> Iterator[str]:
    if scores.verdict.n_suspects and not is_guessing(scores):
        labels = count(scores.verdict.n_suspects, "training label")
        yield f"Look at {labels} that the model doubts: {command('review')}"


def _one_member(scores: Scores) -> Iterator[str]:
    """Not being clearly worse is not enough: a small test set shows no difference clearly."""
    test, used = scores.verdict.against_best_member, scores.verdict.members_used
    if len(used) < 2 or test.name not in used or test.most_gain is None:
        return
    if scores.cascade and (test.name,) != scores.cascade.stages[0]:
        return  # A later member alone can be slower than the cascade.
    finds_as_many = (scores.members[test.name].recall or 0) >= (scores.stack.recall or 0)
    is_better = test.gain < 0 and test.p_value < SIGNIFICANCE
    if finds_as_many and (is_better or test.most_gain < _NEGLIGIBLE):
        alone = command(f"train-meta --combine {test.name}")
        yield f"{test.name} alone is quicker, and as good: {alone}"
