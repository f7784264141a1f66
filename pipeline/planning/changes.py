"""Notices how a request differs from what a run has saved, and guards the saved work."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from ..data.dataset import Row
from ..data.splits import DEFAULT_FOLDS, DEFAULT_TEST_SIZE
from ..errors import StackfoldError, count, some
from ..settings.schema import Config
from ..store.model import MemberRecord
from ..store.run import Run

_ROW_FIELDS = {
    "digest": "content",
    "label": "label",
    "group": "group",
    "split": "split",
    "fold": "fold",
}


def of_data(run: Run, rows: Sequence[Row], config: Config, overwrite: bool) -> list[str]:
    """How the data or its split differs. Unless `overwrite` is set, any difference is an error."""
    changed = _in_data(run.listed_rows(), rows) + _in_split(run.config(), config)
    if changed and not overwrite:
        raise _conflict(f"The data or its split is not what {run.path} holds", changed)
    return changed


def of_member(run: Run, record: MemberRecord, overwrite: bool) -> list[str]:
    """How the saved member differs. It is an error if finished work would be lost unasked."""
    name = record.settings.name
    saved, features = run.model.member(name).record(), run.features(name)
    changed = _in_member(saved, record) if saved else ["it has predictions, but no model"]
    if changed and (features.finished_folds() or features.is_finished()) and not overwrite:
        raise _conflict(f"{name} in {run.path} was made in another way", changed)
    return changed


def _conflict(heading: str, changed: list[str]) -> StackfoldError:
    listing = "".join(f"\n  - {change}" for change in changed)
    return StackfoldError(
        f"{heading}:{listing}\nPass --run with a new folder to keep both, or --overwrite to "
        "replace what is affected."
    )


def _in_data(saved: Sequence[Row], current: Sequence[Row]) -> list[str]:
    old, new = _by_id(saved), _by_id(current)
    kinds = {
        "added": [name for name in new if name not in old],
        "removed": [name for name in old if name not in new],
    }
    for field, noun in _ROW_FIELDS.items():
        kinds[f"with a changed {noun}"] = [
            name
            for name, row in new.items()
            if name in old and getattr(row, field) != getattr(old[name], field)
        ]
    return [
        f"{count(len(ids), 'image')} {kind} ({some(ids, 3)})" for kind, ids in kinds.items() if ids
    ]


def _by_id(rows: Sequence[Row]) -> dict[str, Row]:
    listings: Counter[str] = Counter()
    by_id = {}
    for row in rows:
        if not row.skipped:
            listings[row.id] += 1
            by_id[row.id if listings[row.id] == 1 else f"{row.id} #{listings[row.id]}"] = row
    return by_id


def _in_split(saved: Config, current: Config) -> list[str]:
    def splitting(config: Config) -> dict[str, Any]:
        test_size = DEFAULT_TEST_SIZE if config.test_size is None else config.test_size
        return {
            "test_size": test_size,
            "folds": config.folds or DEFAULT_FOLDS,
            "seed": config.seed,
            "duplicates": config.duplicates,
        }

    return _differences(splitting(saved), splitting(current))


def _in_member(saved: MemberRecord, current: MemberRecord) -> list[str]:
    def training(record: MemberRecord) -> dict[str, Any]:
        return {
            **record.settings.effective(),
            "weights": record.weights_id,
            "seed": record.seed,
            "the data's fingerprint": record.data_fingerprint,
        }

    return _differences(training(saved), training(current))


def _differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    return [
        f"{key} was {old[key]} and is now {new[key]}"
        for key in old
        if key in new and old[key] != new[key]
    ]
