"""A methods paragraph for a paper, made from what the run recorded."""

from collections.abc import Sequence

from .. import __version__
from ..data.dataset import Dataset
from ..errors import count
from ..evaluation.results import Scores
from ..stacking.records import MetaRecord
from ..store.records import MemberRecord
from ..tasks.names import score_name
from .phrases import changes_to, images_in_groups, target

#: By family. A checkpoint's own page may ask for a further citation.
_PAPERS = {
    "mobilenetv2": "Sandler et al. (2018), MobileNetV2: Inverted Residuals and Linear Bottlenecks, "
    "arXiv:1801.04381",
    "densenet": "Huang et al. (2017), Densely Connected Convolutional Networks, arXiv:1608.06993",
    "inception_resnet_v2": "Szegedy et al. (2016), Inception-v4, Inception-ResNet and the Impact "
    "of Residual Connections on Learning, arXiv:1602.07261",
    "convnext": "Liu et al. (2022), A ConvNet for the 2020s, arXiv:2201.03545",
    "dinov2": "Oquab et al. (2023), DINOv2: Learning Robust Visual Features without Supervision, "
    "arXiv:2304.07193",
    "siglip": "Tschannen et al. (2025), SigLIP 2, arXiv:2502.14786",
}
_TRAINED = {"head": "frozen", "tail": "last blocks fine-tuned", "full": "fully fine-tuned"}


def references(members: Sequence[MemberRecord]) -> list[str]:
    """Numbered from 1 in `methods`."""
    return list(dict.fromkeys(filter(None, map(_paper, members))))


def methods(
    dataset: Dataset, scores: Scores, stack: MetaRecord, members: Sequence[MemberRecord]
) -> str:
    """`members` lacks those whose predictions were imported."""
    goal, cited = stack.goal, references(members)
    described = {member.name: _member(member, cited) for member in members}
    networks = [
        described.get(name, f"{name} (predictions made elsewhere)") for name in stack.members
    ]
    training = images_in_groups(len(dataset.train), stack.training.n_groups)
    tried = len(stack.leaderboard)
    chosen = f", chosen out of {tried} by cross-validated {score_name(goal.metric)}," * (tried > 1)
    sentences = [
        f"A classifier for {len(dataset.classes):,} {goal.task.plural} was trained with stackfold "
        f"{__version__} on {training}.",
        f"Images were grouped by {', '.join(scores.groups.evidence)}."
        if scores.groups and scores.groups.n_tied
        else "Images were taken as independent.",
        f"In each of {dataset.n_folds} cross-validation folds, {count(len(networks), 'model')} "
        f"started afresh: {'; '.join(networks)}.",
        "Frozen layers were quantised to int8 where that was quicker."
        if any(member.precision == "int8" for member in members)
        else "",
        f"The meta-learner '{stack.learner}'{chosen} was fitted on the out-of-fold probabilities "
        f"of {', '.join(stack.inputs)}.",
        f"The threshold for '{goal.positive}' was set out of fold for a recall of "
        f"{target(goal.recall)}."
        if goal.recall
        else "",
        "In a cascade, quicker members answered when sure, by thresholds set out of fold."
        if stack.cascade
        else "",
        _evaluation(scores),
        *{f"The seed was {member.seed}." for member in members},
        "The 95% intervals come from a Bayesian bootstrap over whole groups.",
    ]
    return " ".join(filter(None, sentences))


def _paper(member: MemberRecord) -> str | None:
    return _PAPERS.get(member.declaration["family"])


def _member(member: MemberRecord, cited: Sequence[str]) -> str:
    paper, tuning = _paper(member), member.fine_tuning
    source = member.declaration.get("checkpoint", {}).get("repository") or member.backbone
    facts = [
        "random weights" if member.weights_id.startswith("random:") else f"weights from {source}",
        "{} by {} pixels".format(*member.image_size),
        _TRAINED[member.depth],
        f"up to {count(tuning.epochs, 'epoch')} of {tuning.optimizer} at a learning rate of "
        f"{tuning.learning_rate:g}"
        if tuning
        else f"head {member.head}",
        "mirrored images too" if member.flips else "",
    ]
    citation = f" [{cited.index(paper) + 1}]" if paper else ""
    return f"{member.name}{citation} ({', '.join(filter(None, facts))})"


def _evaluation(scores: Scores) -> str:
    verdict = scores.verdict
    images = images_in_groups(scores.n_images, verdict.n_groups)
    if scores.scored_on == "test":
        sentence = f"It was scored on a held-out test set of {images}"
    else:
        sentence = "Each fold was scored by a meta-learner that was chosen and fitted on the others"
    if rest := verdict.without_relatives:
        sentence += f"; {scores.n_images - rest.n_images:,} images had a relative in training"
    if changed := verdict.corrections:
        sentence += f"; after the split, we {changes_to(changed, 'scored image')}"
    return f"{sentence}."
