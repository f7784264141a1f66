"""How the models that version 0.1.0 stored turn an image into pixels."""

from .decoding import Decoding, Scale


def decoding_of(white_level: float | None, array_white: float | None) -> Decoding:
    """From a model's `white_level` setting, and the white of the arrays that it was fitted on."""
    scale: Scale = ((0, white_level),) if white_level else "each"
    return Decoding(
        integer_scale=scale,
        float_scale=scale,
        array_white=array_white,
        background="white",
        colour_profiles=False,
        tiff_channels=False,
        skips_thumbnails=False,
        no_data=False,
        dicom_tables=False,
    )
