"""Reads the labels and groups that a Python caller passes."""

from typing import Any

import numpy as np

from ..errors import StackfoldError


def as_column(values: Any, n_images: int, name: str) -> np.ndarray:
    column = np.asarray(values)
    if column.shape not in ((n_images,), (n_images, 1)):
        raise StackfoldError(f"X has {n_images:,} images, but {name} has shape {column.shape}.")
    items = column.ravel().tolist()
    if any(str(item) in ("None", "<NA>", "") or item != item for item in items if item != "None"):
        raise StackfoldError(f"{name} has missing values. Fill them in, or leave those images out.")
    return np.array(items)


def as_labels(y: Any, n_images: int) -> np.ndarray:
    """Labels as given, or the column numbers of one-hot rows."""
    try:
        rows = np.asarray(y)
    except ValueError as error:
        raise StackfoldError("y needs one label for each image, and its rows differ.") from error
    if rows.ndim == 2 and rows.shape[1] > 1:
        if not (np.isin(rows, (0, 1)).all() and (rows.sum(axis=1) == 1).all()):
            raise StackfoldError(
                "Each row of a one-hot y needs exactly one 1: multi-label data is not supported."
            )
        rows = rows.argmax(axis=1)
    labels = as_column(rows, n_images, "y")
    if labels.dtype.kind not in "Ubiuf" or (labels.dtype.kind == "f" and (labels % 1).any()):
        raise StackfoldError(f"y must hold text or whole numbers, not {labels[0]!r} and the like.")
    return labels
