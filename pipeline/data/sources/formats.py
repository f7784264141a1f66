"""Which kinds of file can be the data, and what to say of the others."""

from pathlib import Path

from ...errors import StackfoldError

ZIP = ".zip"
PARQUET = frozenset({".parquet", ".pq"})
JSON_LINES = frozenset({".jsonl", ".ndjson"})
WORKBOOKS = frozenset({".xlsx", ".xlsm"})
TABLE_SUFFIXES = frozenset(
    {".csv", ".tsv", ".tab", ".txt", ".lst", ".list", *WORKBOOKS, *JSON_LINES, *PARQUET}
)

_AS_CSV = "Export the labels as CSV, with the columns image and label"
_AS_FILES = "Save its images in a folder for each class, or fit on arrays from Python"
_NOT_READ = {
    ".xls .xlsb .ods .numbers": "Save it as xlsx or CSV",
    ".json": f"{_AS_CSV}, or as JSON Lines (.jsonl)",
    ".xml .yaml .yml .html .pdf .docx .db .sqlite .feather .arrow .arff": _AS_CSV,
    ".tar .tgz .gz .bz2 .xz .zst .7z .rar": "Unpack it first",
    ".npy .npz .h5 .hdf5 .mat .pkl .pickle .pt .tfrecord .tfrec .rec": _AS_FILES,
}
_REMEDIES = {suffix: remedy for group, remedy in _NOT_READ.items() for suffix in group.split()}


def is_other_format(path: Path) -> bool:
    return path.suffix.lower() in _REMEDIES


def refuse_other_format(path: Path) -> None:
    """Stop at a file that is known not to be a table. Any other is tried as text."""
    suffix = path.suffix.lower()
    if suffix == ZIP:
        raise StackfoldError(f"{path} is a zip file, and not a table. Unpack it first.")
    if remedy := _REMEDIES.get(suffix):
        raise StackfoldError(f"{path} is a {suffix} file, a format that is not read. {remedy}.")
