"""Whether a result could be chance. Images of one unit are never taken as independent."""

import numpy as np

_SHUFFLES = 4000
_Z = 1.96
# So high an AUC is no guessing, even where too few groups were scored to prove it.
_GOOD_AUC = 0.9


def paired_p_value(differences: np.ndarray, units: np.ndarray) -> float:
    """How often so large a gap arises by chance, if each unit could as well favour either model."""
    by_unit = np.bincount(np.unique(units, return_inverse=True)[1], differences)
    by_unit = by_unit[np.abs(by_unit) > 1e-12]
    rng, total, as_large = np.random.default_rng(0), by_unit.sum(), 0
    for _ in range(_SHUFFLES // 100):
        swapped = rng.integers(2, size=(100, len(by_unit)), dtype=bool)
        as_large += int((np.abs(total - 2 * (swapped @ by_unit)) >= abs(total) - 1e-9).sum())
    return (as_large + 1) / (_SHUFFLES + 1)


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
