"""The demo: solar cells from the ELPV data set, defective against functional."""

import hashlib
from importlib.util import find_spec
from pathlib import Path

from ...errors import StackfoldError, install_hint
from ..dataset import Row

_CELLS = 1000


def read_demo() -> list[Row]:
    package = find_spec("elpv_dataset")
    if package is None or package.origin is None:
        raise StackfoldError(
            "Pass --data with a folder or a table of your own images. For the demo, whose images "
            f"are for non-commercial use, {install_hint('demo')}."
        )
    folder = Path(package.origin).parent / "data"
    rows = []
    for line in (folder / "labels.csv").read_text(encoding="utf-8").splitlines():
        file, defect_probability, _ = line.split()
        label = "defective" if float(defect_probability) > 0.5 else "functional"
        rows.append(Row(Path(file).name, folder / file, label))

    # Ranking by a hash fixes the sample for every seed and every version of NumPy.
    rows.sort(key=lambda row: hashlib.sha256(row.id.encode()).digest())
    chosen = []
    for label in ("defective", "functional"):
        cells = [row for row in rows if row.label == label]
        chosen += cells[: round(_CELLS * len(cells) / len(rows))]
    return sorted(chosen, key=lambda row: row.id)
