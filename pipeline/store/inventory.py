"""A run's record of its data: which images it has, where they are, and how they are split."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, Self

from pydantic import BaseModel, ConfigDict

from ..data.checked import Checked
from ..data.corrections import Corrected, History
from ..data.dataset import (
    TEST,
    TRAIN,
    Correction,
    Dataset,
    Exclusion,
    Grouping,
    Row,
    Sample,
)
from ..data.identity import Line, Mention, Picture, Recognise, match, with_new_names
from ..data.images.decode import Decoding
from ..data.marks import PlacedMark
from ..data.placements import Placements
from ..errors import StackfoldError
from ..settings.config import Config
from ..settings.splits import SplitSettings
from ..tasks import SINGLE, SavedTask
from ..utils.hashing import file_digest, fingerprint
from .files import DamagedFile, read_csv, read_json, read_rows, reading, write_csv, write_json

DATA_FILES = ("inventory.json", "samples.csv", "excluded.csv")
_SAMPLE_COLUMNS = ("id", "label", "group", "split", "fold")
_ROW_FIELDS = ("id", "label", "group", "split", "fold", "digest", "skipped")


class Listing(BaseModel):
    """Fingerprints of what a run was prepared from. If none differs, it need not be again."""

    model_config = ConfigDict(frozen=True)

    rows: str
    settings: str
    #: Of the rows' fields. `None` in the formats before 3, whose groups stand as they were saved.
    fields: str | None = None
    #: Of corrections.csv, and of the images that it adds. The other fields leave those out.
    corrections: str = ""
    added: str = ""
    #: A correction may add a grade, so their order can change with it.
    grades: tuple[str, ...] = ()

    @classmethod
    def of(cls, rows: Sequence[Row], config: Config) -> Self:
        subjects = (config.split, config.pixels)
        settings = [subject.model_dump(mode="json", exclude_defaults=True) for subject in subjects]
        if config.data.asked_task == "ordinal":  # The other tasks show in the rows.
            settings.append({"task": "ordinal"})
        if any(row.is_multilabel for row in rows):
            settings.append({"task": "multilabel"})
        return cls(
            rows=fingerprint([[getattr(row, name) for name in _ROW_FIELDS] for row in rows]),
            settings=fingerprint([*settings, config.data.guesses_groups]),
            fields=fingerprint([dict(row.fields) for row in rows]),
            grades=config.data.grades,
        )

    def covers(self, other: Self) -> bool:
        ours, theirs = ((x.corrections, x.added, x.grades) for x in (self, other))
        return ours == theirs and self.has_same_source(other)

    def has_same_source(self, other: Self) -> bool:
        same_fields = self.fields in (None, other.fields)
        return same_fields and (self.rows, self.settings) == (other.rows, other.settings)


class TestChanges(NamedTuple):
    """How many test images have changed since they were placed, which can flatter a score."""

    #: By corrections.csv.
    n_relabelled: int = 0
    n_left_out: int = 0
    #: In the user's own files.
    n_relabelled_in_data: int = 0
    n_removed_from_data: int = 0


class Inventory(BaseModel):
    model_config = ConfigDict(frozen=True)

    listing: Listing
    classes: tuple[str, ...]
    samples: tuple[Sample, ...]
    excluded: tuple[Exclusion, ...]
    #: The ids of each picture that the source holds more than once.
    copies: list[list[str]]
    grouping: Grouping
    placements: Placements
    decoding: Decoding
    #: The median (height, width) of the images, where it is known.
    typical_size: tuple[float, float] | None
    #: Where each image was last seen, by the hash of its content.
    paths: dict[str, str]
    task: SavedTask = SINGLE
    #: What corrections.csv changed.
    corrections: tuple[Correction, ...] = ()
    #: The picture that each of its lines is about.
    mentions: tuple[Mention, ...] = ()
    #: What format 2 kept in place of `mentions`: a hash for each line's id.
    corrected_digests: dict[str, str] = {}
    #: The present name of each class that the data once had under another.
    renamed: dict[str, str] = {}
    #: The marks whose pictures are there, the picture of each line, and a fingerprint of all lines.
    marks: tuple[PlacedMark, ...] = ()
    mark_mentions: tuple[Mention, ...] = ()
    marks_digest: str = ""

    @classmethod
    def of(
        cls,
        checked: Checked,
        listing: Listing,
        decoding: Decoding,
        corrected: Corrected,
    ) -> Self:
        return cls(
            listing=listing,
            classes=checked.dataset.classes,
            samples=checked.dataset.samples,
            excluded=tuple(checked.excluded),
            copies=checked.copies,
            grouping=checked.grouping,
            placements=checked.placements,
            decoding=decoding,
            typical_size=checked.typical_size,
            paths=paths_of(corrected.rows),
            task=checked.dataset.task,
            corrections=tuple(corrected.changes),
            mentions=corrected.mentions,
            renamed=corrected.renamed,
        )

    def dataset(self) -> Dataset:
        return Dataset(self.classes, self.samples, self.task)

    def rows(self) -> list[Row]:
        """The samples, and then those that corrections left out, with their labels in the data."""
        before = {change.id: change.before for change in self.corrections}
        files = self.image_files()
        rows = [
            Row(s.id, files[s.digest], before.get(s.id, s.label), s.group, s.split, "", s.digest)
            for s in self.samples
        ]
        digests = {p.id: p.digest for p in self.placements.images}
        digests |= {picture.id: picture.digest for _, picture in self.mentions}
        tested = {place.digest for place in self.placements.images if place.fold is None}
        for name, label, after in self.corrections:
            if not after and (digest := digests.get(name, "")) in files:
                split = TEST if digest in tested else TRAIN
                rows.append(Row(name, files[digest], label, split=split, digest=digest))
        return rows

    def pictures(self) -> list[Picture]:
        """Those of `rows`, and then all others that the run has ever held."""
        sketches = {place.digest: place.sketch for place in self.placements.images}
        found = {
            (row.id, row.digest): Picture(
                row.id, row.digest, sketches.get(row.digest, ""), row.label
            )
            for row in self.rows()
        }
        for picture in self.placements.pictures():
            found.setdefault(picture[:2], picture)
        return list(found.values())

    def history(self, recognise: Recognise | None = None) -> History:
        older = (Mention(Line(n, ""), Picture(n, d)) for n, d in self.corrected_digests.items())
        return History(self.pictures(), (*self.mentions, *older), self.renamed, recognise)

    def test_changes(self) -> TestChanges:
        """Of the images that are scored, or would be if they were still there."""
        places, rows = self.placements.images, self.rows()
        has_test_set = any(place.fold is None for place in places)
        present = dict(zip(match(self.placements.pictures(), rows), rows, strict=True))
        corrected = {change.id: change.after for change in self.corrections if change.before}
        kinds: Counter[str] = Counter()
        for position, place in enumerate(places):
            if has_test_set and place.fold is not None:
                continue
            if (row := present.get(position)) is None:
                kinds["n_removed_from_data"] += 1
            elif row.id in corrected:
                kinds["n_relabelled" if corrected[row.id] else "n_left_out"] += 1
            elif row.label not in ("", with_new_names(place.label, self.renamed, self.task)):
                kinds["n_relabelled_in_data"] += 1
        return TestChanges(**kinds)

    def image_files(self) -> dict[str, Path]:
        return {digest: Path(path) for digest, path in self.paths.items()}


def paths_of(rows: Sequence[Row]) -> dict[str, str]:
    return {row.digest: str(row.path.absolute()) for row in rows if row.digest}


@dataclass(frozen=True)
class DataFiles:
    """`inventory.json` holds everything. The two tables show it to people and to other tools."""

    folder: Path

    def read(self) -> Inventory:
        inventory = self.read_inventory()
        if self._samples_are_edited(inventory):
            raise StackfoldError(
                f"{self._samples} has been edited, which changes nothing in the run. Delete it, "
                "and 'stackfold run' writes it again. To change a label, use corrections.csv."
            )
        return inventory

    def read_inventory(self) -> Inventory:
        with reading(self._inventory):
            return _parsed(self._inventory, file_digest(self._inventory))

    def image_paths(self) -> list[Path]:
        return list(self.read_inventory().image_files().values())

    def placements_in_table(self, settings: SplitSettings) -> Placements:
        """The split as `samples.csv` shows it, for when the inventory is damaged."""
        with reading(self._samples):
            samples = [
                Sample(
                    **{column: row[column] for column in _SAMPLE_COLUMNS[:-1]},
                    fold=int(row["fold"]) if row["fold"] else None,
                    digest="",
                    unit=unit,
                )
                for unit, row in enumerate(read_csv(self._samples))
            ]
        return Placements.of(samples, settings)

    def write(self, inventory: Inventory) -> None:
        content = inventory.model_dump()
        write_json(self._inventory, {**content, "checksum": fingerprint(content)})
        for path, table in self._tables(inventory).items():
            write_csv(path, table)

    def tables_are_whole(self, inventory: Inventory) -> bool:
        return all(_read_table(path) == rows for path, rows in self._tables(inventory).items())

    def _samples_are_edited(self, inventory: Inventory) -> bool:
        found = _read_table(self._samples)
        return found is not None and found != self._tables(inventory)[self._samples]

    def _tables(self, inventory: Inventory) -> dict[Path, list[tuple[str, ...]]]:
        samples = [
            (s.id, s.label, s.group, s.split, "" if s.fold is None else str(s.fold))
            for s in inventory.samples
        ]
        return {
            self._samples: [_SAMPLE_COLUMNS, *samples],
            self.folder / "excluded.csv": [Exclusion._fields, *inventory.excluded],
        }

    @property
    def _inventory(self) -> Path:
        return self.folder / "inventory.json"

    @property
    def _samples(self) -> Path:
        return self.folder / "samples.csv"


@lru_cache(maxsize=1)  # A command asks several times, and a large inventory takes seconds.
def _parsed(path: Path, digest: str) -> Inventory:
    content = read_json(path)
    if content.pop("checksum") != fingerprint(content):
        raise DamagedFile(path)
    return Inventory.model_validate(content)


def _read_table(path: Path) -> list[tuple[str, ...]] | None:
    """With its header. `None` if it is missing, or is no table any more."""
    with suppress(DamagedFile):
        return read_rows(path)
    return None
