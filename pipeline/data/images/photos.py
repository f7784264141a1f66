"""Reads what Pillow reads: JPEG, PNG and the other everyday formats, and its images in memory."""

import logging
import threading
import warnings
from contextlib import suppress
from dataclasses import replace
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from ...errors import install_hint
from .colour import GREY_MODES
from .decoding import Decoding, ImageSource
from .frame import Frame, Raster, raster_of
from .refusals import MAX_PIXELS, RefusedImage, UnreadableImage, refuse_oversized

# Pillow reads more, but some of the rest, such as EPS, run an outside program on the file.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "WEBP", "AVIF", "JPEG2000", "TIFF")
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
# Pillow reads a file on first use, which two threads must not do at once.
_loading = threading.Lock()


def is_deep_png(start: bytes) -> bool:
    return start[:4] == b"\x89PNG" and start[24:25] == b"\x10"


def is_deep(image: Image.Image) -> bool:
    return image.mode == "F" or image.mode.startswith("I")


def open_image(path: Path, start: bytes) -> ImageFile.ImageFile:
    """Read the header of a file that begins with `start`."""
    _configure_pillow()
    try:
        return Image.open(path, formats=_FORMATS)
    except UnidentifiedImageError:
        if start[8:12] not in _HEIF_BRANDS:
            raise
    if not find_spec("pillow_heif"):
        raise RefusedImage(path, f"it is HEIC. To read that, {install_hint('heic')}")
    _register_heif()
    return Image.open(path, formats=("HEIF",))


def read(path: Path, start: bytes, decoding: Decoding, least_side: int | None = None) -> Frame:
    """With `least_side`, a JPEG is decoded at the smallest fraction that leaves its sides that."""
    with open_image(path, start) as image:
        full_size = image.size
        refuse_oversized(path, image.width * image.height)
        # Only for JPEG: HEIC would answer with its thumbnail.
        is_jpeg = image.format in ("JPEG", "MPO")
        drafted = image.draft(None, (least_side, least_side)) if least_side and is_jpeg else None
        image.load()
        if is_deep_png(start) and not is_deep(image):
            return _frame(image, _sixteen_bit_colour(path, decoding))
        frame = _frame(image, _content(path, image, decoding))
        return replace(frame, full_size=full_size, box=drafted[1]) if drafted else frame


def read_tiff_page(path: Path, position: tuple[int, ...], decoding: Decoding) -> Frame:
    """`position` is the page's number, and then that of its SubIFD if the image lies in one."""
    with open_image(path, b"") as file:
        file.seek(position[0])
        image = file.get_child_images()[position[1]] if position[1:] else file
        image.load()
        return _frame(image, _content(path, image, decoding))


def from_memory(image: Image.Image, decoding: Decoding) -> Frame:
    refuse_oversized(image, image.width * image.height)
    with _loading:
        try:
            image.load()
        except (AssertionError, AttributeError, OSError, ValueError) as error:
            raise UnreadableImage(image, "it is closed or damaged. Pass its path") from error
        frame = _frame(image, image)
    return replace(frame, content=_content(image, image, decoding))


def _frame(image: Image.Image, content: Image.Image | Raster) -> Frame:
    """`image` must be loaded, because TIFF and HEIC turn themselves upright as they load."""
    orientation = 1
    with suppress(Exception):  # Damaged EXIF fails in many ways, and the pixels are sound.
        orientation = int(image.getexif().get(ExifTags.Base.Orientation, 1))
    encoding = f"{image.format} {getattr(image, 'quantization', '')}"
    profile = image.info.get("icc_profile")
    return Frame(content, encoding, orientation, profile if isinstance(profile, bytes) else None)


def _content(source: ImageSource, image: Image.Image, decoding: Decoding) -> Image.Image | Raster:
    if is_deep(image):
        values = np.asarray(image)
        if image.format == "PPM" and image.mode == "I":  # Pillow widens these 16 bits to 32.
            values = values.astype(np.uint16)
        raster = raster_of(source, values, decoding.channels)
        if "transparency" not in image.info:
            return raster
        return replace(raster, alpha=(values != image.info["transparency"]) * np.uint8(255))
    if not decoding.channels:
        return image
    if image.mode in GREY_MODES and max(decoding.channels) <= 3:
        return image
    if image.has_transparency_data:
        return raster_of(source, np.asarray(image.convert("RGBA")), decoding.channels, "straight")
    return raster_of(source, np.asarray(image.convert("RGB")), decoding.channels)


def _sixteen_bit_colour(path: Path, decoding: Decoding) -> Raster:
    """Pillow keeps only the high byte of each value in such a PNG."""
    import imagecodecs

    values = imagecodecs.png_decode(path.read_bytes())
    has_alpha = values.shape[2] in (2, 4)
    return raster_of(path, values, decoding.channels, "straight" if has_alpha else "none")


@cache
def _configure_pillow() -> None:
    Image.preinit()
    # Pillow's own limit is below what phones now take, and its remarks on metadata are noise.
    if Image.MAX_IMAGE_PIXELS:
        Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
    warnings.filterwarnings("ignore", module=r"PIL\.")
    # So are libpng's, which are printed unless their logger has a handler.
    logging.getLogger("imagecodecs").addHandler(logging.NullHandler())


@cache
def _register_heif() -> None:
    import pillow_heif

    pillow_heif.register_heif_opener()
