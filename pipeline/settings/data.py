"""Settings that say where the labelled images are, and how to read them."""

import re
from typing import Literal

from pydantic import ValidationInfo, field_validator

from .fields import Settings, Text, Texts, setting

DEMO = "demo:elpv"
TFDS_PREFIX = "tfds:"
IN_MEMORY = "python:fit"


class DataSettings(Settings):
    """Reading the data."""

    data: str = setting(
        DEMO, "PATH", "a folder, a table, a zip file or tfds:NAME", usual=True, min_length=1
    )
    images: str | None = setting(None, "FOLDER", "where a table's images are")
    tfds_dir: str | None = setting(None, "FOLDER", "the data folder of TensorFlow Datasets")
    include: Texts = setting((), "PATTERN", "use only files that match")
    exclude: Texts = setting((), "PATTERN", "leave out files that match")
    labels_from: Text | None = setting(
        None,
        "WHERE",
        "where a folder's labels are, if it can be read in several ways: folders:CLASS, names:N "
        "or a table's name",
    )
    split_from: Text | None = setting(
        None,
        "WHERE",
        "your own split: a column, COLUMN=VALUE for the test rows, a table's name, folders, names "
        "or none",
    )
    task: Literal["auto", "single", "multilabel", "ordinal"] = setting(
        "auto", "TASK", "one class for each image, several labels, or a grade", usual=True
    )
    grades: Texts = setting(
        (), "A,B,C", "an ordinal task's classes from low to high, unless they are numbers"
    )
    masks: Literal["refuse", "keep"] = setting(
        "refuse", "HOW", "what to do with files that look like annotation masks"
    )
    image_column: Text | None = setting(None, "NAME", "the table's column of images")
    label_column: Texts = setting((), "NAME", "the table's column of labels, or each 0/1 column")
    encoding: Text | None = setting(None, "NAME", "the table's encoding, unless Unicode or Western")
    label_case: Literal["refuse", "merge", "keep"] = setting(
        "refuse", "HOW", "what to do with labels that differ only in letter case"
    )
    group: Text | None = setting(
        None,
        "COLUMN",
        "what ties images together, such as a patient, or none; without it, related images are "
        "found",
        usual=True,
    )
    group_pattern: str | None = setting(None, "REGEX", "finds the group in each file's name")

    @property
    def asked_task(self) -> str:
        return "ordinal" if self.grades else self.task

    @property
    def group_column(self) -> str | None:
        return None if (self.group or "none").lower() == "none" else self.group

    @property
    def ignores_split(self) -> bool:
        return (self.split_from or "").lower() == "none"

    @property
    def guesses_groups(self) -> bool:
        return not (self.group or self.group_pattern)

    @field_validator("grades")
    @classmethod
    def _grades_are_ordinal(cls, grades: tuple[str, ...], info: ValidationInfo) -> tuple[str, ...]:
        if grades and info.data.get("task") not in ("auto", "ordinal"):
            raise ValueError("it needs --task ordinal")
        return grades

    @field_validator("group_pattern")
    @classmethod
    def _pattern_compiles(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise ValueError(f"it is not a regular expression ({error})") from error
        return pattern
