"""Every setting, with its type and default."""

import re
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    Field,
    field_validator,
)

from .data import DataSettings
from .fields import Choices, Real, Settings, Size, Whole
from .meta import MetaSettings
from .splits import SplitSettings

OWN_BACKBONE = "own"
PRETRAINED = "pretrained"
NO_WEIGHTS = "none"
USUAL_SIDE = 224


def portable_name(name: str) -> str:
    """A member's name becomes a folder, on file systems that may ignore case."""
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,63}", name):
        raise ValueError("a name is made of lower-case letters, digits, - and _")
    return name


Name = Annotated[str, AfterValidator(portable_name)]


class Training(Settings):
    """How Keras trains a tail or a whole network. None of it matters at `head` depth."""

    epochs: Whole = Field(4, ge=1)
    batch_size: Whole = Field(32, ge=1)
    optimizer: Literal["adamw", "adam"] = "adamw"
    learning_rate: Real = Field(3e-4, gt=0)
    schedule: Literal["cosine", "plateau", "constant"] = "cosine"
    early_stopping: bool = False
    patience: Whole = Field(3, ge=1)
    head_start: Literal["fitted", "random"] = "fitted"
    batch_norm: Literal["frozen", "trained"] = "frozen"
    augment: bool = True


class Recipe(Training):
    """All that can differ from one member to the next."""

    depth: Literal["head", "tail", "full"] = "tail"
    head: str = "auto"
    head_search: dict[str, Choices] = Field(default_factory=dict)
    class_weights: bool = False
    #: Whether each image is also seen mirrored, in training and in prediction.
    flips: bool = False
    image_size: Size = (USUAL_SIDE, USUAL_SIDE)
    white_level: Real | None = Field(None, gt=0)
    weights: str = Field(PRETRAINED, min_length=1)


class Member(Recipe):
    """One backbone with its recipe."""

    backbone: str
    name: Name

    @property
    def decoding(self) -> tuple[tuple[int, int], float | None]:
        """The arguments of `load_pixels` after the path."""
        return self.image_size, self.white_level

    @property
    def n_views(self) -> int:
        return 2 if self.flips else 1

    @property
    def head_learner(self) -> str:
        if self.head != "auto":
            return self.head
        return "logreg_kernel" if self.depth == "head" else "logreg"

    def effective(self) -> dict[str, Any]:
        """The settings that shape the result. Weights count by content, so not by location."""
        idle = set(Training.model_fields) if self.depth == "head" else set()
        return self.model_dump(mode="json", exclude={"weights", *idle})


class PlaceSettings(Settings):
    """Where and how long one command computes. It is not saved, since a run can be moved."""

    device: Literal["auto", "cpu", "gpu"] = "auto"
    executor: Literal["local", "ray"] = "local"
    ray_address: str | None = None
    workers: Whole | None = Field(None, ge=1)
    time_limit: Real | None = Field(None, gt=0)
    #: Whether a time limit must leave the image size alone, as it does when one is given.
    keep_size: bool = False


class Config(DataSettings, SplitSettings, MetaSettings, Recipe, PlaceSettings):
    """A run's settings. Its recipe is the default for members that are added later."""

    preset: str = "balanced"
    members: tuple[Member, ...] = Field(min_length=1)

    def saved(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude=set(PlaceSettings.model_fields))

    def meta_settings(self) -> MetaSettings:
        return MetaSettings(**self.model_dump(include=set(MetaSettings.model_fields)))

    @field_validator("members")
    @classmethod
    def _names_are_distinct(cls, members: tuple[Member, ...]) -> tuple[Member, ...]:
        names = [member.name for member in members]
        for name in names:
            if names.count(name) > 1:
                raise ValueError(f"two members are called '{name}'; give each its own name")
        return members
