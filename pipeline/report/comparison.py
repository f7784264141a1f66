"""Says in words whether a model got better."""

from ..errors import count
from ..evaluation.comparison import ModelComparison
from ..tasks.names import gain_text, score_name, score_text
from .layout import printable
from .phrases import chance, images_in_groups


def sentences(found: ModelComparison) -> list[str]:
    """The finding first, and then its figures."""
    other, score = printable(found.other), found.score
    if not (found.n_fixed or found.n_broken or found.gain):
        finding = f"This model gets the same images right as {other}."
    elif found.is_clear:
        finding = f"This model is {'better' if found.gain > 0 else 'worse'} than {other}."
    else:
        finding = f"This model is not clearly better or worse than {other}."
    lines = [
        finding,
        f"Its {score_name(score)} is {score_text(score, found.ours)} against "
        f"{score_text(score, found.theirs)} ({gain_text(score, found.gain)}, "
        f"{chance(found.p_value)}), on {images_in_groups(found.n_images, found.n_groups)} that "
        "neither was trained on, with today's labels.",
        f"It gets {count(found.n_fixed, 'image')} right that the other gets wrong, and "
        f"{found.n_broken:,} the other way round.",
    ]
    if found.n_skipped:
        lines.append(
            f"Left out {count(found.n_skipped, 'image')} that the other was trained on, also "
            "through their group, or was not scored on."
        )
    return lines
