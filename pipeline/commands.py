"""One function per command: it calls the stages, and prints their results."""

import sys
from argparse import Namespace
from collections.abc import Sequence
from itertools import chain

from stackfold import presets, request, stages
from stackfold.config import Config, Member
from stackfold.data.sources import list_unlabelled
from stackfold.errors import StackfoldError, count
from stackfold.progress import say, warn
from stackfold.report import text
from stackfold.report.status import describe
from stackfold.store import cache as trunk_cache
from stackfold.store.files import write_csv, write_rows
from stackfold.store.model import MetaRecord
from stackfold.store.run import Run


def run(arguments: Namespace) -> None:
    folder, config = _open_with_members(arguments)
    _train(folder, config, config.members, arguments.overwrite)
    if not stages.meta_is_current(folder, config):
        say(_describe(stages.train_meta(folder, config)))
    _evaluate(folder)


def prepare(arguments: Namespace) -> None:
    folder, config = _open_with_members(arguments)
    data = stages.prepare(folder, config, arguments.overwrite)
    print(text.data_summary(data.dataset, folder.excluded()))
    say(f"Saved in {folder.path}")


def train_oof(arguments: Namespace) -> None:
    # Here --backbone says what to train now. The run keeps its other members.
    folder, config = request.open_run(arguments.run, _layers(arguments))
    members = request.members_of(config, arguments.backbone)
    _train(folder, config, members, arguments.overwrite)
    for member in members:
        print(f"Saved oof.npy and test.npy in {folder.features(member.name).folder}")


def train_meta(arguments: Namespace) -> None:
    folder = Run.find(arguments.run)
    print(_describe(stages.train_meta(folder, request.settings_for(folder, _layers(arguments)))))


def evaluate(arguments: Namespace) -> None:
    _evaluate(Run.find(arguments.run))


def predict(arguments: Namespace) -> int:
    stack = stages.load_stack(Run.find(arguments.run), must_be_current=False)
    # Where the training images were, and on which device, says nothing about these.
    config = presets.resolve(_layers(arguments))
    rows = list_unlabelled(arguments.paths, config)
    out = arguments.out
    if out and out.exists():
        inputs = chain(arguments.paths, (row.path for row in rows))
        if out.is_dir() or any(path.exists() and out.samefile(path) for path in inputs):
            raise StackfoldError(f"--out {out} is a folder or one of the inputs. Name a new file.")

    unreadable = []

    def skip(row: object, error: StackfoldError) -> None:
        unreadable.append(row)
        warn(str(error))

    labelled = (stack.table_row(row.id, p) for row, p in stack.predict(rows, config, skip))
    table = chain([stack.header()], labelled)
    if out:
        write_csv(out, table)
        say(f"Labelled {count(len(rows) - len(unreadable), 'image')} in {out}")
    else:
        write_rows(sys.stdout, table)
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


def _layers(arguments: Namespace) -> list[presets.Layer]:
    given = {key: value for key, value in vars(arguments).items() if value is not None}
    flags = {key: value for key, value in given.items() if key in Config.model_fields}
    return presets.requested(flags, given.get("config"))


def _open_with_members(arguments: Namespace) -> tuple[Run, Config]:
    folder, config = request.open_run(arguments.run, _layers(arguments))
    members = request.members_of(config, arguments.backbone)
    return folder, config.model_copy(update={"members": members})


def _train(folder: Run, config: Config, members: Sequence[Member], overwrite: bool) -> None:
    data = stages.prepare(folder, config, overwrite)
    say(text.data_summary(data.dataset, folder.excluded()))
    stages.train_oof(folder, config, data, members, overwrite)


def _describe(record: MetaRecord) -> str:
    chosen = ", ".join(f"{key} {value}" for key, value in record.parameters.items())
    return f"Fitted {record.learner} ({chosen}) on {', '.join(record.members)}"


def _evaluate(folder: Run) -> None:
    print(text.scores(stages.evaluate(folder).metrics))
    say(f"\nSaved metrics.json and test_predictions.csv in {folder.path}")
