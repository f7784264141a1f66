"""The saved record of how an image becomes pixels."""

from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from PIL import Image
from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, PositiveInt

ImageSource = Path | np.ndarray | Image.Image
#: The values that are shown as black and as white.
Range = tuple[FiniteFloat, FiniteFloat]
#: One range for all channels, or one for each of them.
Ranges = Annotated[tuple[Range, ...], Field(min_length=1, max_length=3)]
#: With "type", an image has the range of its number type. With "each", that of its own values.
Scale = Ranges | Literal["type", "each"]


class Decoding(BaseModel):
    """How an image becomes pixels. It is fixed at training, and saved with the model.

    `fitting.fit_decoding` makes the one for a training set. `Decoding()` shows each image on its
    own scale, which suits a glance at a single file.

    Example:
        >>> twelve_bits = Decoding(integer_scale=[(0, 4095)])
        >>> load_pixels(Path("cell.tif"), (224, 224), twelve_bits).shape
        (224, 224, 3)
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    #: The scales of deep images, which are all but the unsigned 8-bit ones.
    integer_scale: Scale = "each"
    float_scale: Scale = "each"
    #: The channels to show, counted from 1. None takes the first three.
    channels: Annotated[tuple[PositiveInt, ...], Field(min_length=1, max_length=3)] | None = None
    #: How many channels the training images had, where that was over three.
    n_channels: int | None = None

    # Models that version 0.1.0 stored have other values below. No setting changes them.

    #: White in deep arrays, where it is not the same as in files.
    array_white: FiniteFloat | None = None
    #: What lies behind transparent pixels: white unless the ink would vanish on it, or white.
    background: Literal["contrast", "white"] = "contrast"
    colour_profiles: bool = True
    #: Whether a TIFF's further pages, and what it calls alpha, can be channels.
    tiff_channels: bool = True
    #: Whether a TIFF's thumbnail is passed over where it comes before the image.
    skips_thumbnails: bool = True
    #: Whether the value that a file declares as no data or padding is shown as black.
    no_data: bool = True
    #: Whether DICOM's rescaling and lookup tables all count, or only a plain window.
    dicom_tables: bool = True
