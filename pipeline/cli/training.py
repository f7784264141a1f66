"""The commands that make a run, and look after it."""

from argparse import Namespace
from collections.abc import Sequence

from .. import stages
from ..errors import StackfoldError
from ..planning import request
from ..report import text
from ..report.status import describe
from ..settings import presets
from ..settings.schema import Config, Member, portable_name
from ..store import cache as trunk_cache
from ..store.run import Run
from ..utils.log import logger
from .common import layers, show_results


def run(arguments: Namespace) -> None:
    folder, config = _open_with_members(arguments)
    _train(folder, config, config.members, arguments)
    if not stages.meta_is_current(folder, config):
        logger.info(text.meta_summary(stages.train_meta(folder, config)) + "\n")
    show_results(folder, folder.results.metrics() or stages.evaluate(folder))


def prepare(arguments: Namespace) -> None:
    folder, config = _open_with_members(arguments)
    data = stages.prepare(folder, config, arguments.overwrite)
    with folder.lock():
        folder.write_config(config)
    print(text.data_summary(data.dataset, folder.excluded()))
    logger.info(f"Saved in {folder.path}")


def train_oof(arguments: Namespace) -> None:
    # Here --backbone says what to train now. The run keeps its other members.
    folder, config = request.open_run(arguments.run, layers(arguments))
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
    folder, config = Run.find(arguments.run), presets.resolve(layers(arguments))
    stages.import_member(folder, arguments.name, arguments.tables, config, arguments.overwrite)
    print(f"Added {arguments.name}. Next: stackfold train-meta")


def train_meta(arguments: Namespace) -> None:
    folder = Run.find(arguments.run)
    config = request.settings_for(folder, layers(arguments))
    print(text.meta_summary(stages.train_meta(folder, config)))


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


def _open_with_members(arguments: Namespace) -> tuple[Run, Config]:
    folder, config = request.open_run(arguments.run, layers(arguments))
    members = request.members_of(config, arguments.backbone)
    return folder, config.model_copy(update={"members": members})


def _train(folder: Run, config: Config, members: Sequence[Member], arguments: Namespace) -> None:
    data = stages.prepare(folder, config, arguments.overwrite)
    logger.info(text.data_summary(data.dataset, folder.excluded()))
    stages.train_oof(folder, config, data, members, arguments.overwrite, started=arguments.started)
