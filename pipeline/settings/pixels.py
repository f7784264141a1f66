"""Settings that say how an image becomes pixels."""

from typing import Any, Literal

from pydantic import ValidationError, ValidatorFunctionWrapHandler, field_validator

from .fields import Real, Settings, Whole, setting


class PixelSettings(Settings):
    """Decoding the images."""

    white_level: Real | Literal["each"] | None = setting(
        None,
        "N|each",
        "the value of white in images of over 8 bits, or each for every image's own range; "
        "without it, one scale is fixed from the training images",
    )
    channels: tuple[Whole, ...] | None = setting(
        None, "R,G,B", "up to three channels to use, counted from 1; without it, the first three"
    )

    @field_validator("white_level", mode="wrap")
    @classmethod
    def _positive_or_each(cls, value: Any, parse: ValidatorFunctionWrapHandler) -> Any:
        try:
            level = parse(value)
        except ValidationError:
            level = 0
        if level not in (None, "each") and level <= 0:
            raise ValueError("it takes a number above 0, or each")
        return level

    @field_validator("channels", mode="wrap")
    @classmethod
    def _one_to_three(cls, value: Any, parse: ValidatorFunctionWrapHandler) -> Any:
        try:
            numbers = parse(str(value).split(",") if isinstance(value, str | int) else value)
        except ValidationError:
            numbers = ()
        if numbers is not None and not (1 <= len(numbers) <= 3 and min(numbers) >= 1):
            raise ValueError("it takes one to three channel numbers, counted from 1, as in 4,3,2")
        return numbers
