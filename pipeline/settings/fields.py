"""How a setting is declared. Its flag, its help and its row in the docs all come from that."""

import re
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, JsonValue

MAX_IMAGE_SIDE = 2048


class Settings(BaseModel):
    """The settings of one subject. The first line of a subclass's docstring heads them in help."""

    model_config = ConfigDict(frozen=True, extra="forbid")


def setting(
    default: Any, metavar: str, summary: str, *, usual: bool = False, **constraints: Any
) -> Any:
    """Declare a setting. Help adds its choices and its default, and shows the `usual` first."""
    extra: dict[str, Any] = {"metavar": metavar, "usual": usual}
    return Field(default, description=summary, json_schema_extra=extra, **constraints)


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


def _as_list_or_empty(value: Any) -> Any:
    return () if value is None else _as_list(value)


Whole = Annotated[int, BeforeValidator(_refuse_bool)]
Real = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_refuse_bool)]
Side = Annotated[Whole, Field(ge=1, le=MAX_IMAGE_SIDE)]
Size = Annotated[tuple[Side, Side], BeforeValidator(_parse_size)]
Text = Annotated[str, Field(coerce_numbers_to_str=True)]
#: Its flag can be repeated.
Texts = Annotated[tuple[Text, ...], BeforeValidator(_as_list_or_empty)]
Choices = Annotated[tuple[JsonValue, ...], Field(min_length=1), BeforeValidator(_as_list)]
