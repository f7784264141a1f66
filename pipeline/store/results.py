"""What `evaluate` writes into a run."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .files import atomic, read_json, write_csv, write_json

_FIGURE_PREFIX = "report-"


@dataclass(frozen=True)
class ResultFiles:
    folder: Path

    @property
    def report(self) -> Path:
        return self.folder / "report.html"

    def metrics(self) -> dict[str, Any] | None:
        """These are written last, so they vouch for the rest."""
        is_whole = self._metrics.exists() and self.report.exists()
        return read_json(self._metrics) if is_whole else None

    def write_metrics(self, metrics: Mapping[str, Any]) -> None:
        write_json(self._metrics, metrics)

    def write_predictions(self, rows: Iterable[Sequence[object]]) -> None:
        write_csv(self._predictions, rows)

    def write_label_issues(self, rows: Iterable[Sequence[object]]) -> None:
        write_csv(self._label_issues, rows)

    def write_report(self, page: str, figures: Mapping[str, bytes]) -> None:
        files = {
            self.folder / "figures" / f"{_FIGURE_PREFIX}{n}.svg": svg for n, svg in figures.items()
        }
        for path, content in {**files, self.report: page.encode(errors="replace")}.items():
            with atomic(path) as file:
                file.write(content)

    def remove(self) -> None:
        figures = self.folder.glob(f"figures/{_FIGURE_PREFIX}*.svg")
        for path in (self._metrics, self._predictions, self._label_issues, self.report, *figures):
            path.unlink(missing_ok=True)

    @property
    def _metrics(self) -> Path:
        return self.folder / "metrics.json"

    @property
    def _predictions(self) -> Path:
        return self.folder / "test_predictions.csv"

    @property
    def _label_issues(self) -> Path:
        return self.folder / "label_issues.csv"
