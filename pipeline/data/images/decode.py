"""The one path from an image file to 8-bit RGB pixels, for training and prediction alike."""

import warnings
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError
from pydantic import BaseModel, ConfigDict

from ...errors import StackfoldError, first_line, install_hint
from . import bitdepth, dicom

#: Part of every cache key. Raise it whenever a file would decode to other pixels.
DECODER_VERSION = 1
MAX_PIXELS = 250_000_000

# Pillow reads more, but some of the rest, such as EPS, run an outside program on the file.
_FORMATS = {
    "JPEG": ".jpg .jpeg .jpe .jfif .mpo",
    "PNG": ".png",
    "TIFF": ".tif .tiff",
    "WEBP": ".webp",
    "AVIF": ".avif",
    "BMP": ".bmp",
    "GIF": ".gif",
    "PPM": ".ppm .pgm .pbm .pnm",
    "JPEG2000": ".jp2",
    "HEIF": ".heic .heif .hif",
    "DICOM": ".dcm .dicom",
}
IMAGE_SUFFIXES = frozenset(suffix for group in _FORMATS.values() for suffix in group.split())

_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"mif1", b"msf1")
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


ImageSource = Path | np.ndarray | Image.Image


class Decoding(BaseModel):
    """How an image becomes pixels. It is fixed at training, and saved with the model."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    white: float | None = None
    array_white: float | None = None


class UnreadableImage(StackfoldError):
    def __init__(self, image: ImageSource, reason: str) -> None:
        name = image if isinstance(image, Path) else "An image"
        super().__init__(f"{name} cannot be read: {reason}.")
        self.reason = reason


class RefusedImage(UnreadableImage):
    """A sound file that is too large or needs an extra. Training does not just go on without it."""


@dataclass(frozen=True)
class Decoded:
    pixels: np.ndarray
    #: The upright (height, width) before resizing.
    original_size: tuple[int, int]
    #: Equal for files that were written with the same format and quality.
    encoding: str

    def in_proportion(self) -> np.ndarray:
        """For people to look at: with its original shape, and no larger than it is now."""
        shrink = min(np.divide(self.pixels.shape[:2], self.original_size))
        height, width = (max(1, round(side * shrink)) for side in self.original_size)
        return np.asarray(Image.fromarray(self.pixels).resize((width, height)))


def load_pixels(image: ImageSource, size: tuple[int, int], decoding: Decoding) -> np.ndarray:
    return decode(image, size, decoding).pixels


def load_sizes(
    image: ImageSource, sizes: Sequence[tuple[int, int]], decoding: Decoding
) -> list[np.ndarray]:
    """What `load_pixels` gives for each of `sizes`."""
    return [load_pixels(image, size, decoding) for size in sizes]


def decode(image: ImageSource, size: tuple[int, int], decoding: Decoding) -> Decoded:
    """The whole frame as uint8 (height, width, 3). A crop could cut off what decides the class."""
    path = image if isinstance(image, Path) else Path("An image")
    if isinstance(image, np.ndarray):
        image = Image.fromarray(bitdepth.rescale(image, 0, decoding.array_white or 255))
    try:
        with _open(image) if isinstance(image, Path) else nullcontext(image.copy()) as opened:
            _refuse_oversized(path, *opened.size)
            return _decode(opened, path, size, decoding.white)
    except UnreadableImage:
        raise
    except FileNotFoundError as error:
        raise UnreadableImage(path, "the file is missing") from error
    except UnidentifiedImageError as error:
        raise UnreadableImage(path, "it is not an image in a supported format") from error
    except Image.DecompressionBombError as error:
        raise _oversized(path) from error
    except MemoryError:
        raise
    except Exception as error:  # Each codec has its own errors for a damaged file.
        raise UnreadableImage(path, f"the file is damaged ({first_line(error)})") from error


def looks_like_image(path: Path) -> bool:
    """For files whose name does not tell."""
    try:
        if not dicom.is_dicom(_first_bytes(path)):
            _open(path).close()
    except RefusedImage:
        return True
    except (OSError, ValueError, Image.DecompressionBombError):
        return False
    return True


def _decode(
    image: Image.Image, path: Path, size: tuple[int, int], white_level: float | None
) -> Decoded:
    encoding = f"{image.format} {getattr(image, 'quantization', '')}"
    full_size = image.size
    # JPEG can decode at a fraction of its size. Twice the target loses nothing visible.
    drafted = image.draft(None, (2 * max(size), 2 * max(size)))
    picture, _ = bitdepth.to_eight_bits(image, path, white_level)
    if picture.has_transparency_data:
        white = Image.new("RGBA", picture.size, "white")
        picture = Image.alpha_composite(white, picture.convert("RGBA"))
    if picture.mode not in ("L", "RGB"):
        picture = picture.convert("RGB")

    # Read after loading, because TIFF and HEIF turn themselves upright as they load.
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    step = 1 if orientation in (5, 6, 7, 8) else -1
    height, width = (full_size if drafted else picture.size)[::step]
    box = drafted[1] if drafted else None
    picture = picture.resize(size[::step], Image.Resampling.BICUBIC, box)  # type: ignore[arg-type]
    if orientation in _UPRIGHT:
        picture = picture.transpose(_UPRIGHT[orientation])
    return Decoded(np.asarray(picture.convert("RGB")), (height, width), encoding)


def _open(path: Path) -> Image.Image:
    start = _first_bytes(path)
    # Asked first, since some DICOM files also begin like a TIFF.
    if dicom.is_dicom(start):
        if not find_spec("pydicom"):
            raise RefusedImage(path, f"it is DICOM. To read that, {install_hint('dicom')}")
        _refuse_oversized(path, *dicom.size(path))
        return dicom.first_frame(path)
    formats = _pillow_formats()
    try:
        return Image.open(path, formats=formats)
    except UnidentifiedImageError:
        if start[8:12] in _HEIF_BRANDS and "HEIF" not in formats:
            raise RefusedImage(path, f"it is HEIC. To read that, {install_hint('heic')}") from None
        raise


def _first_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(132)


@cache
def _pillow_formats() -> tuple[str, ...]:
    if find_spec("pillow_heif"):
        import pillow_heif

        pillow_heif.register_heif_opener()
    Image.init()
    # Pillow's own limit is below what phones now take, and its remarks on metadata are noise.
    if Image.MAX_IMAGE_PIXELS:
        Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
    warnings.filterwarnings("ignore", module=r"PIL\.|pydicom\.")
    return tuple(name for name in _FORMATS if name in Image.OPEN)


def _refuse_oversized(path: Path, width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise _oversized(path)


def _oversized(path: Path) -> RefusedImage:
    limit = f"it is over the limit of {MAX_PIXELS // 10**6} million pixels"
    return RefusedImage(path, f"{limit}. Shrink it, or leave it out with --exclude")
