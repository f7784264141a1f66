"""The answer in plain words, for the terminal and the page."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from ..errors import count
from .text import printable

_SIGNIFICANCE = 0.05
_GAP_WORTH_TELLING = 0.03


def _with_interval(interval: Sequence[float]) -> str:
    value, low, high = interval
    return f"{value:.1%} (95% interval {low:.1%} to {high:.1%})"


def sentences(scores: Mapping[str, Any], has_groups: bool) -> list[str]:
    """The score first, and then what qualifies it."""
    verdict = scores["verdict"]
    name, images = verdict["score"].replace("_", " "), count(scores["n_images"], "image")
    place = f"on {images} that it has not seen"
    if scores["scored_on"] != "test":
        place = f"by cross-validation on {images}"
    guess = scores["largest_class"][verdict["score"]]
    lines = [
        f"The stack's {name} is {_with_interval(verdict['interval'])}, {place}. "
        f"Always guessing the largest class gives {guess:.1%}."
    ]
    if verdict["interval"][1] <= guess:
        lines.append("So it has not been shown to do better than guessing.")
    if "positive" in verdict:
        lines.append(
            f"Taking '{printable(verdict['positive'])}' as positive, sensitivity is "
            f"{_with_interval(verdict['sensitivity'])} and specificity is "
            f"{_with_interval(verdict['specificity'])}."
        )
    if len(scores["members"]) > 1:
        member, used = verdict["against_best_member"]["name"], verdict["members_used"]
        rival = f"{member}, the best single member out of fold"
        if used == [member]:
            lines.append(f"It uses only {rival}.")
        else:
            cheaper = f"{member} alone is cheaper, and would do: train-meta --combine {member}"
            lines.append(_comparison(verdict["against_best_member"], rival, cheaper))
        is_simple = scores["learner"] == "mean" or len(used) == 1
        simpler = (
            "" if is_simple else "The mean is simpler, and would do: train-meta --learner mean"
        )
        lines.append(_comparison(verdict["against_mean"], "the plain mean of the members", simpler))
    if scores["scored_on"] == "test":
        lines += _gap(verdict["interval"], verdict["out_of_fold"])
    if not has_groups:
        lines.append(
            "No groups were given, so the images were taken as independent. If several come from "
            "one patient, part or scene, the score may be too high: pass --group."
        )
    return lines


def _comparison(test: Mapping[str, Any], rival: str, alternative: str) -> str:
    chance = "p < 0.001" if test["p_value"] < 0.001 else f"p = {test['p_value']:.2g}"
    figures = f"({100 * test['gain']:+z.1f} points, {chance})"
    is_clear = test["p_value"] < _SIGNIFICANCE
    if is_clear and test["gain"] > 0:
        return f"It really beats {rival} {figures}."
    finding = f"It {'is worse than' if is_clear else 'does not clearly beat'} {rival} {figures}."
    if not is_clear and test["log_loss_p_value"] < _SIGNIFICANCE and test["log_loss_gain"] > 0:
        finding += " Its probabilities are better, though."
        alternative = alternative.replace("would do", "would do for labels")
    return f"{finding} {alternative}".strip()


def _gap(test: Sequence[float], out_of_fold: Sequence[float]) -> list[str]:
    gap = test[0] - out_of_fold[0]
    margin = math.hypot(test[2] - test[1], out_of_fold[2] - out_of_fold[1]) / 2
    if abs(gap) <= max(margin, _GAP_WORTH_TELLING):
        return []
    cause = (
        "The test images differ from the training ones, or the training images resemble each "
        "other. Expect the lower score on new images."
        if gap < 0
        else "The test images may be easier than the training ones, or resemble them too closely."
    )
    side = "below" if gap < 0 else "above"
    return [f"The test score is far {side} the out-of-fold score of {out_of_fold[0]:.1%}. {cause}"]
