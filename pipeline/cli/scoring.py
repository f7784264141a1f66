"""The command `evaluate`: on a run's own test set, or on new data."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from .. import stages
from ..data.dataset import Row
from ..data.sources import list_labelled
from ..errors import StackfoldError
from ..evaluation.results import Scores
from ..inference.loading import SavedModel
from ..inference.predictor import Predictor
from ..inference.rescoring import score_new_data
from ..report import text
from ..settings.compute import ComputeSettings
from ..settings.data import DataSettings
from ..settings.layers import merged
from ..store.cache import Cache
from ..store.files import write_json
from ..tasks import MULTILABEL
from ..utils.log import logger
from .common import layers, open_model, refuse_to_replace_input, settings
from .parser import flag
from .training import show_results

_MOST_NAMED = 20


def evaluate(arguments: Namespace) -> None:
    if arguments.out and arguments.out.exists() and not arguments.overwrite:
        raise StackfoldError(f"{arguments.out} exists. Name a new file, or pass --overwrite.")
    model = open_model(arguments)
    if arguments.data:
        content = _on_new_data(arguments, model)
    else:
        content = _on_test_set(arguments, model).model_dump(mode="json")
    if arguments.out:
        write_json(arguments.out, content)


def list_new_data(arguments: Namespace, model: SavedModel) -> tuple[list[Row], DataSettings]:
    """What --data holds, read for the model's own task."""
    data, task = settings(arguments, DataSettings), model.files.record().stack.goal.task
    if data.asked_task not in ("auto", task.name) or data.grades:
        raise StackfoldError(f"The model keeps its task, which is {task.name}, and its classes.")
    if task == MULTILABEL:
        data = data.model_copy(update={"task": task.name})
    rows = list_labelled(data, Cache.default().unpacked_images)
    if task != MULTILABEL and any(row.is_multilabel for row in rows):
        raise StackfoldError(
            f"The data has several labels for an image, and the model gives one. Name a column "
            f"with --label-column, or pass --task {task.name} to leave out such images."
        )
    return rows, data


def _on_new_data(arguments: Namespace, model: SavedModel) -> dict[str, Any]:
    rows, data = list_new_data(arguments, model)
    if arguments.out:
        source = Path(data.data)
        beside = source.rglob("*") if source.is_dir() else []
        tables = [path for path in beside if path.suffix != ".json"]
        refuse_to_replace_input(arguments, model, [source, *tables, *(row.path for row in rows)])
    device = settings(arguments, ComputeSettings).device
    predictor = Predictor(model.files, every_member=True, device=device)
    scores, left_out = score_new_data(predictor, model.files, rows, data.guesses_groups)
    for name, reason in left_out[:_MOST_NAMED]:
        logger.info(f"  - {name}: {reason}")
    if len(left_out) > _MOST_NAMED:
        logger.info(f"  With --out, left_out in that file names all {len(left_out):,}.")
    print(text.results(scores, model.run.path if model.run else None))
    return {**scores.model_dump(mode="json"), "left_out": dict(left_out)}


def _on_test_set(arguments: Namespace, model: SavedModel) -> Scores:
    if model.run is None:
        raise StackfoldError("A bundle holds no images. Pass --data with labelled ones to score.")
    if unused := [name for name in merged(layers(arguments)) if name != "device"]:
        raise StackfoldError(
            f"{flag(unused[0])} needs --data. To change how a run's own data is read or split, "
            "pass it to 'stackfold run'."
        )
    if arguments.out:
        refuse_to_replace_input(arguments, model)
    scores = stages.evaluate(model.run)
    show_results(model.run, scores)
    return scores
