"""The kinds of question that a stack answers: one class, several labels, or a grade."""

from typing import Annotated

from pydantic import PlainSerializer, PlainValidator

from .base import UNKNOWN, Findings, Task
from .multilabel import MultiLabel
from .ordinal import Ordinal
from .single import SingleLabel

__all__ = ["MULTILABEL", "ORDINAL", "SINGLE", "UNKNOWN", "Findings", "SavedTask", "Task"]

SINGLE, MULTILABEL, ORDINAL = SingleLabel(), MultiLabel(), Ordinal()


def _named(value: object) -> Task:
    for task in (SINGLE, MULTILABEL, ORDINAL):
        if value in (task, task.name):
            return task
    raise ValueError(f"{value!r} is not a task")


#: For a field of a record, which is saved as the task's name.
SavedTask = Annotated[Task, PlainValidator(_named), PlainSerializer(lambda task: task.name, str)]
