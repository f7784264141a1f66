"""The setting that says where the evidence lies in some images."""

from .fields import Settings, setting

#: The member that learns from marks.
PATCHES = "patches"


class MarkSettings(Settings):
    """Small defects."""

    marks: str | None = setting(
        None,
        "TABLE",
        "points or boxes on some images: image,label, and x,y or left,top,right,bottom; it adds "
        "the member patches",
    )
