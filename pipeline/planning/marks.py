"""Finds the picture of each mark, and brings in the member that learns from marks."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

import numpy as np

from ..data.corrections import id_key
from ..data.images.decode import decode
from ..data.marks import Mark, PlacedMark, marks_on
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


def with_marks(inventory: Inventory, lines: Sequence[Mark], saved: Inventory | None) -> Inventory:
    """A line that the run already has stays with its picture, whatever the file is called now."""
    placed = {m.line: m for m in (saved.marks if saved else ()) if m.digest in inventory.paths}
    names = _digests_by_name(inventory, saved) if lines else {}
    new = {line: names.get(id_key(line.image)) for line in lines if line not in placed}
    files, digests = inventory.image_files(), set(filter(None, new.values()))
    decoded = in_threads(lambda d: decode(files[d], (1, 1), inventory.decoding), digests)
    sizes = {digest: found.original_size for digest, found in zip(digests, decoded, strict=True)}
    placed |= {line: _placed(line, d, *sizes[d]) for line, d in new.items() if d}

    marks = tuple(placed[line] for line in dict.fromkeys(lines) if line in placed)
    lost = sorted({line.image for line in lines if line not in placed})
    result = inventory.model_copy(update={"marks": marks, "marks_digest": _digest(lines)})
    _check(result, lost, is_new=not saved or saved.marks_digest != result.marks_digest)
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


def _digests_by_name(inventory: Inventory, saved: Inventory | None) -> dict[str, str]:
    """By id or path, or else by a former id or a file's name that only one picture has."""
    loose, usable = defaultdict(set), {sample.digest for sample in inventory.samples}
    for digest in usable:
        path = PurePosixPath(id_key(inventory.paths[digest]))
        for name in (str(path), f"{path.parent.name}/{path.name}", path.name, path.stem):
            loose[name].add(digest)
    former = saved.former_ids() if saved else {}
    return (
        {name: found.pop() for name, found in loose.items() if len(found) == 1}
        | {id_key(name): digest for name, digest in former.items() if digest in usable}
        | {id_key(sample.id): sample.digest for sample in inventory.samples}
    )


def _placed(line: Mark, digest: str, height: int, width: int) -> PlacedMark:
    box = np.array(line[2:]) / [width, height, width, height]
    centre = (box[:2] + box[2:]) / 2
    if centre.min() < 0 or centre.max() > 1:
        raise StackfoldError(
            f"A mark on {line.image} lies outside it: the image is {width} pixels wide and "
            f"{height} high. Give marks in the pixels of the upright image, at its own size."
        )
    return PlacedMark(line, digest, tuple(box.clip(0, 1).tolist()))


def _check(inventory: Inventory, lost: Sequence[str], is_new: bool) -> None:
    marks, dataset = inventory.marks, inventory.dataset()
    if lost:
        finding = f"{count(len(lost), 'marked image')} cannot be told in the data: {some(lost)}."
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
