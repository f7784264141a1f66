"""Every setting, with its type and default."""

import re
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    field_validator,
)

DEMO = "demo:elpv"
TFDS_PREFIX = "tfds:"
IN_MEMORY = "python:fit"
OWN_BACKBONE = "own"
PRETRAINED = "pretrained"
NO_WEIGHTS = "none"
MAX_IMAGE_SIDE = 2048
USUAL_SIDE = 224


def _parse_size(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return value
    match = re.fullmatch(r"\s*(\d+)\s*(?:[xX\u00d7]\s*(\d+)\s*)?", str(value))
    if not match:
        raise ValueError("a size is one number, as in 224, or height x width, as in 192x256")
    return int(match[1]), int(match[2] or match[1])


def _refuse_bool(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("it takes a number")
    return value


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def portable_name(name: str) -> str:
    """A member's name becomes a folder, on file systems that may ignore case."""
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,63}", name):
        raise ValueError("a name is made of lower-case letters, digits, - and _")
    return name


Whole = Annotated[int, BeforeValidator(_refuse_bool)]
Real = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_refuse_bool)]
Side = Annotated[Whole, Field(ge=1, le=MAX_IMAGE_SIDE)]
Size = Annotated[tuple[Side, Side], BeforeValidator(_parse_size)]
Text = Annotated[str, Field(coerce_numbers_to_str=True)]
Texts = Annotated[tuple[Text, ...], BeforeValidator(_as_list)]
Choices = Annotated[tuple[JsonValue, ...], Field(min_length=1), BeforeValidator(_as_list)]
Name = Annotated[str, AfterValidator(portable_name)]


class _Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Training(_Settings):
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


class DataSettings(_Settings):
    """Where the labelled images are, and how to read them."""

    data: str = Field(DEMO, min_length=1)
    images: str | None = None
    tfds_dir: str | None = None
    include: Texts = ()
    exclude: Texts = ()
    image_column: Text | None = None
    label_column: Text | None = None
    encoding: Text | None = None
    label_case: Literal["refuse", "merge", "keep"] = "refuse"
    group: Text | None = None
    group_pattern: str | None = None

    @field_validator("group_pattern")
    @classmethod
    def _pattern_compiles(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise ValueError(f"it is not a regular expression ({error})") from error
        return pattern


class SplitSettings(_Settings):
    """What fixes the test set and the folds. `None` follows the data, where it has its own."""

    test_size: Real | None = Field(None, ge=0, lt=1)
    folds: Whole | None = Field(None, ge=2)
    seed: Whole = Field(42, ge=0, lt=2**32)
    duplicates: Literal["near", "exact"] = "near"


class MetaSettings(_Settings):
    """How the members are combined, and how probabilities become labels."""

    learner: str = "auto"
    metric: Literal["log_loss", "accuracy", "balanced_accuracy", "macro_f1", "auc"] = "log_loss"
    positive: Text | None = None
    recall: Real | None = Field(None, ge=0, le=1)
    #: The members to combine. Empty means all that are finished.
    combine: Texts = ()
    image_features: bool = False
    search: dict[str, dict[str, Choices]] = Field(default_factory=dict)

    @field_validator("combine")
    @classmethod
    def _all_means_no_restriction(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        return () if "all" in names else tuple(dict.fromkeys(names))


class PlaceSettings(_Settings):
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
