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
_ANSWER = ("image", "label", "confidence", "true_label")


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

    def labels(self, column: str = "label") -> dict[str, str]:
        """What it answered for each image that was scored, by the hash of the image's content."""
        digests, rows = self.note()["digests"], read_csv(self.folder / "test_predictions.csv")
        return {digest: row[column] for digest, row in zip(digests, rows, strict=True)}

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
        """Add the run's results as a version. If its latest has the same answers, that is it."""
        digests, earlier = inventory.dataset().scored.digests, self.all()
        checksum, number = _checksum(self.run, digests), 1
        if earlier:
            with suppress(DamagedFile):
                if earlier[-1].note()["checksum"] == checksum:
                    return
            number = earlier[-1].number + (not self._shows_same_model(earlier[-1].folder))
        folder = self.run / "versions" / str(number)
        for name in _COPIED:
            copy_file(self.run / name, folder / name)
        note = {"n_corrections": len(inventory.corrections), "checksum": checksum}
        write_json(folder / "version.json", {**note, "digests": digests})

    def _shows_same_model(self, folder: Path) -> bool:
        """Its files may be damaged, or be laid out as an earlier release had them."""
        with suppress(DamagedFile, KeyError):
            tables = (read_csv(place / "test_predictions.csv") for place in (folder, self.run))
            old, new = ([[row[name] for name in _ANSWER] for row in rows] for rows in tables)
            return old == new
        return is_unchanged(folder / "metrics.json", file_digest(self.run / "metrics.json"))


def _checksum(folder: Path, digests: object) -> str:
    return fingerprint([digests, *(file_digest(folder / name) for name in _COPIED)])
