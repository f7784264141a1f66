"""Reads DICOM as a viewer shows it. Needs the extra `dicom`."""

from pathlib import Path

import numpy as np
from PIL import Image

from .bitdepth import rescale, value_range


def is_dicom(first_bytes: bytes) -> bool:
    return first_bytes[128:132] == b"DICM"


def size(path: Path) -> tuple[int, int]:
    import pydicom

    header = pydicom.dcmread(path, stop_before_pixels=True)
    return int(header.Columns), int(header.Rows)


def first_frame(path: Path) -> Image.Image:
    import pydicom
    from pydicom.pixels.processing import apply_color_lut, apply_modality_lut
    from pydicom.pixels.utils import pixel_array

    header = pydicom.dcmread(path, stop_before_pixels=True)
    values = pixel_array(path, index=0)
    if header.PhotometricInterpretation == "PALETTE COLOR":
        values = apply_color_lut(values, header)[..., :3]
        black, white = value_range(values)
    elif values.ndim == 2 and header.get("WindowWidth") and header.get("WindowCenter") is not None:
        values = apply_modality_lut(values, header)
        centre, width = (float(np.ravel(v)[0]) for v in (header.WindowCenter, header.WindowWidth))
        black, white = centre - width / 2, centre + width / 2
    elif header.BitsStored < 16 and values.dtype.kind == "u":
        black, white = 0, 2**header.BitsStored - 1
    else:
        black, white = value_range(values)
    pixels = rescale(values, black, white)
    inverted = header.PhotometricInterpretation == "MONOCHROME1"
    return Image.fromarray(255 - pixels if inverted else pixels)
