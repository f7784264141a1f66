"""From the parsed options to settings, to a saved model, and to a safe place for output."""

from argparse import Namespace
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import get_origin

from ..data.class_names import read_classes
from ..errors import StackfoldError
from ..inference.loading import SavedModel
from ..settings.config import FIELDS, Subject, pick
from ..settings.layers import Layer, merged, parse_yaml, requested
from .parser import flag


def layers(arguments: Namespace) -> list[Layer]:
    """What any `--config` file says, and then the flags."""
    given = {name: value for name, value in vars(arguments).items() if value is not None}
    flags = {name: value for name, value in given.items() if name in FIELDS or name == "preset"}
    for name in flags.keys() & FIELDS.keys():
        if name == "classes":
            flags[name] = read_classes(flags[name], given.get("encoding"))
        elif get_origin(FIELDS[name].annotation) is dict:
            flags[name] = parse_yaml(flags[name], flag(name))
    return requested(flags, given.get("config"))


def settings(arguments: Namespace, subject: type[Subject]) -> Subject:
    """One subject's settings, for a command that has nothing to do with presets."""
    return pick(subject, merged(layers(arguments)))


def open_model(arguments: Namespace) -> SavedModel:
    if arguments.model and arguments.run:
        raise StackfoldError("Pass either --run or --model, not both.")
    if arguments.model:
        return SavedModel.from_bundle(arguments.model)
    return SavedModel.from_run(arguments.run)


def refuse_to_replace_input(
    arguments: Namespace, model: SavedModel | None, inputs: Iterable[Path] = ()
) -> None:
    """Not even `--overwrite` lets `--out` replace what a command reads, or part of the model."""
    out = arguments.out
    if not out.exists():
        return
    is_in_model = False
    if model and model.run:
        is_in_model = model.run.owns(out)
        inputs = chain(inputs, [Path(model.run.config().data.data)], model.run.data.image_paths())
    elif model:
        is_in_model = out.resolve().is_relative_to(arguments.model.resolve())
    if is_in_model or any(path.exists() and out.samefile(path) for path in inputs):
        raise StackfoldError(
            f"--out {out} is one of the inputs, or part of the model. Name a new file."
        )
