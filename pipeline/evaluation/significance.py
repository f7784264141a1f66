"""Whether a result could be chance. Images of one unit are never taken as independent."""

import numpy as np

from ..tasks.metrics import Credit, mean_ratio

#: A gap is clear if chance gives one as large less often than this.
SIGNIFICANCE = 0.05
_SHUFFLES = 4000
_DRAWS = 1000
_Z = 1.96
# So high an AUC is no guessing, even where too few groups were scored to prove it.
_GOOD_AUC = 0.9


def paired_p_value(ours: Credit, theirs: Credit, units: np.ndarray) -> float:
    """How often so large a gap arises by chance, if each unit could as well favour either model."""
    first, second = ours.by_unit(units), theirs.by_unit(units)
    differences = first - second
    differences = differences[np.abs(differences).max(axis=1) > 1e-12]
    totals, gap = (first.sum(axis=0), second.sum(axis=0)), abs(ours.value - theirs.value)
    rng, as_large = np.random.default_rng(0), 0
    for _ in range(_SHUFFLES // 100):
        moved = rng.integers(2, size=(100, len(differences)), dtype=bool) @ differences
        one, other = (mean_ratio(*np.hsplit(x, 2)) for x in (totals[0] - moved, totals[1] + moved))
        as_large += int((np.abs(one - other) >= gap - 1e-12).sum())
    return (as_large + 1) / (_SHUFFLES + 1)


def most_gain(ours: Credit, theirs: Credit, units: np.ndarray) -> float:
    """How far ahead `ours` may truly be: the upper end of a 95% interval of the gap.

    It is the bootstrap of `stacking.intervals`, with an unseen unit that only `ours` gets right.
    """
    both = np.hstack([ours.by_unit(units), theirs.by_unit(units)])
    kinds, counts = np.unique(both, axis=0, return_counts=True)
    rng = np.random.default_rng(0)
    totals = rng.standard_gamma(counts, (_DRAWS, len(kinds))) @ kinds
    our_score, our_size, their_score, their_size = np.hsplit(totals, 4)
    unseen = ours.possible.sum(axis=0) / len(both) * rng.standard_exponential((_DRAWS, 1))
    gaps = mean_ratio(our_score + unseen, our_size + unseen)
    gaps -= mean_ratio(their_score, their_size + unseen)
    return float(np.quantile(gaps, 1 - SIGNIFICANCE / 2))


def beats_chance_ranking(auc: float | None, truth: np.ndarray, units: np.ndarray) -> bool:
    """A Mann-Whitney test of the mean one-against-rest AUC, which counts units and not images."""
    if auc is None:
        return False
    _, positives = np.unique(np.unique([truth, units], axis=1)[0], return_counts=True)
    negatives = np.minimum(positives.sum() - positives, len(np.unique(units)))
    variances = (positives + negatives + 1) / (12 * positives * negatives)
    # Doubled, since two classes have one and the same curve.
    error = np.sqrt(2 * variances.sum()) / len(positives)
    return bool(auc >= min(0.5 + _Z * error, _GOOD_AUC))
