"""The commands that apply a trained stack to new images."""

import os
import sys
from argparse import Namespace
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np

from ..data.dataset import Row
from ..data.sources import each_unlabelled
from ..errors import StackfoldError, count, some
from ..inference.class_names import NamesLabeller
from ..inference.labelling import Labeller
from ..inference.loading import SavedModel
from ..inference.predictor import Predictor
from ..inference.tally import Tally
from ..settings.class_names import NameSettings
from ..settings.compute import ComputeSettings
from ..settings.data import DataSettings
from ..settings.members import Recipe, Training
from ..stacking.stack import Stack
from ..store.cache import Cache
from ..store.files import atomic, write_bytes
from ..utils.log import logger
from .common import open_model, refuse_to_replace_input, settings
from .labelling import Image, Job, make_output_folder
from .parser import flag


@dataclass
class _Unreadable:
    """Names each such file, and goes on."""

    number: int = 0

    def __call__(self, error: StackfoldError) -> None:
        self.number += 1
        logger.warning(str(error))

    def status(self) -> int:
        if self.number:
            logger.error(f"{count(self.number, 'file')} could not be read, as listed above.")
        return 2 if self.number else 0


def predict(arguments: Namespace) -> int:
    coverage, out, folder = arguments.coverage, arguments.out, arguments.sort_into
    by_group = settings(arguments, DataSettings).group_column or arguments.group_pattern
    if coverage is not None and by_group:
        raise StackfoldError("--coverage is for single images, and cannot be used with groups.")
    labeller, stack, images = _open(arguments)
    job = Job(labeller, images, coverage, stack if by_group else None, out, folder)
    tally = Tally(labeller.task, stack.record if stack else None, "group" if by_group else "image")
    try:
        job.run(tally, unreadable := _Unreadable())
    except KeyboardInterrupt:
        if folder or job.table_file:
            raise
        logger.info("\nStopped. With --out FILE, a stopped job can carry on.")
        return 130
    places = f" in {out}" * bool(out) + f", with copies in {folder}" * bool(folder)
    logger.info(f"Labelled {count(len(images) - unreadable.number, 'image')}{places}")
    logger.info(tally.summary())
    if stack is None:
        logger.warning(
            "These labels come from the class names alone, and no score stands behind them. To "
            "correct them and train a model, run 'stackfold review FOLDER' with the same --classes."
        )
    return unreadable.status()


def _open(arguments: Namespace) -> tuple[Labeller, Stack | None, list[Image]]:
    """The model, and what it is to label. All that can be refused is refused here."""
    classes = settings(arguments, NameSettings).classes
    for name in ("run", "model", "coverage", "group", "group_pattern") if classes else ():
        if getattr(arguments, name) is not None:
            raise StackfoldError(f"--classes uses no model, so it cannot go with {flag(name)}.")
    model = None if classes else open_model(arguments)
    images = _to_label(arguments, list_images(arguments, arguments.paths, model))
    if arguments.out and arguments.out.exists():
        _refuse_to_replace(arguments, model, images)
    if model is None:
        return NamesLabeller(classes, settings(arguments, Recipe).weights), None, images
    predictor = _predictor(arguments, model, len(images))
    if arguments.coverage is not None:
        predictor.stack.check_coverage(arguments.coverage)
    return predictor, predictor.stack, images


def _to_label(arguments: Namespace, rows: Iterable[Row]) -> list[Image]:
    """`--sort-into` may lie in a folder that is labelled, where its copies would be found again."""
    if (folder := arguments.sort_into) and folder.exists():
        inside, inputs = folder.resolve(), [path.resolve() for path in arguments.paths]
        if inside in inputs or not folder.is_dir():
            raise StackfoldError(f"--sort-into {folder} is a file, or an input. Name a new folder.")
        if any(map(inside.is_relative_to, inputs)):
            logger.info(f"The images in {folder} are taken as sorted, and are left out.")
            rows = (row for row in rows if not row.path.parent.resolve().is_relative_to(inside))
    # An id is usually the file's path, and then one copy of the text serves as both.
    images = [Image(sys.intern(row.id), sys.intern(str(row.path)), row.group) for row in rows]
    if not images:
        raise StackfoldError(f"There are no images outside {folder}.")
    return images


def explain(arguments: Namespace) -> int:
    from ..inference.explain import explain as explanations
    from ..report.text import printable

    model = open_model(arguments)
    rows, unreadable = [*list_images(arguments, arguments.paths, model)], _Unreadable()
    predictor = _predictor(arguments, model, len(rows))
    folder, taken = arguments.out or Path("explanations"), set()
    for found in explanations(predictor, [row.path for row in rows], unreadable):
        row = rows[found.position]
        stem = row.path.stem
        while stem.casefold() in taken:  # Files in two folders can share a name.
            stem += "_"
        taken.add(stem.casefold())
        make_output_folder(folder)
        write_bytes(path := folder / f"{stem}.gradcam.png", found.as_png())
        with atomic(path.with_suffix(".npy")) as file:
            np.save(file, next(iter(found.heat.values())))
        label = found.label or "no label"
        print(printable(f"{row.id}: {label} ({found.confidence:.0%}), drawn in {path}"))
    return unreadable.status()


def list_images(
    arguments: Namespace, paths: Sequence[Path], model: SavedModel | None
) -> Iterable[Row]:
    reading, unpack_to = settings(arguments, DataSettings), Cache.default().unpacked_images
    column = model.provenance.image_column if model else None
    return each_unlabelled(paths, reading, column, unpack_to=unpack_to)


def _predictor(arguments: Namespace, model: SavedModel, n_images: int) -> Predictor:
    batch_size = min(settings(arguments, Training).batch_size, n_images)
    device = settings(arguments, ComputeSettings).device
    return Predictor(model.files, device=device, batch_size=batch_size)


def _refuse_to_replace(
    arguments: Namespace, model: SavedModel | None, images: Sequence[Image]
) -> None:
    out = arguments.out
    if out.is_dir():
        raise StackfoldError(f"--out {out} is a folder. Name a file, or use --sort-into.")
    files = chain(filter(os.path.isfile, [arguments.classes or ""]), (i.file for i in images))
    refuse_to_replace_input(arguments, model, chain(arguments.paths, map(Path, files)))
    if not out.is_file():
        return
    if absent := [path for path in arguments.paths if not path.exists()]:
        raise StackfoldError(f"{some(absent)} does not exist, so {out} is left as it is.")
    with out.open("rb") as file:
        header = file.readline(10**6)
    starts = (b"image,label,confidence,", b"group,label,confidence,")
    is_foreign = not header.startswith(starts) or b",true_" in header
    if header and is_foreign and not arguments.overwrite:
        raise StackfoldError(
            f"{out} exists, and is not from predict. Name a new file, or pass --overwrite."
        )
