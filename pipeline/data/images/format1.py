"""How the models that version 0.1.0 stored turn an image into pixels."""

from .decode import Decoding


def decoding_of(white_level: float | None, array_white: float | None) -> Decoding:
    return Decoding(white=white_level, array_white=array_white)
