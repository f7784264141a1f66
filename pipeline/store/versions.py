"""The scores and test predictions of every model that a run has had, under `versions/`."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from ..utils.hashing import file_digest, fingerprint, is_unchanged
from .files import DamagedFile, copy_file, read_csv, read_json, reading, write_json
from .inventory import Inventory

_COPIED = ("metrics.json", "test_predictions.csv")


@dataclass(frozen=True)
class Version:
    folder: Path

    @property
    def number(self) -> int:
        return int(self.folder.name)

    @property
    def saved(self) -> datetime:
        return datetime.fromtimestamp((self.folder / "version.json").stat().st_mtime)

    def metrics(self) -> dict[str, Any]:
        self.note()
        return read_json(self.folder / "metrics.json")

    def labels(self) -> dict[str, str]:
        """What it answered for each image that was scored, by the hash of the image's content."""
        digests, rows = self.note()["digests"], read_csv(self.folder / "test_predictions.csv")
        return {digest: row["label"] for digest, row in zip(digests, rows, strict=True)}

    def note(self) -> dict[str, Any]:
        """The `digests` of the scored images, and `n_corrections`."""
        with suppress(DamagedFile), reading(self.folder):
            note = read_json(self.folder / "version.json")
            if note["checksum"] == _checksum(self.folder, note["digests"]):
                return note
        raise DamagedFile(self.folder, "delete it")


@dataclass(frozen=True)
class Versions:
    #: The run's own folder.
    run: Path

    def all(self) -> list[Version]:
        """The oldest first."""
        folders = (path for path in self.run.glob("versions/*") if path.name.isdecimal())
        return sorted(map(Version, folders), key=lambda version: version.number)

    def keep_results(self, inventory: Inventory) -> None:
        """Add the run's results as a version, unless they are its latest already."""
        dataset, earlier = inventory.dataset(), self.all()
        digests = (dataset.test if len(dataset.test) else dataset.train).digests
        checksum, number = _checksum(self.run, digests), earlier[-1].number + 1 if earlier else 1
        try:
            if earlier and earlier[-1].note()["checksum"] == checksum:
                return
        except DamagedFile:  # It is mended, if what is left of it shows that it was this one.
            copies = ((earlier[-1].folder / name, self.run / name) for name in _COPIED)
            number -= any(is_unchanged(copy, file_digest(path)) for copy, path in copies)
        folder = self.run / "versions" / str(number)
        for name in _COPIED:
            copy_file(self.run / name, folder / name)
        note = {"n_corrections": len(inventory.corrections), "checksum": checksum}
        write_json(folder / "version.json", {**note, "digests": digests})


def _checksum(folder: Path, digests: object) -> str:
    return fingerprint([digests, *(file_digest(folder / name) for name in _COPIED)])
