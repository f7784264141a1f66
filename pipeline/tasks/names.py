"""How scores are named and written for people."""

_NAMES = {
    "macro_f1": "macro F1",
    "auc": "AUC",
    "log_loss": "log-loss",
    "kappa": "quadratic kappa",
    "mae": "mean absolute error",
    "within_one": "within one grade",
}
_SHORT_NAMES = {
    "balanced_accuracy": "balanced",
    "mean_average_precision": "mAP",
    "kappa": "kappa",
    "mae": "MAE",
    "within_one": "within one",
}
_NOT_PERCENTAGES = ("auc", "log_loss", "kappa", "mae")


def score_name(score: str, short: bool = False) -> str:
    return (_SHORT_NAMES.get(score) if short else None) or _NAMES.get(
        score, score.replace("_", " ")
    )


def score_text(score: str, value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:z.3f}" if score in _NOT_PERCENTAGES else f"{value:.1%}"


def gain_text(score: str, gain: float) -> str:
    return f"{gain:+z.3f}" if score in _NOT_PERCENTAGES else f"{100 * gain:+z.1f} points"
