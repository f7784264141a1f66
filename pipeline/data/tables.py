"""Reads a table of images and labels."""

import csv
from pathlib import Path

from stackfold.config import DataSettings
from stackfold.data.dataset import Row
from stackfold.errors import StackfoldError

TABLE_SUFFIXES = frozenset({".csv"})


def read_table(table: Path, settings: DataSettings, labelled: bool = True) -> list[Row]:
    with table.open(encoding="utf-8-sig", newline="") as file:
        records = list(csv.DictReader(file))
    for column in ("image", "label") if labelled else ("image",):
        if not records or column not in records[0]:
            raise StackfoldError(f"{table} has no '{column}' column.")
    folders = (
        [Path(settings.images)] if settings.images else [table.parent, table.parent / "images"]
    )

    def find(name: str) -> Path:
        paths = [folder / (name + suffix) for folder in folders for suffix in ("", ".jpg", ".png")]
        return next((path for path in paths if path.is_file()), paths[0])

    return [
        Row(
            r["image"],
            find(r["image"]),
            r.get("label", ""),
            "",
            r.get("split", ""),
            r.get("fold", ""),
        )
        for r in records
    ]
