"""Settings that say how an image becomes pixels."""

from .fields import Real, Settings, setting


class PixelSettings(Settings):
    """Decoding the images."""

    white_level: Real | None = setting(None, "N", "white in images of over 8 bits", gt=0)
