"""The commands that apply a trained stack to new images."""

import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import IO

import numpy as np

from ..data.dataset import Row
from ..data.sources import list_unlabelled
from ..errors import StackfoldError, count, some
from ..inference import tables
from ..inference.loading import SavedModel
from ..inference.predictor import Predictor
from ..settings.compute import ComputeSettings
from ..settings.data import DataSettings
from ..settings.members import Training
from ..stacking.features import MetaFeatures
from ..stacking.pooling import Groups
from ..stacking.stack import Predictions, Stack
from ..store.cache import Cache
from ..store.files import as_text, atomic, write_bytes, write_rows
from ..utils.log import logger
from .common import open_model, refuse_to_replace_input, settings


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
    coverage, out = arguments.coverage, arguments.out
    by_group = settings(arguments, DataSettings).group_column or arguments.group_pattern
    if coverage is not None and not 0 < coverage < 1:
        raise StackfoldError("--coverage is a share between 0 and 1, such as 0.9.")
    model = open_model(arguments)
    rows = list_images(arguments, arguments.paths, model)
    if out and out.exists():
        _refuse_to_replace(arguments, model, rows)
    predictor, unreadable = _predictor(arguments, model, len(rows)), _Unreadable()
    if coverage and by_group:
        raise StackfoldError("--coverage is for single images, and cannot be used with groups.")
    if coverage:
        predictor.stack.check_sets()

    header = tables.header(predictor.classes, "group" if by_group else "image")
    further = ["images"] if by_group else ["prediction_set"] if coverage else []
    blocks = predictor.stream([row.path for row in rows], unreadable)
    with _output(out) as stream:
        write_rows(stream, [[*header, *further, "unfamiliar"]])
        if by_group:
            write_rows(stream, _group_rows(predictor.stack, rows, blocks))
        else:
            for positions, features in blocks:
                ids = [rows[position].id for position in positions]
                write_rows(stream, _image_rows(predictor.stack, ids, features, coverage))
                stream.flush()
        if unreadable.number == len(rows):
            raise StackfoldError("No image could be read, as listed above.")
    if out:
        logger.info(f"Labelled {count(len(rows) - unreadable.number, 'image')} in {out}")
    return unreadable.status()


def _image_rows(
    stack: Stack, ids: Sequence[str], features: MetaFeatures, coverage: float | None
) -> Iterator[list[object]]:
    sets = [stack.prediction_sets(features, coverage)] if coverage else []
    columns = (["|".join(compress(stack.classes, held)) for held in column] for column in sets)
    return tables.rows(ids, stack.predict(features), stack.classes, *columns)


def _group_rows(
    stack: Stack, rows: Sequence[Row], blocks: Iterable[tuple[list[int], MetaFeatures]]
) -> Iterator[list[object]]:
    """An image without a group stands alone, under its own id."""
    if stack.record.pooling is None:
        logger.warning(
            "The model was not trained on groups with one label each, so the groups' probabilities "
            "are the plain average of their images' logits, and are not calibrated."
        )
    read, found = [], []
    for positions, features in blocks:
        read += [rows[position] for position in positions]
        found.append(stack.predict(features))
    if read:
        groups = Groups.named([row.group for row in read])
        names = [read[first].group or read[first].id for first in groups.first]
        pooled = stack.pool(Predictions.joined(found), groups)
        yield from tables.rows(names, pooled, stack.classes, groups.sizes.tolist())


def explain(arguments: Namespace) -> int:
    from ..inference.explain import explain as explanations
    from ..report.text import printable

    model = open_model(arguments)
    rows, unreadable = list_images(arguments, arguments.paths, model), _Unreadable()
    predictor = _predictor(arguments, model, len(rows))
    folder, taken = arguments.out or Path("explanations"), set()
    for found in explanations(predictor, [row.path for row in rows], unreadable):
        row = rows[found.position]
        stem = row.path.stem
        while stem.casefold() in taken:  # Files in two folders can share a name.
            stem += "_"
        taken.add(stem.casefold())
        write_bytes(path := folder / f"{stem}.gradcam.png", found.as_png())
        with atomic(path.with_suffix(".npy")) as file:
            np.save(file, next(iter(found.heat.values())))
        label = found.label or "no label"
        print(printable(f"{row.id}: {label} ({found.confidence:.0%}), drawn in {path}"))
    return unreadable.status()


def list_images(arguments: Namespace, paths: Sequence[Path], model: SavedModel) -> list[Row]:
    reading, unpack_to = settings(arguments, DataSettings), Cache.default().unpacked_images
    return list_unlabelled(paths, reading, model.provenance.image_column, unpack_to=unpack_to)


def _predictor(arguments: Namespace, model: SavedModel, n_images: int) -> Predictor:
    batch_size = min(settings(arguments, Training).batch_size, n_images)
    device = settings(arguments, ComputeSettings).device
    return Predictor(model.files, device=device, batch_size=batch_size)


@contextmanager
def _output(path: Path | None) -> Iterator[IO[str]]:
    """A new file fills as the rows come. An earlier one is replaced only at the end."""
    if path is None:
        yield sys.stdout
    elif path.is_file():
        with atomic(path.resolve()) as file:
            yield (text := as_text(file))
            text.detach()
    else:
        path.parent.mkdir(parents=True, exist_ok=True)
        with as_text(path.open("wb")) as text:
            yield text


def _refuse_to_replace(arguments: Namespace, model: SavedModel, rows: Sequence[Row]) -> None:
    out = arguments.out
    if out.is_dir():
        raise StackfoldError(f"--out {out} is a folder. Name a file.")
    refuse_to_replace_input(arguments, model, [*arguments.paths, *(row.path for row in rows)])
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
