"""Settings that fix the test set and the folds."""

from typing import Literal

from .fields import Real, Settings, Whole, setting

DEFAULT_TEST_SIZE = 0.2
DEFAULT_FOLDS = 5


class SplitSettings(Settings):
    """Splitting the data."""

    test_size: Real | None = setting(
        None,
        "SHARE",
        "the share held out: 0.2, unless the data has its own test set; 0 trains on all",
        ge=0,
        lt=1,
    )
    folds: Whole | None = setting(
        None, "N", "cross-validation folds: 5, or fewer with few groups, or the data's own", ge=2
    )
    seed: Whole = setting(42, "N", "fixes a new split, and the training", ge=0, lt=2**32)
    duplicates: Literal["near", "exact"] = setting("near", "KIND", "the copies to look for")
