"""All settings, nested by subject. Flags and config files name them without the subject."""

import re
from collections.abc import Mapping
from typing import Any, Self, TypeVar

from pydantic import Field, ValidationError, field_validator

from ..errors import StackfoldError, unknown_name
from .class_names import NameSettings
from .compute import ComputeSettings
from .data import DataSettings
from .fields import Settings
from .marks import MarkSettings
from .members import Member, Recipe, Training
from .meta import MetaSettings
from .pixels import PixelSettings
from .splits import SplitSettings

DEFAULT_PRESET = "balanced"

SUBJECTS: dict[str, type[Settings]] = {
    "data": DataSettings,
    "pixels": PixelSettings,
    "split": SplitSettings,
    "recipe": Recipe,
    "training": Training,
    "names": NameSettings,
    "marks": MarkSettings,
    "meta": MetaSettings,
    "compute": ComputeSettings,
}
FIELDS = {name: field for kind in SUBJECTS.values() for name, field in kind.model_fields.items()}
SETTING_NAMES = ("preset", "members", *FIELDS)

Subject = TypeVar("Subject", bound=Settings)


class Config(Settings):
    """A run's settings. `recipe` and `training` are the defaults of members that join later."""

    preset: str
    #: The run's one list of members. A stack is fitted on those of them that are finished.
    members: tuple[Member, ...] = Field(min_length=1)
    data: DataSettings
    pixels: PixelSettings
    split: SplitSettings
    recipe: Recipe
    training: Training
    names: NameSettings
    marks: MarkSettings
    meta: MetaSettings
    compute: ComputeSettings

    @classmethod
    def from_flat(cls, values: Mapping[str, Any]) -> Self:
        """From settings as a config file has them. Members inherit those at the top."""
        nested = {subject: pick(kind, values) for subject, kind in SUBJECTS.items()}
        inherited = {name: values[name] for name in Member.model_fields if name in values}
        members = [pick(Member, {**inherited, **member}) for member in values["members"]]
        return pick(cls, {**nested, "preset": values["preset"], "members": members})

    def flat(self) -> dict[str, Any]:
        """What a run saves: the inverse of `from_flat`, without the settings of one command."""
        values = self.model_dump(mode="json", exclude={"compute"})
        subjects = [values.pop(subject) for subject in SUBJECTS if subject in values]
        return {name: value for part in (*subjects, values) for name, value in part.items()}

    def with_members(self, members: tuple[Member, ...] | list[Member]) -> Self:
        return self.model_copy(update={"members": tuple(members)})

    @property
    def trainable_members(self) -> tuple[Member, ...]:
        return tuple(member for member in self.members if member.has_model)

    @field_validator("members")
    @classmethod
    def _names_are_distinct(cls, members: tuple[Member, ...]) -> tuple[Member, ...]:
        names = [member.name for member in members]
        for name in names:
            if names.count(name) > 1:
                raise ValueError(f"two members are called '{name}'; give each its own name")
        return members


def pick(kind: type[Subject], values: Mapping[str, Any]) -> Subject:
    """The settings of one subject among `values`, or an error that names the wrong one."""
    try:
        return kind(**{name: values[name] for name in kind.model_fields if name in values})
    except ValidationError as error:
        problem = error.errors()[0]
        name = str(problem["loc"][0])
        if problem["type"] == "literal_error":
            choices = re.findall(r"'(\w+)'", problem["ctx"]["expected"])
            raise StackfoldError(unknown_name(name, str(problem["input"]), choices)) from error
        cause = problem["msg"].removeprefix("Value error, ")
        value = "this" if name == "members" else repr(problem["input"])
        raise StackfoldError(
            f"The setting '{name}' cannot be {value}: {cause[0].lower()}{cause[1:]}."
        ) from error
