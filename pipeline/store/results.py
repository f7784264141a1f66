"""What `evaluate` writes into a run."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..utils.hashing import file_digest
from .files import DamagedFile, read_json, refuse_files_in_use, write_bytes, write_csv, write_json

RESULT_FILES = ("metrics.json", "test_predictions.csv", "label_issues.csv", "report.html")

Rows = Iterable[Sequence[object]]


@dataclass(frozen=True)
class ResultFiles:
    folder: Path

    @property
    def report(self) -> Path:
        return self.folder / "report.html"

    def metrics(self) -> dict[str, Any] | None:
        path = self.folder / "metrics.json"
        return read_json(path) if path.exists() else None

    def write(
        self,
        metrics: Mapping[str, Any],
        predictions: Rows,
        label_issues: Rows,
        page: str,
        figures: Mapping[str, bytes],
    ) -> None:
        self.remove()
        write_json(self.folder / "metrics.json", metrics)
        write_csv(self.folder / "test_predictions.csv", predictions)
        write_csv(self.folder / "label_issues.csv", label_issues)
        write_bytes(self.report, page.encode(errors="replace"))
        for name, svg in figures.items():
            write_bytes(self.folder / "figures" / f"report-{name}.svg", svg)
        write_json(self._seal, self._digests())

    def are_whole(self) -> bool:
        with suppress(DamagedFile):
            return bool(read_json(self._seal) == self._digests())
        return False

    def remove(self) -> None:
        refuse_files_in_use(self._paths())
        for path in (self._seal, *self._paths()):
            path.unlink(missing_ok=True)

    def _paths(self) -> list[Path]:
        named = [self.folder / name for name in RESULT_FILES]
        return [*filter(Path.exists, named), *sorted(self.folder.glob("figures/report-*.svg"))]

    def _digests(self) -> dict[str, str]:
        return {path.name: file_digest(path) for path in self._paths()}

    @property
    def _seal(self) -> Path:
        return self.folder / "meta" / "results.json"
