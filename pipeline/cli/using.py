"""The commands that use a trained stack, from a run or from a bundle."""

import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import chain, compress
from pathlib import Path

from .. import stages
from ..data.dataset import Row
from ..data.sources import list_unlabelled
from ..errors import StackfoldError, count
from ..evaluation.scoring import Predictions
from ..inference import export as exporting
from ..inference.explain import explain as explanations
from ..inference.predictor import FirstLevel, Stack
from ..inference.rescoring import score_new_data
from ..report.text import printable
from ..settings import presets
from ..store.bundle import Provenance, read_bundle
from ..store.files import atomic, write_json, write_rows
from ..store.run import Run
from ..utils.log import logger
from .common import layers, show_results, show_scores


@dataclass
class _Unreadable:
    """Names each such file, and goes on."""

    number: int = 0

    def __call__(self, error: StackfoldError) -> None:
        self.number += 1
        logger.warning(str(error))

    def status(self) -> int:
        if self.number:
            logger.info(f"Error: {count(self.number, 'file')} could not be read, as listed above.")
        return 2 if self.number else 0


def evaluate(arguments: Namespace) -> None:
    if arguments.out and arguments.out.exists() and not arguments.overwrite:
        raise StackfoldError(f"{arguments.out} exists. Name a new file, or pass --overwrite.")
    if arguments.data:
        config = presets.resolve(layers(arguments))
        scores = score_new_data(*_open(arguments), config)
        show_scores(scores, has_groups=bool(config.group or config.group_pattern))
    elif arguments.model:
        raise StackfoldError("A bundle holds no images. Pass --data with labelled ones to score.")
    elif unused := [name for name in layers(arguments)[0] if name != "device"]:
        raise StackfoldError(
            f"--{unused[0].replace('_', '-')} needs --data. To change how a run's own data is read "
            "or split, pass it to 'stackfold run'."
        )
    else:
        folder = Run.find(arguments.run)
        scores = stages.evaluate(folder)
        show_results(folder, scores)
    if arguments.out:
        write_json(arguments.out, scores)


def predict(arguments: Namespace) -> int:
    coverage, out = arguments.coverage, arguments.out
    if coverage is not None and not 0 < coverage < 1:
        raise StackfoldError("--coverage is a share between 0 and 1, such as 0.9.")
    stack, provenance = _open(arguments)
    rows = _rows(arguments, arguments.paths, provenance)
    if out and out.exists():
        _refuse_to_replace(arguments, rows)
    members, unreadable = _first_level(arguments, stack, len(rows)), _Unreadable()

    def blocks() -> Iterator[Sequence[Sequence[object]]]:
        yield [[*stack.header(), *(["prediction_set"] if coverage else [])]]
        for block, evidence in members.examine(rows, unreadable):
            answers = Predictions.of(stack.meta, evidence)
            table = list(stack.table_rows([row.id for row in block], answers))
            if coverage:
                sets = stack.prediction_sets(answers.probabilities, coverage)
                for cells, held in zip(table, sets, strict=True):
                    cells.append("|".join(compress(stack.classes, held)))
            yield table

    if out:
        out.parent.mkdir(parents=True, exist_ok=True)
    options = {"encoding": "utf-8", "errors": "surrogateescape", "newline": ""}
    with out.open("w", **options) if out else nullcontext(sys.stdout) as stream:
        for block in blocks():
            write_rows(stream, block)
            stream.flush()
    if out:
        logger.info(f"Labelled {count(len(rows) - unreadable.number, 'image')} in {out}")
    return unreadable.status()


def explain(arguments: Namespace) -> int:
    stack, provenance = _open(arguments)
    rows, unreadable = _rows(arguments, arguments.paths, provenance), _Unreadable()
    folder, taken = arguments.out or Path("explanations"), set()
    for found in explanations(_first_level(arguments, stack, len(rows)), rows, unreadable):
        stem = found.row.path.stem
        while stem.casefold() in taken:  # Files in two folders can share a name.
            stem += "_"
        taken.add(stem.casefold())
        with atomic(path := folder / f"{stem}.gradcam.png") as file:
            file.write(found.as_png())
        print(printable(f"{found.row.id}: {found.label} ({found.confidence:.0%}), drawn in {path}"))
    return unreadable.status()


def export(arguments: Namespace) -> None:
    if arguments.out is None:
        raise StackfoldError("Say where to write it, with --out.")
    request = exporting.Request(arguments.format, arguments.out, arguments.overwrite)
    request.check()
    stack, provenance = _open(arguments)
    if arguments.check:
        rows = _rows(arguments, arguments.check, provenance)
    elif arguments.model:
        raise StackfoldError("A bundle holds no images. Name a few to check on, with --check.")
    else:
        rows = exporting.images_to_check(Run.find(arguments.run))
    difference, n_images = exporting.export(stack, provenance, request, rows)
    print(
        f"Wrote {request.out}. On {count(n_images, 'image')}, its probabilities are within "
        f"{max(difference, 1e-7):.1g} of the stack's."
    )
    if request.kind == "keras" and (stack.meta.choice.rule.weights or stack.record.settings.recall):
        logger.warning(
            "The model gives probabilities. The run's decision rule is only in onnx and bundle."
        )


def _open(arguments: Namespace) -> tuple[Stack, Provenance]:
    if arguments.model and arguments.run:
        raise StackfoldError("Pass either --run or --model, not both.")
    if arguments.model:
        files, provenance = read_bundle(arguments.model)
        return Stack.load(files), provenance
    run = Run.find(arguments.run)
    return stages.load_stack(run, must_be_current=False), run.provenance()


def _rows(arguments: Namespace, paths: Sequence[Path], provenance: Provenance) -> list[Row]:
    # Where the training images were, and on which device, says nothing about these.
    return list_unlabelled(paths, presets.resolve(layers(arguments)), provenance.image_column)


def _first_level(arguments: Namespace, stack: Stack, n_images: int) -> FirstLevel:
    config = presets.resolve(layers(arguments))
    config = config.model_copy(update={"batch_size": min(config.batch_size, n_images)})
    return FirstLevel(stack, stack.meta.choice.inputs, config)


def _refuse_to_replace(arguments: Namespace, rows: Sequence[Row]) -> None:
    out = arguments.out
    trained_on = [] if arguments.model else [Path(Run.find(arguments.run).config().data)]
    inputs = chain(arguments.paths, (row.path for row in rows), trained_on)
    if out.is_dir() or any(path.exists() and out.samefile(path) for path in inputs):
        raise StackfoldError(f"--out {out} is a folder or one of the inputs. Name a new file.")
    if out.is_file() and not arguments.overwrite:
        with out.open("rb") as file:
            header = file.readline(10**6)
        if header and (not header.startswith(b"image,label,confidence,") or b",true_" in header):
            raise StackfoldError(
                f"{out} exists, and is not from predict. Name a new file, or pass --overwrite."
            )
