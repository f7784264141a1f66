"""From the parsed options to settings, and from scores to the terminal."""

from argparse import Namespace
from typing import Any

from ..report import text, verdict
from ..settings import presets
from ..settings.schema import Config
from ..store.run import Run
from ..utils.log import logger


def layers(arguments: Namespace) -> list[presets.Layer]:
    given = {key: value for key, value in vars(arguments).items() if value is not None}
    flags = {key: value for key, value in given.items() if key in Config.model_fields}
    return presets.requested(flags, given.get("config"))


def show_scores(scores: dict[str, Any], has_groups: bool) -> None:
    print(text.scores(scores), "\n".join(verdict.sentences(scores, has_groups)), sep="\n\n")


def show_results(folder: Run, scores: dict[str, Any]) -> None:
    show_scores(scores, folder.dataset().has_groups)
    record = folder.model.meta_record()
    if record and (advice := text.rare_class_advice(scores, record.choice.rule)):
        print(advice)
    logger.info(
        f"\nThe report is {folder.results.report}, beside metrics.json and test_predictions.csv."
    )
