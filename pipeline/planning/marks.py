"""Finds the picture of each mark, and brings in the member that learns from marks."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..data.dataset import Row
from ..data.identity import Followed, Line, Picture, follow, id_key, mentions
from ..data.images.decode import decode
from ..data.marks import Box, Mark, PlacedMark, marks_on
from ..errors import StackfoldError, count, some, unknown_name
from ..settings import presets
from ..settings.marks import PATCHES
from ..store.inventory import Inventory
from ..store.marks import MarksFile
from ..store.run import Run
from ..tasks.base import spelled
from ..utils.hashing import fingerprint
from ..utils.log import logger
from ..utils.threads import in_threads
from .data import saved_inventory
from .request import Request


def read_marks(run: Run, request: Request) -> list[Mark]:
    """Those of --marks, and those of the run's marks.csv."""
    table = request.config.marks.marks
    if table and not Path(table).is_file():
        raise StackfoldError(f'The marks {table} do not exist. To go on without, pass --marks "".')
    return [*(MarksFile(Path(table)).read() if table else []), *run.marks.read()]


def has_new_marks(run: Run, request: Request) -> bool:
    saved = saved_inventory(run)
    return saved is not None and saved.marks_digest != _digest(read_marks(run, request))


def with_marks(
    inventory: Inventory, run: Run, request: Request, saved: Inventory | None
) -> Inventory:
    """A line that the run already has stays with its picture, whatever the file is called now."""
    marks, rows, before = read_marks(run, request), inventory.rows(), saved or inventory
    if not (marks or before.marks_digest):
        return inventory
    lines = [Line(mark.image, repr(mark[1:])) for mark in marks]
    followed = follow(lines, before.mark_mentions, before.pictures(), rows)
    # A new line of --marks has the data's present names, and one of marks.csv has the run's.
    earlier, in_run = {line for line, _ in before.mark_mentions}, set(run.marks.read())
    by_name, digests = _rows_by_name(rows), {}
    for index, (mark, (line, _, at)) in enumerate(zip(marks, followed, strict=True)):
        is_new = line not in earlier and (at is None or mark not in in_run)
        if is_new and (at := by_name.get(id_key(mark.image), at)) is not None:
            followed[index] = Followed(line, Picture(rows[at].id, rows[at].digest), at)
        if at is not None:
            digests[mark] = rows[at].digest

    boxes, files = {m.line: m.box for m in before.marks}, inventory.image_files()
    unseen = {digest for mark, digest in digests.items() if mark not in boxes}
    sizes = in_threads(lambda d: decode(files[d], (1, 1), inventory.decoding).original_size, unseen)
    size_of = dict(zip(unseen, sizes, strict=True))
    placed = (PlacedMark(m, d, boxes.get(m) or _box(m, *size_of[d])) for m, d in digests.items())
    found = {"marks": tuple(placed), "mark_mentions": mentions(followed)}
    result = inventory.model_copy(update=found | {"marks_digest": _digest(marks)})
    lost = sorted({mark.image for mark in marks if mark not in digests})
    _check(result, lost, is_new=before.marks_digest != result.marks_digest)
    return result


def with_marked_member(request: Request, inventory: Inventory) -> Request:
    """Marks on training images add `patches` to whichever members were asked for."""
    config, dataset = request.config, inventory.dataset()
    has_it = any(PATCHES in (member.backbone, member.name) for member in config.members)
    if has_it or not marks_on(dataset.train, dataset, inventory.marks):
        return request
    members = [*config.members, *presets.choose_members(config, [PATCHES])]
    return replace(request, config=config.with_members(members))


def _digest(lines: Sequence[Mark]) -> str:
    return fingerprint(list(lines)) if lines else ""


def _rows_by_name(rows: Sequence[Row]) -> dict[str, int]:
    """By id, or else by a file's name that only one image has."""
    alike = defaultdict(list)
    for at, row in enumerate(rows):
        for name in {row.path.name, row.path.stem}:
            alike[id_key(name)].append(at)
    by_file = {name: found[0] for name, found in alike.items() if len(found) == 1}
    return by_file | {id_key(row.id): at for at, row in enumerate(rows)}


def _box(line: Mark, height: int, width: int) -> Box:
    box = np.array(line[2:]) / [width, height, width, height]
    centre = (box[:2] + box[2:]) / 2
    if centre.min() < 0 or centre.max() > 1:
        raise StackfoldError(
            f"A mark on {line.image} lies outside it: the image is {width} pixels wide and "
            f"{height} high. Give marks in the pixels of the upright image, at its own size."
        )
    return tuple(box.clip(0, 1).tolist())


def _check(inventory: Inventory, lost: Sequence[str], is_new: bool) -> None:
    marks, dataset = inventory.marks, inventory.dataset()
    if lost:
        finding = f"{count(len(lost), 'marked image')} cannot be found in the data: {some(lost)}."
        if is_new and not marks:
            raise StackfoldError(f"{finding} Use the ids of the data's table, or the files' names.")
        logger.warning(finding)
    if not marks:
        return
    if max(max(mark.line[2:]) for mark in marks) <= 1:
        raise StackfoldError("The marks lie between 0 and 1. Give them in pixels, not as shares.")
    for label in {mark.line.label for mark in marks if mark.line.label and is_new}:
        if spelled(label, dataset.classes) not in dataset.classes:
            raise StackfoldError(unknown_name("label of a mark", label, dataset.classes))
    used, trained = marks_on(dataset.train, dataset, marks), set(dataset.train.digests)
    if unused := [m.line.image for m in marks if m.digest in trained and m not in used]:
        logger.warning(
            f"Left out {count(len(unused), 'mark')} that named none of the image's labels: "
            f"{some(dict.fromkeys(unused))}."
        )
    n_images = len({row for row, _ in used.values()})
    logger.info(f"Training has {count(len(used), 'mark')}, on {count(n_images, 'image')}.")
