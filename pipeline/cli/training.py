"""The commands that make a run, and change its members."""

from argparse import Namespace

from .. import stages
from ..evaluation.results import Scores
from ..migrations import current_run
from ..planning import member_list
from ..planning import request as requests
from ..planning.request import Request
from ..report import text
from ..settings.data import DataSettings
from ..settings.layers import merged
from ..settings.meta import MetaSettings
from ..store.run import Run
from ..utils.log import logger
from .common import layers, settings


def run(arguments: Namespace) -> None:
    run, request = _request(arguments)
    stages.run(run, request)
    show_results(run, Scores.model_validate(run.results.metrics()))


def prepare(arguments: Namespace) -> None:
    run, request = _request(arguments)
    inventory = stages.prepare(run, request)
    print(run.roles(), stages.summary(inventory), sep="\n\n")
    member_list.save_members(run, request, request.members)
    logger.info(f"Saved in {run.path}")


def train_oof(arguments: Namespace) -> None:
    # Here --backbone says what to train now. The run keeps its other members.
    run, request = _request(arguments, keep_others=True)
    stages.train_oof(run, request)
    for features in (run.features(member.name) for member in request.members):
        if features.is_finished():
            print(f"Saved oof.npy and test.npy in {features.folder}")


def train_meta(arguments: Namespace) -> None:
    run, given = current_run(Run.find(arguments.run)), layers(arguments)
    config = requests.config_for(run, given)
    requests.check_meta_settings(config)
    saved, asked = run.config().flat(), config.flat()
    others = merged(given).keys() - MetaSettings.model_fields.keys()
    if unused := sorted(name for name in others & saved.keys() if asked[name] != saved[name]):
        logger.warning(f"train-meta does not use {', '.join(unused)}. To apply that, use 'run'.")
    print(text.meta_summary(stages.train_meta(run, config.meta).record))


def import_member(arguments: Namespace) -> None:
    run, reading = current_run(Run.find(arguments.run)), settings(arguments, DataSettings)
    member_list.import_member(run, arguments.name, arguments.tables, reading, arguments.overwrite)
    print(f"Added {arguments.name}. Next: stackfold train-meta")


def remove_member(arguments: Namespace) -> None:
    member_list.remove_member(current_run(Run.find(arguments.run)), arguments.name)
    print(f"Removed {arguments.name}.")


def show_results(run: Run, scores: Scores) -> None:
    print(text.results(scores, run.path))
    logger.info(
        f"\nThe report is {run.results.report}, beside metrics.json and test_predictions.csv."
    )


def _request(arguments: Namespace, keep_others: bool = False) -> tuple[Run, Request]:
    given = layers(arguments)
    run = requests.run_for_data(arguments.run, given)
    config, only = requests.config_for(run, given), []
    if arguments.backbone:
        named = requests.named_members(run, config, arguments.backbone, merged(given))
        config = requests.with_members(config, named, keep_others)
        only = [member.name for member in named] if keep_others else []
    request = Request(
        config,
        tuple(only),
        arguments.overwrite,
        arguments.resplit,
        members_only=arguments.command == "train-oof",
        started=arguments.started,
    )
    return run, requests.checked(request, merged(given))
