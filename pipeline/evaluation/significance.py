"""How far a score can be trusted. Images of one unit are never taken as independent."""

import numpy as np

_Z = 1.959964
_SHUFFLES = 4000


def interval(
    hits: np.ndarray, units: np.ndarray, weights: np.ndarray | None = None
) -> tuple[float, float, float]:
    """The share of hits, and its 95% Wilson interval for as many images as the units are worth."""
    shares = np.ones(len(hits)) if weights is None else weights
    shares = shares / shares.sum()
    rate = float(np.clip(shares @ hits, 0, 1))
    _, units = np.unique(units, return_inverse=True)
    variance = float((np.bincount(units, shares * (hits - rate)) ** 2).sum())
    n_units, size = units.max() + 1, 1 / float((shares**2).sum())
    if variance > 1e-15 and n_units > 1:
        size = min(size, rate * (1 - rate) / variance * (n_units - 1) / n_units)
    else:  # Nothing shows how alike a unit's images are, so assume the worst.
        size = 1 / float((np.bincount(units, shares) ** 2).sum())
    centre = (rate + _Z**2 / (2 * size)) / (1 + _Z**2 / size)
    margin = _Z * np.sqrt(rate * (1 - rate) / size + _Z**2 / (4 * size**2)) / (1 + _Z**2 / size)
    return rate, max(0.0, float(centre - margin)), min(1.0, float(centre + margin))


def paired_p_value(differences: np.ndarray, units: np.ndarray) -> float:
    """How often so large a gap arises by chance, if each unit could as well favour either model."""
    by_unit = np.bincount(np.unique(units, return_inverse=True)[1], differences)
    by_unit = by_unit[np.abs(by_unit) > 1e-12]
    rng, observed = np.random.default_rng(0), abs(by_unit.sum()) - 1e-9
    as_large = sum(
        int((np.abs(rng.choice((-1.0, 1.0), (100, len(by_unit))) @ by_unit) >= observed).sum())
        for _ in range(_SHUFFLES // 100)
    )
    return (as_large + 1) / (_SHUFFLES + 1)
