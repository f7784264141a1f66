"""Changes to a run's one list of members."""

from collections.abc import Sequence
from pathlib import Path

from ..data.sources.imported import read_predictions
from ..errors import StackfoldError, unknown_name
from ..members.lifecycle import show_score
from ..settings.data import DataSettings
from ..settings.members import IMPORTED, Member, portable_name
from ..store.features import MemberPredictions
from ..store.run import Run
from ..utils.log import logger
from .request import Request


def save_members(run: Run, request: Request, members: Sequence[Member]) -> None:
    """Save the request's settings, with `members` in place of those that it asks to train."""
    asked, plan = {member.name for member in request.members}, request.time_plan
    with run.lock():
        saved = run.config().members
        # Training one member leaves the others as they are, also those of other processes.
        untouched = [
            member
            for member in saved
            if not member.has_model or (request.only and run.model.has_member(member.name))
        ]
        others = {m.name: m for m in (*request.config.members, *untouched) if m.name not in asked}
        listed = {member.name: member for member in members} | others
        if plan is None:  # A time limit sets an order of its own.
            listed = {m.name: listed[m.name] for m in request.config.members} | listed
        for name in (member.name for member in saved if member.name not in listed):
            if run.features(name).is_finished():
                logger.info(f"{name} leaves the stack. Its work is kept: see 'stackfold status'.")
        run.write_config(request.config.with_members([*listed.values()]))
        if plan or (not request.only and request.config.members != saved):
            run.update_manifest(plan=plan and plan.model_dump(mode="json"))


def import_member(
    run: Run, name: str, tables: Sequence[Path], settings: DataSettings, overwrite: bool
) -> None:
    """Add another tool's predictions as a member that has no model."""
    try:
        portable_name(name)
    except ValueError as error:
        raise StackfoldError(f"A member cannot be called '{name}': {error}.") from error
    with run.transaction() as draft, run.member_lock(name):
        dataset, config = draft.data.read().dataset(), draft.config()
        predictions = MemberPredictions(*read_predictions(tables, dataset, settings))
        if name in draft.stored_members() and not overwrite:
            raise StackfoldError(
                f"{run.path} already has a member called {name}. Choose another name, or pass "
                "--overwrite to replace it."
            )
        draft.remove_member(name)
        draft.features(name).write(None, dataset, predictions)
        listed = {m.name: m for m in config.members} | {name: Member(name=name, backbone=IMPORTED)}
        draft.write_config(config.with_members([*listed.values()]))
    show_score(run.features(name), None, dataset, "imported")


def remove_member(run: Run, name: str) -> None:
    """Delete a member's work, and take it off the list. The fitted stack must not depend on it."""
    with run.transaction() as draft:
        config = draft.config()
        known = {*draft.stored_members(), *(member.name for member in config.members)}
        if name not in known:
            raise StackfoldError(unknown_name("member", name, known))
        others = [member for member in config.members if member.name != name]
        if not others:
            raise StackfoldError(
                f"{name} is the run's only member. Delete the run's folder instead."
            )
        if draft.model.has_stack() and name in draft.model.record().stack.inputs:
            raise StackfoldError(
                f"The stack uses {name}. First fit one without it: 'stackfold train-meta "
                "--combine MEMBER', once for each of the other members."
            )
        with run.member_lock(name):
            draft.remove_member(name)
        draft.write_config(config.with_members(others))
