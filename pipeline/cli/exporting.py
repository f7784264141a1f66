"""The command `export`."""

from argparse import Namespace

from ..errors import StackfoldError
from ..inference import export as exporting
from ..tasks.rule import DecisionRule
from ..utils.log import logger
from .common import open_model, refuse_to_replace_input
from .predicting import list_images


def export(arguments: Namespace) -> None:
    if arguments.out is None:
        raise StackfoldError("Say where to write it, with --out.")
    kind = arguments.format or ("onnx" if arguments.portable else "bundle")
    target = exporting.Target(kind, arguments.out, arguments.overwrite, arguments.portable)
    target.check()
    model, given = open_model(arguments), arguments.check or []
    images = [row.path for row in list_images(arguments, given, model)] if given else []
    refuse_to_replace_input(arguments, model, [*given, *images])
    found = exporting.export(model, target, images)
    beside = f", with its classes in {target.description}" if target.description else ""
    print(f"Wrote {target.out}{beside}. {found.sentence()}")
    if kind in ("keras", "litert") and model.files.record().stack.rule != DecisionRule():
        logger.warning(
            "The model gives only probabilities, and the run's label is not always the likeliest "
            "class. Apply the run's rule to them, or export onnx, which has it."
        )
