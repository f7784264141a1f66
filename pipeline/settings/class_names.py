"""Settings for what the classes are called."""

from typing import Annotated, Literal

from pydantic import BeforeValidator

from .fields import Settings, Text, setting

#: Under `auto`, names are used with fewer training images a class than this, on average.
SMALL_CLASS = 100

_Switch = BeforeValidator(lambda v: ("on" if v else "off") if isinstance(v, bool) else v)
_Description = Annotated[Text, BeforeValidator(lambda v: v or "")]


class NameSettings(Settings):
    """Class names."""

    class_names: Annotated[Literal["auto", "on", "off"], _Switch] = setting(
        "auto", "WHEN", "whether training also uses what the classes are called"
    )
    classes: dict[Text, _Description] = setting(
        {},
        "A,B,...",
        "the classes, or a file with a line for each: its name, and perhaps a colon and a "
        "description. In training, it only describes them",
    )
