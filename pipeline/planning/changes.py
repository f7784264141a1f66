"""Says how a request differs from what a run has saved, so that no work is replaced unasked."""

from collections.abc import Mapping
from typing import Any

from ..errors import StackfoldError, count, some
from ..store.inventory import Inventory
from ..store.records import MemberRecord
from ..store.run import Run

_SAMPLE_FIELDS = {
    "digest": "content",
    "label": "label",
    "group": "group",
    "split": "split",
    "fold": "fold",
}


def in_data(run: Run, saved: Inventory | None, current: Inventory) -> list[str]:
    if saved is None:  # The run is new, or its inventory is damaged.
        is_same = not run.is_prepared() or run.has_trained_on(current)
        return [] if is_same else ["the images, their labels or their split"]
    old, new = ({sample.id: sample for sample in side.samples} for side in (saved, current))
    kinds = {
        "added": [name for name in new if name not in old],
        "removed": [name for name in old if name not in new],
    }
    for field, noun in _SAMPLE_FIELDS.items():
        kinds[f"with a changed {noun}"] = [
            name
            for name, sample in new.items()
            if name in old and getattr(sample, field) != getattr(old[name], field)
        ]
    changed = [
        f"{count(len(ids), 'image')} {kind} ({some(ids, 3)})" for kind, ids in kinds.items() if ids
    ]
    if saved.task != current.task:
        changed.insert(0, f"the task was {saved.task.name} and is now {current.task.name}")
    elif saved.classes != current.classes and not changed:
        changed.append("the order of the grades")
    if not changed and saved.dataset().fingerprint != current.dataset().fingerprint:
        changed.append("the order of the images, or which of them are copies")
    return changed + _differences(saved.decoding.model_dump(), current.decoding.model_dump())


def data_conflict(run: Run, changed: list[str]) -> StackfoldError:
    return _conflict(f"The data is not what {run.draft_of or run.path} holds", changed)


def member_conflict(run: Run, record: MemberRecord) -> StackfoldError:
    saved = run.saved_record(record.name)
    changed = ["it has predictions, but no model"]
    if saved:
        # A new member would get today's declaration and precision, but those are not the cause.
        old, new = _described(saved), _described(record)
        asked = [name for name in old if name not in ("declaration", "network_size", "precision")]
        changed = _differences({name: old[name] for name in asked}, new) or _differences(old, new)
    return _conflict(
        f"{record.name} in {run.draft_of or run.path} was made in another way", changed
    )


def _described(record: MemberRecord) -> dict[str, Any]:
    values = record.model_dump(mode="json")
    fine_tuning = values.pop("fine_tuning") or {}
    values["weights"], values["declaration"] = (
        values.pop("weights_id"),
        record.fingerprint("declaration"),
    )
    return values | fine_tuning


def _differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    return [
        f"{key} was {old[key]} and is now {new[key]}"
        for key in old
        if key in new and old[key] != new[key]
    ]


def _conflict(heading: str, changed: list[str]) -> StackfoldError:
    listing = "".join(f"\n  - {change}" for change in changed)
    return StackfoldError(
        f"{heading}:{listing}\nPass --run with a new folder to keep both, or --overwrite to "
        "replace what is affected."
    )
