"""Reads the labels and groups that a Python caller passes."""

from collections.abc import Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from ..errors import StackfoldError, some
from ..tasks import MULTILABEL, UNKNOWN, multilabel
from .sources.labels import list_separator, refuse_reserved_names


class Labels(NamedTuple):
    #: For each image, as a table would show it.
    texts: list[str]
    #: As the caller has them, such as numbers, in the order of their probability columns.
    classes: np.ndarray
    is_multilabel: bool


def as_column(values: Any, n_images: int, name: str) -> np.ndarray:
    column = np.asarray(values, dtype=object)  # As text, NaN would pass for a name.
    if column.shape not in ((n_images,), (n_images, 1)):
        raise StackfoldError(f"X has {n_images:,} images, but {name} has shape {column.shape}.")
    items = column.ravel().tolist()
    if any(_is_missing(item) for item in items):
        raise StackfoldError(f"{name} has missing values. Fill them in, or leave those images out.")
    return np.array(items)


def as_labels(y: Any, n_images: int, task: str, columns: Sequence[Any] | None = None) -> Labels:
    """From a label, a set of labels, or a row of 0 and 1 for each image.

    `columns` names the columns of such rows. By default they are numbered, unless `y` is a
    multi-label DataFrame.
    """
    rows = _as_array(y.toarray() if hasattr(y, "toarray") else y)
    if len(rows) != n_images:
        raise StackfoldError(f"X has {n_images:,} images, but y has shape {rows.shape}.")
    if rows.ndim == 2 and rows.shape[1] > 1:
        return _from_matrix(rows, task, columns, list(getattr(y, "columns", ())))
    items = np.asarray(y if rows.dtype.kind == "U" else rows, dtype=object).ravel().tolist()
    if all(isinstance(item, set | frozenset | list | tuple) for item in items):
        return _from_sets(items, task)
    if all(isinstance(item, str) for item in items):
        separator = list_separator(set(items), is_sure=task == MULTILABEL.name)
        if task == MULTILABEL.name or (task == "auto" and separator == "[;|]"):
            texts = [MULTILABEL.write(MULTILABEL.parse(item, separator)) for item in items]
            return Labels(texts, np.array(MULTILABEL.classes_in(texts)), True)
    labels = as_column(items, n_images, "y")
    if labels.dtype.kind not in "Ubiuf" or (labels.dtype.kind == "f" and (labels % 1).any()):
        raise StackfoldError(f"y must hold text or whole numbers, not {labels[0]!r} and the like.")
    if task == MULTILABEL.name:
        return _from_sets([[label] for label in labels.tolist()], task)
    return Labels(list(map(str, labels)), np.unique(labels), False)


def _is_missing(item: object) -> bool:
    return item is None or str(item) in ("<NA>", "") or item != item


def _as_array(y: Any) -> np.ndarray:
    """Lists of names stay lists, even where all have one length."""
    try:
        rows = np.atleast_1d(y)
        if rows.dtype.kind != "U" or rows.shape[1:] in ((), (1,)):
            return rows
    except ValueError:
        pass
    return np.fromiter((list(item) if np.ndim(item) else item for item in y), object)


def _from_sets(items: Sequence[Any], task: str) -> Labels:
    if task not in ("auto", MULTILABEL.name):
        raise StackfoldError(f"y has a set of labels for each image, but the task is {task}.")
    classes = np.unique([name for item in items for name in item])
    refuse_reserved_names(map(str, classes))
    return Labels([multilabel.join(map(str, item)) for item in items], classes, True)


def _from_matrix(
    rows: np.ndarray, task: str, columns: Sequence[Any] | None, headers: Sequence[Any]
) -> Labels:
    if rows.dtype.kind not in "biu":
        rows = np.array([[UNKNOWN if _is_missing(cell) else cell for cell in row] for row in rows])
    if not np.isin(rows, (0, 1, UNKNOWN)).all():
        raise StackfoldError("With a column for each class, y must hold 1, 0, and -1 for unknown.")
    if columns is not None and len(columns) != rows.shape[1]:
        raise StackfoldError(f"y has {rows.shape[1]} columns, for {len(columns)} classes.")
    has, is_unknown = rows == 1, rows == UNKNOWN
    if task != MULTILABEL.name and (has.sum(axis=1) == 1).all() and not is_unknown.any():
        classes = np.array(range(rows.shape[1]) if columns is None else columns)
        return Labels(list(map(str, classes[has.argmax(axis=1)])), classes, False)
    if task not in ("auto", MULTILABEL.name):
        raise StackfoldError(f"Each row of y needs exactly one 1, since the task is {task}.")

    if columns is None or set(headers) == set(columns):
        columns = headers or range(rows.shape[1])
    elif headers and isinstance(headers[0], str) and isinstance(columns[0], str):
        raise StackfoldError(f"y has the columns {some(headers)}, and the model {some(columns)}.")
    refuse_reserved_names(names := list(map(str, columns)))
    if len(blank := np.flatnonzero(is_unknown.all(axis=1))):
        raise StackfoldError(
            f"No label is known in these rows of y: {some(blank)}. Leave them out."
        )
    if is_unknown.any() and not (rows == 0).any():
        raise StackfoldError("y has no 0. Use 0 for a label that is absent: -1 means unknown.")
    pairs = zip(has, is_unknown, strict=True)
    texts = [multilabel.join(compress(names, a), compress(names, b)) for a, b in pairs]
    return Labels(texts, np.array(columns), True)
