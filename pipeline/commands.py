"""One function per command: it calls the stages, and prints their results."""

import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from stackfold import presets, request, stages
from stackfold.config import Config, Member, portable_name
from stackfold.data.sources import list_unlabelled
from stackfold.errors import StackfoldError, count
from stackfold.meta.scoring import Answers
from stackfold.progress import say, warn
from stackfold.report import text
from stackfold.report.status import describe
from stackfold.stack import FirstLevel
from stackfold.store import cache as trunk_cache
from stackfold.store.files import write_csv, write_rows
from stackfold.store.run import Run


def run(arguments: Namespace) -> None:
    folder, config = _open_with_members(arguments)
    _train(folder, config, config.members, arguments)
    if not stages.meta_is_current(folder, config):
        say(text.meta_summary(stages.train_meta(folder, config)) + "\n")
    _show(folder, folder.metrics() or stages.evaluate(folder))


def prepare(arguments: Namespace) -> None:
    folder, config = _open_with_members(arguments)
    data = stages.prepare(folder, config, arguments.overwrite)
    with folder.lock():
        folder.write_config(config)
    print(text.data_summary(data.dataset, folder.excluded()))
    say(f"Saved in {folder.path}")


def train_oof(arguments: Namespace) -> None:
    # Here --backbone says what to train now. The run keeps its other members.
    folder, config = request.open_run(arguments.run, _layers(arguments))
    members = request.members_of(config, arguments.backbone)
    _train(folder, config, members, arguments)
    for features in (folder.features(member.name) for member in members):
        if features.is_finished():
            print(f"Saved oof.npy and test.npy in {features.folder}")


def import_member(arguments: Namespace) -> None:
    try:
        portable_name(arguments.name)
    except ValueError as error:
        raise StackfoldError(f"A member cannot be called '{arguments.name}': {error}.") from error
    folder, config = Run.find(arguments.run), presets.resolve(_layers(arguments))
    stages.import_member(folder, arguments.name, arguments.tables, config, arguments.overwrite)
    print(f"Added {arguments.name}. Next: stackfold train-meta")


def train_meta(arguments: Namespace) -> None:
    folder = Run.find(arguments.run)
    config = request.settings_for(folder, _layers(arguments))
    print(text.meta_summary(stages.train_meta(folder, config)))


def evaluate(arguments: Namespace) -> None:
    folder = Run.find(arguments.run)
    _show(folder, stages.evaluate(folder))


def predict(arguments: Namespace) -> int:
    folder = Run.find(arguments.run)
    stack = stages.load_stack(folder, must_be_current=False)
    # Where the training images were, and on which device, says nothing about these.
    config = presets.resolve(_layers(arguments))
    rows = list_unlabelled(arguments.paths, config, folder.config().image_column)
    out = arguments.out
    if out and out.exists():
        inputs = chain(arguments.paths, (row.path for row in rows), [Path(folder.config().data)])
        if out.is_dir() or any(path.exists() and out.samefile(path) for path in inputs):
            raise StackfoldError(f"--out {out} is a folder or one of the inputs. Name a new file.")
        if not (arguments.overwrite or _holds_predictions(out)):
            raise StackfoldError(
                f"{out} exists, and is not from predict. Name a new file, or pass --overwrite."
            )
    config = config.model_copy(update={"batch_size": min(config.batch_size, len(rows))})
    members = FirstLevel(stack, stack.meta.choice.inputs, config)
    unreadable = []

    def skip(error: StackfoldError) -> None:
        unreadable.append(error)
        warn(str(error))

    def table() -> Iterator[Sequence[object]]:
        yield stack.header()
        for block, evidence in members.examine(rows, skip):
            yield from stack.table_rows([row.id for row in block], Answers.of(stack.meta, evidence))

    if out:
        write_csv(out, table())
        say(f"Labelled {count(len(rows) - len(unreadable), 'image')} in {out}")
    else:
        write_rows(sys.stdout, table())
    if unreadable:
        say(f"Error: {count(len(unreadable), 'file')} could not be read, as listed above.")
    return 2 if unreadable else 0


def status(arguments: Namespace) -> None:
    print(describe(Run.find(arguments.run)))


def cache(arguments: Namespace) -> None:
    root = trunk_cache.cache_root()
    size = trunk_cache.readable_size(trunk_cache.size(root))
    if arguments.action == "clear":
        trunk_cache.clear(root)
        print(f"Removed {size} from {root}")
    else:
        print(
            f"{size} in {root}\n'stackfold cache clear' empties it, and STACKFOLD_CACHE moves it."
        )


def _holds_predictions(path: Path) -> bool:
    with path.open("rb") as file:
        header = file.readline(10**6)
    return not header or (
        header.startswith(b"image,label,confidence,") and b",true_label" not in header
    )


def _layers(arguments: Namespace) -> list[presets.Layer]:
    given = {key: value for key, value in vars(arguments).items() if value is not None}
    flags = {key: value for key, value in given.items() if key in Config.model_fields}
    return presets.requested(flags, given.get("config"))


def _open_with_members(arguments: Namespace) -> tuple[Run, Config]:
    folder, config = request.open_run(arguments.run, _layers(arguments))
    members = request.members_of(config, arguments.backbone)
    return folder, config.model_copy(update={"members": members})


def _train(folder: Run, config: Config, members: Sequence[Member], arguments: Namespace) -> None:
    data = stages.prepare(folder, config, arguments.overwrite)
    say(text.data_summary(data.dataset, folder.excluded()))
    stages.train_oof(folder, config, data, members, arguments.overwrite, started=arguments.started)


def _show(folder: Run, scores: dict[str, Any]) -> None:
    print(text.scores(scores))
    record = folder.model.meta_record()
    if record and (advice := text.rare_class_advice(scores, record.choice.rule)):
        print(f"\n{advice}")
    say(f"\nmetrics.json and test_predictions.csv are in {folder.path}")
