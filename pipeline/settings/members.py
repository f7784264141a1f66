"""Settings that can differ from one member to the next."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator

from .fields import Choices, Real, Settings, Side, Size, Whole, setting

AUTO = "auto"
PRETRAINED = "pretrained"
NO_WEIGHTS = "none"
#: Stand in for the backbone of a `KerasMember`, and of another tool's predictions.
OWN_BACKBONE = "own"
IMPORTED = "imported"
HUB_PREFIX = "hf:"
USUAL_SIDE = 224


def portable_name(name: str) -> str:
    """A member's name becomes a folder, on file systems that may ignore case."""
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,63}", name):
        raise ValueError("a name is made of lower-case letters, digits, - and _")
    return name


class Recipe(Settings):
    """The members."""

    depth: Literal["head", "tail", "full"] = setting(
        "tail", "DEPTH", "how much of each network trains, unless the preset says", usual=True
    )
    image_size: Annotated[Size | None, BeforeValidator(lambda v: None if v == AUTO else v)] = (
        setting(
            None,
            "SIZE",
            "one side, as in 224, or height x width; auto, the default, follows the images' shape",
            usual=True,
        )
    )
    max_resolution: Side = setting(
        USUAL_SIDE, "SIDE", "an automatic size has at most as many pixels as this square"
    )
    shrink: Real = setting(
        1.0, "FACTOR", "scale the input by this inside the network, to save time", gt=0, le=1
    )
    weights: str = setting(
        PRETRAINED, "SOURCE", "pretrained, none, or a folder of BACKBONE.safetensors", min_length=1
    )
    precision: Literal["auto", "int8", "float32"] = setting(
        "auto", "TYPE", "of the frozen layers on a CPU"
    )
    head: str = setting(AUTO, "LEARNER", "each member's classifier at head depth")
    head_search: dict[str, Choices] = setting(
        {}, "YAML", "values to search for the head, as in '{C: [1, 10]}'"
    )
    class_weights: bool = setting(False, "", "train as if all classes were equally large")
    flips: bool = setting(False, "", "also use mirrored images; wrong for text, or left and right")


class Training(Settings):
    """Fine-tuning, at tail and full depth."""

    epochs: Whole = setting(4, "N", "passes over the data", ge=1)
    batch_size: Whole = setting(32, "N", "images at a time: lower it if memory runs out", ge=1)
    optimizer: Literal["adamw", "adam"] = setting("adamw", "NAME", "the optimiser")
    learning_rate: Real = setting(
        3e-4, "RATE", "the highest learning rate; whole transformers get 3% of it", gt=0
    )
    schedule: Literal["cosine", "plateau", "constant"] = setting(
        "cosine", "NAME", "how the learning rate changes"
    )
    early_stopping: bool = setting(
        False, "", "stop when the loss on a tenth of the fold's training rows stalls"
    )
    patience: Whole = setting(3, "N", "the epochs that early stopping waits", ge=1)
    head_start: Literal["fitted", "random"] = setting(
        "fitted", "HOW", "start from a fitted logistic head, or a random one"
    )
    batch_norm: Literal["frozen", "trained"] = setting(
        "frozen", "HOW", "whether batch normalisation learns"
    )
    augment: bool = setting(True, "", "vary position, brightness and contrast, at full depth")


class Member(Recipe, Training):
    """One backbone with its settings."""

    backbone: str
    name: Annotated[str, AfterValidator(portable_name)]

    @property
    def has_model(self) -> bool:
        """Imported predictions have none."""
        return self.backbone != IMPORTED

    @property
    def head_learner(self) -> str:
        if self.head != AUTO:
            return self.head
        return "logreg_kernel" if self.depth == "head" else "logreg"
