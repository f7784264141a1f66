"""A run that starts from a folder and class names, and whose labels are all made on the page."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from pydantic import BaseModel

from ..data.class_names import read_classes
from ..data.dataset import TEST, TRAIN, Exclusion, Row
from ..data.fields import path_fields
from ..data.images.fitting import fit_decoding
from ..data.sources.folders import image_files
from ..settings import presets
from ..settings.layers import Layer
from ..settings.pixels import PixelSettings
from ..settings.splits import DEFAULT_TEST_SIZE
from ..store.cache import Cache
from ..store.corrections import CorrectionsFile
from ..store.files import read_json, reading, write_bytes, write_json
from ..store.run import Run
from .pool import digest_of

COLUMNS = ("image", "label", "split", "group")

_READING = {
    "image_column": "image",
    "label_column": "label",
    "split_from": "split",
    "group": "group",
    "task": "single",
}
_ON_BOTH_SIDES = "it is related to both training and test images"


class Place(NamedTuple):
    """Where an image will lie once it has a label. That is settled before anyone sees it."""

    digest: str
    split: str = ""
    group: str = ""
    #: Why it has no split.
    refusal: str = ""


class Placed(BaseModel):
    folder: str
    #: By the file's absolute path.
    places: dict[str, Place] = {}


@dataclass(frozen=True)
class Labelling:
    """The files that such a run has besides the usual ones."""

    run: Run

    @classmethod
    def of(cls, run: Run) -> Self | None:
        """`None` for a run that was made from labelled data."""
        return labelling if (labelling := cls(run))._record.exists() else None

    @classmethod
    def start(cls, run: Run, folder: Path, given: list[Layer]) -> Self:
        """Make the run, with the settings `given`, which name the classes."""
        labelling = cls(run)
        config = presets.resolve([*given, _READING, {"data": labelling.settings["data"]}])
        with run.lock():
            run.update_manifest(classes=[], settings=config.flat())
            labelling.write_classes(config.names.classes)
            labelling.write(Placed(folder=str(folder)))
        return labelling

    @property
    def settings(self) -> dict[str, str]:
        """Those that name its files, wherever the run lies now."""
        return {"data": str(self.table.path.absolute()), "classes": str(self._classes.absolute())}

    @property
    def table(self) -> CorrectionsFile:
        return CorrectionsFile(self.run.path / "labels.csv")

    def classes(self) -> dict[str, str]:
        """Each one's description, which may be empty."""
        return read_classes(str(self._classes))

    def write_classes(self, classes: Mapping[str, str]) -> None:
        lines = (f"{name}: {about}" if about else name for name, about in classes.items())
        write_bytes(self._classes, "".join(f"{line}\n" for line in lines).encode())

    def read(self) -> Placed:
        with reading(self._record):
            return Placed.model_validate(read_json(self._record))

    def write(self, placed: Placed) -> None:
        write_json(self._record, placed.model_dump())

    def take_in(
        self, folder: Path | None, follow: Callable[[Mapping[str, str]], None]
    ) -> dict[str, Place]:
        """Place the folder's new files, and return the places of all that are there.

        Files may swap names. `follow` gets the new path of each picture that has left its old one,
        or the empty text if it is gone and another has its name.
        """
        saved = self.read()
        folder = folder or Path(saved.folder)
        present = [*images_in(folder, self.run), *filter(Path.is_file, map(Path, saved.places))]
        digests = {str(path): _digest(path) for path in present}
        before = _after_edits(saved.places, digests)
        known = {place.digest: place for place in before.values()}
        if set(digests.values()) <= known.keys():
            places = {path: known[digest] for path, digest in digests.items()}
        else:
            config = self.run.config()
            groups, unreadable = _groups(folder, digests, config.pixels)
            places = place(digests, groups, known, config.split.seed)
            places |= {path: Place(digests[path], refusal=why) for path, why in unreadable}
        paths = {digest: path for path, digest in digests.items()}
        left = {path: old.digest for path, old in before.items() if digests.get(path) != old.digest}
        follow({p: paths.get(d, "") for p, d in left.items() if d in paths or p in digests})
        # The place of a file that is gone is kept, in case it comes back.
        if (placed := Placed(folder=str(folder), places=before | places)) != saved:
            self.write(placed)
        return places

    @property
    def _record(self) -> Path:
        return self.run.path / "labelling.json"

    @property
    def _classes(self) -> Path:
        return self.run.path / "classes.txt"


def images_in(folder: Path, run: Run) -> list[Path]:
    """But for the run's figures, since a run may lie in the folder."""
    own = run.path.resolve()
    return [path for path in image_files(folder) if own not in path.parents]


def place(
    digests: Mapping[str, str], groups: Mapping[str, str], known: Mapping[str, Place], seed: int
) -> dict[str, Place]:
    """Give each file its place. A new one follows its group, and new groups are drawn at random.

    Args:
        digests: each file's, by its path.
        groups: the name of each file's group. A file that stands alone has the empty name.
        known: the places that have been given, by digest.
        seed: of the draw.
    """
    members = defaultdict(list)
    for path in sorted(groups, key=digests.__getitem__):
        members[groups[path] or digests[path]].append(path)
    places = {path: known[digests[path]] for path in groups if digests[path] in known}
    n_tested = sum(each.split == TEST for each in places.values())
    listed = list(members.values())
    for position in np.random.default_rng(seed).permutation(len(listed)):
        paths = listed[position]
        new = [path for path in paths if path not in places]
        if relatives := [places[path] for path in paths if path in places and places[path].split]:
            sides = {relative.split for relative in relatives}
            split, group = sides.pop() if len(sides) == 1 else "", relatives[0].group
        else:
            is_wanted = n_tested + len(new) / 2 <= DEFAULT_TEST_SIZE * len(groups)
            split, group = TEST if is_wanted else TRAIN, _name(paths)
        refusal = "" if split else _ON_BOTH_SIDES
        places |= {path: Place(digests[path], split, group, refusal) for path in new}
        n_tested += len(new) * (split == TEST)
    return places


def _after_edits(places: Mapping[str, Place], digests: Mapping[str, str]) -> dict[str, Place]:
    """A file with new content keeps its place, unless its old content has another name now."""
    known, present = {each.digest for each in places.values()}, set(digests.values())
    edited = {
        path: each._replace(digest=digests[path])
        for path, each in places.items()
        if each.split and digests.get(path, each.digest) not in known and each.digest not in present
    }
    return {**places, **edited}


def _groups(
    folder: Path, digests: Mapping[str, str], pixels: PixelSettings
) -> tuple[dict[str, str], list[Exclusion]]:
    from ..data import grouping, survey  # They bring OpenCV and SciPy.

    rows = []
    for name, digest in digests.items():
        path = Path(name)
        folders = path.parent.relative_to(folder).parts if path.is_relative_to(folder) else ()
        rows.append(Row(name, path, digest=digest, fields=path_fields(folders, path.stem)))
    decoding = fit_decoding([row.path for row in rows], pixels)
    cache = Cache.default().activations(survey.cache_key(decoding))
    return grouping.group_unlabelled(rows, decoding, cache)


def _digest(path: Path) -> str:
    try:
        return digest_of(path)
    except OSError:  # Reading it as an image fails too, and gives the reason.
        return str(path)


def _name(paths: Sequence[str]) -> str:
    """After one of its files, so that no group that is found later gets the same."""
    return f"with {'/'.join(Path(min(paths)).parts[-2:])}" if len(paths) > 1 else ""
