"""The commands that apply a trained stack to new images."""

import os
import shutil
import sys
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from ..data.dataset import Row
from ..data.sources import list_unlabelled
from ..errors import StackfoldError, count, some
from ..inference import tables
from ..inference.labelling import Labeller, label_files
from ..inference.loading import SavedModel
from ..inference.predictor import Predictor
from ..inference.sorting import Sorter
from ..inference.tables import Answer
from ..settings.compute import ComputeSettings
from ..settings.data import DataSettings
from ..settings.members import Training
from ..stacking.pooling import Groups
from ..stacking.stack import Stack
from ..store.cache import Cache
from ..store.files import DRAFT_SUFFIX, PRIVATE, as_text, atomic, write_bytes, write_csv, write_rows
from ..utils.hashing import fingerprint
from ..utils.log import logger
from .common import open_model, refuse_to_replace_input, settings
from .labelling import Tally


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


class _Image(NamedTuple):
    """As text, which keeps a long list small."""

    id: str
    file: str
    group: str


#: One image, or those of a group, with their answer.
_Case = tuple[list[_Image], Answer]
_Rows = Callable[[BinaryIO, Sorter | None], Iterator[dict[str, object]]]


def predict(arguments: Namespace) -> int:
    coverage, out, folder = arguments.coverage, arguments.out, arguments.sort_into
    by_group = settings(arguments, DataSettings).group_column or arguments.group_pattern
    if coverage is not None and by_group:
        raise StackfoldError("--coverage is for single images, and cannot be used with groups.")
    labeller, stack, images = _open(arguments)
    unreadable = _Unreadable()
    tally = Tally(labeller.task, stack.record if stack else None, "group" if by_group else "image")

    def rows(journal: BinaryIO, sorter: Sorter | None) -> Iterator[dict[str, object]]:
        files = [image.file for image in images]
        found = label_files(labeller, files, journal, unreadable, coverage)
        cases: Iterable[_Case] = (([images[n]], tally.measured(answer)) for n, answer in found)
        for its_images, answer in _pooled(stack, cases) if by_group and stack else cases:
            tally.count(answer)
            if sorter:
                for image in its_images:
                    sorter.add(Path(image.file), answer)
            first, size = its_images[0], {"images": len(its_images)} if by_group else {}
            name = (by_group and first.group) or first.id
            yield {tally.noun: name, **tables.cells(answer, labeller.classes, **size)}
        if not tally.size:
            raise StackfoldError("No image could be read, as listed above.")

    try:
        _write(arguments, labeller, rows)
    except KeyboardInterrupt:
        if folder or _is_a_file(out):
            raise
        logger.info("\nStopped. With --out FILE, a stopped job can carry on.")
        return 130
    places = f" in {out}" * bool(out) + f", with copies in {folder}" * bool(folder)
    logger.info(f"Labelled {count(len(images) - unreadable.number, 'image')}{places}")
    logger.info(tally.summary())
    return unreadable.status()


def _write(arguments: Namespace, labeller: Labeller, rows: _Rows) -> None:
    """The journal lies beside the results. A file gets its name only once it is whole."""
    out, folder, sorter = arguments.out, arguments.sort_into, None
    job = fingerprint([str(path.absolute()) for path in ([out] if out else arguments.paths)])
    with ExitStack() as opened:
        if folder:
            _make_output_folder(folder)
            work = opened.enter_context(_until_done(folder, job))
            sorter = Sorter(folder, work / "copy", labeller.classes, labeller.task)
        if _is_a_file(out):
            work = opened.enter_context(_until_done(out.resolve().parent, job))
        path = work / "answers" if folder or _is_a_file(out) else Path(os.devnull)
        table = tables.with_header(rows(opened.enter_context(path.open("a+b")), sorter))
        if _is_a_file(out):
            write_csv(work / "table", table)
            (work / "table").replace(out.resolve())
        else:
            write_rows(opened.enter_context(as_text(out.open("wb"))) if out else sys.stdout, table)


def _make_output_folder(folder: Path) -> None:
    """The mark keeps it from being read as part of the data around it."""
    if not folder.exists():
        folder.mkdir(parents=True)
        (folder / PRIVATE).touch()


def _is_a_file(out: Path | None) -> bool:
    """Or will be one, unlike standard output, a pipe or a device."""
    return out is not None and (out.is_file() or not out.exists())


def _open(arguments: Namespace) -> tuple[Labeller, Stack | None, list[_Image]]:
    """The model, and what it is to label. All that can be refused is refused here."""
    model = open_model(arguments)
    rows = _without_copies(arguments, list_images(arguments, arguments.paths, model))
    if arguments.out and arguments.out.exists():
        _refuse_to_replace(arguments, model, rows)
    images = [_Image(row.id, str(row.path), row.group) for row in rows]
    del rows  # The members need the memory.
    predictor = _predictor(arguments, model, len(images))
    if arguments.coverage is not None:
        predictor.stack.check_coverage(arguments.coverage)
    return predictor, predictor.stack, images


def _without_copies(arguments: Namespace, rows: list[Row]) -> list[Row]:
    """`--sort-into` may lie in a folder that is labelled, where the next job would find it."""
    if not (folder := arguments.sort_into) or not folder.exists():
        return rows
    if not folder.is_dir() or any(
        path.exists() and folder.samefile(path) for path in arguments.paths
    ):
        raise StackfoldError(f"--sort-into {folder} is a file, or an input. Name a new folder.")
    inside = folder.resolve()
    if not any(inside.is_relative_to(path.resolve()) for path in arguments.paths):
        return rows
    logger.info(f"The images in {folder} are taken as sorted, and are left out.")
    return [row for row in rows if not row.path.parent.resolve().is_relative_to(inside)]


@contextmanager
def _until_done(parent: Path, job: str) -> Iterator[Path]:
    """A hidden folder for unfinished work. It stays if the job is stopped, or the disk fails."""
    (work := parent / f".stackfold-{job[:12]}{DRAFT_SUFFIX}").mkdir(parents=True, exist_ok=True)
    try:
        yield work
    except StackfoldError:
        shutil.rmtree(work, ignore_errors=True)
        raise
    shutil.rmtree(work, ignore_errors=True)


def _pooled(stack: Stack, cases: Iterable[_Case]) -> Iterator[_Case]:
    """One answer for each group. An image without a group stands alone."""
    if stack.record.pooling is None:
        logger.warning(
            "The model was not trained on groups with one label each, so the groups' probabilities "
            "are the plain average of their images' logits, and are not calibrated."
        )
    if not (found := [(i, np.array(a.probabilities), a.unfamiliar) for (i,), a in cases]):
        return
    images, probabilities, flags = zip(*found, strict=True)
    groups = Groups.named([image.group for image in images])
    pooled = stack.pool(np.array(probabilities), None if None in flags else np.array(flags), groups)
    members: list[list[_Image]] = [[] for _ in groups.first]
    for image, group in zip(images, groups.index, strict=True):
        members[group].append(image)
    yield from zip(members, tables.answers(pooled, stack.classes), strict=True)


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
        _make_output_folder(folder)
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


def _refuse_to_replace(arguments: Namespace, model: SavedModel, rows: Sequence[Row]) -> None:
    out = arguments.out
    if out.is_dir():
        raise StackfoldError(f"--out {out} is a folder. Name a file, or use --sort-into.")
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
