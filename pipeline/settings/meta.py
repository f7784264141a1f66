"""Settings of the second level."""

from typing import Literal

from pydantic import field_validator

from .fields import Choices, Real, Settings, Text, Texts, setting

Metric = Literal[
    "log_loss",
    "accuracy",
    "balanced_accuracy",
    "macro_f1",
    "auc",
    "mean_average_precision",
    "kappa",
    "mae",
]


class MetaSettings(Settings):
    """Combining the members."""

    learner: str = setting(
        "auto", "NAME", "the meta-learner: all, mean, tied, logreg, xgboost, ...", usual=True
    )
    metric: Metric = setting("log_loss", "NAME", "what the meta-learner is chosen by")
    positive: Text | None = setting(None, "CLASS", "the class to find, for recall and sensitivity")
    recall: Real | None = setting(
        None, "SHARE", "how much of the positive class to find; 0 turns it off", ge=0, le=1
    )
    accept: Real | None = setting(
        None,
        "ACCURACY",
        "accept the answers that are right this often, and refer the rest; 0 turns it off",
        ge=0,
        lt=1,
    )
    cascade: bool = setting(False, "", "run the costly members only where cheap ones doubt")
    combine: Texts = setting((), "MEMBER", "stack only these members, or all")
    max_latency: Real | None = setting(
        None,
        "MS",
        "stack only members with which one image is labelled in time; 0 turns it off",
        ge=0,
    )
    image_features: bool = setting(False, "", "let the meta-learner see colour, texture and size")
    search: dict[str, dict[str, Choices]] = setting(
        {}, "YAML", "values to search for each learner, as in '{svm: {C: [1, 10]}}'"
    )

    @field_validator("combine")
    @classmethod
    def _all_means_no_restriction(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        return () if "all" in names else tuple(dict.fromkeys(names))
