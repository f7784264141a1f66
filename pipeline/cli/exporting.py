"""The command `export`."""

from argparse import Namespace

from ..errors import StackfoldError, count
from ..inference import export as exporting
from ..tasks.rule import DecisionRule
from ..utils.log import logger
from .common import open_model, refuse_to_replace_input
from .predicting import list_images


def export(arguments: Namespace) -> None:
    if arguments.out is None:
        raise StackfoldError("Say where to write it, with --out.")
    target = exporting.Target(arguments.format or "bundle", arguments.out, arguments.overwrite)
    target.check()
    model = open_model(arguments)
    if arguments.check:
        images = [row.path for row in list_images(arguments, arguments.check, model)]
    elif model.run is None:
        raise StackfoldError("A bundle holds no images. Name a few to check on, with --check.")
    else:
        images = exporting.images_to_check(model.run)
    refuse_to_replace_input(arguments, model, [*(arguments.check or ()), *images])
    difference, n_images = exporting.export(model, target, images)
    print(
        f"Wrote {target.out}. On {count(n_images, 'image')}, its probabilities are within "
        f"{max(difference, 1e-7):.1g} of the stack's."
    )
    if difference > exporting.TOLERANCE:
        logger.warning(
            "Keras computes the run's int8 layers in float32, so close calls can get another "
            "label. For the very model that was scored, export onnx, or train with --precision "
            "float32."
        )
    if target.kind == "keras" and model.files.record().stack.rule != DecisionRule():
        logger.warning(
            "The model gives probabilities. Only onnx and bundle have the decision rule."
        )
