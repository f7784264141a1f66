"""Changes to a run's one list of members."""

from collections.abc import Sequence
from pathlib import Path

from ..data.sources.imported import read_predictions
from ..errors import StackfoldError, unknown_name
from ..members.lifecycle import announce
from ..settings.data import DataSettings
from ..settings.members import IMPORTED, Member, portable_name
from ..store.features import MemberPredictions
from ..store.run import Run, TimePlan
from ..utils.log import logger
from .request import Request


def save_members(
    run: Run, request: Request, members: Sequence[Member], plan: TimePlan | None = None
) -> None:
    """Save the request's settings, with `members` in place of those that it asks to train."""
    with run.lock():
        saved, asked = run.config().members, {member.name for member in request.members}
        chosen = {member.name: member for member in members}
        order = [*chosen, *(m.name for m in request.config.members)] if plan else None
        listed = {m.name: m for m in request.config.members if m.name not in asked - chosen.keys()}
        for member in saved:
            # Training one member leaves the others as they are, also those of other processes.
            is_started = run.model.has_member(member.name) and bool(request.only)
            if member.name not in asked and (is_started or member.backbone == IMPORTED):
                listed[member.name] = member
        listed |= chosen
        if order:
            listed = {name: listed[name] for name in order if name in listed} | listed
        left = [
            m.name for m in saved if m.name not in listed and run.features(m.name).is_finished()
        ]
        for name in left:
            logger.info(
                f"{name} leaves the stack. Its work is kept, until 'stackfold remove-member'."
            )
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
    announce(run.features(name), None, dataset, "imported")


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
