"""Hands each image to the reader for its format, which is told by content and not by name."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image, UnidentifiedImageError

from ...errors import first_line, install_hint
from . import photos
from .decoding import Decoding, ImageSource
from .frame import Alpha, Frame, raster_of
from .refusals import RefusedImage, UnreadableImage, refuse_oversized, too_many_pixels

#: These formats give 8 bits and at most three channels, or say themselves how to get there.
PHOTO_SUFFIXES = frozenset(
    ".jpg .jpeg .jpe .jfif .mpo .webp .avif .bmp .gif .heic .heif .hif".split()  # noqa: SIM905
)
_DICOM_SUFFIXES = (".dcm", ".dicom")
_OTHER_SUFFIXES = (".png", ".tif", ".tiff", ".ppm", ".pgm", ".pbm", ".pnm", ".jp2")
IMAGE_SUFFIXES = PHOTO_SUFFIXES.union(_DICOM_SUFFIXES, _OTHER_SUFFIXES)
_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def read(image: ImageSource, decoding: Decoding, least_side: int | None = None) -> Frame:
    """The first frame. A JPEG may come smaller than it is stored, but not below `least_side`."""
    if isinstance(image, np.ndarray):
        refuse_oversized(image, image.shape[0] * image.shape[1])
        return Frame(raster_of(image, image, decoding.channels, _alpha_of(image)), "array")
    if isinstance(image, Image.Image):
        return photos.from_memory(image, decoding)
    with _explained(image):
        start = _first_bytes(image)
        # Asked first, since some DICOM files also begin like a TIFF.
        if _is_dicom(image, start):
            _require_pydicom(image)
            from . import dicom

            return dicom.read(image, decoding)
        if start[:4] in _TIFF_STARTS:
            from . import tiff

            return tiff.read(image, decoding)
        return photos.read(image, start, decoding, least_side)


def is_deep(image: ImageSource) -> bool:
    """Whether it needs a scale to become 8 bits. Of a file, only the header is read."""
    if isinstance(image, np.ndarray):
        return image.dtype != np.uint8
    if isinstance(image, Image.Image):
        return photos.is_deep(image)
    with _explained(image):
        start = _first_bytes(image)
        if _is_dicom(image, start):
            _require_pydicom(image)
            from . import dicom

            return dicom.is_deep(image)
        if start[:4] in _TIFF_STARTS:
            from . import tiff

            return tiff.is_deep(image)
        if start[:4] == b"\x89PNG":
            return photos.is_deep_png(start)
        with photos.open_image(image, start) as opened:
            return photos.is_deep(opened)


def looks_like_image(path: Path) -> bool:
    """For files whose name does not tell."""
    try:
        start = _first_bytes(path)
        if not _is_dicom(path, start) and start[:4] not in _TIFF_STARTS:
            photos.open_image(path, start).close()
    except RefusedImage:
        return True
    except (OSError, ValueError, Image.DecompressionBombError):
        return False
    return True


def _alpha_of(array: np.ndarray) -> Alpha:
    if array.shape[2:] != (4,):
        return "none"
    return "straight" if array.dtype == np.uint8 else "doubtful"


def _first_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(132)


def _is_dicom(path: Path, start: bytes) -> bool:
    # Older files lack the preamble, and begin with a tag of group 2 or 8.
    is_bare = (
        start[:2] in (b"\x02\0", b"\x08\0", b"\0\x08") and path.suffix.lower() in _DICOM_SUFFIXES
    )
    return is_bare or start[128:132] == b"DICM"


def _require_pydicom(path: Path) -> None:
    if not find_spec("pydicom"):
        raise RefusedImage(path, f"it is DICOM. To read that, {install_hint('dicom')}")


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (UnreadableImage, MemoryError):
        raise
    except FileNotFoundError as error:
        raise UnreadableImage(path, "the file is missing") from error
    except (PermissionError, IsADirectoryError) as error:
        raise UnreadableImage(path, f"it cannot be opened ({error.strerror})") from error
    except UnidentifiedImageError as error:
        raise UnreadableImage(path, "it is not an image in a supported format") from error
    except Image.DecompressionBombError as error:
        raise too_many_pixels(path) from error
    except ImportError as error:
        raise RefusedImage(path, f"a decoder is missing ({first_line(error)})") from error
    except Exception as error:  # Each codec has its own errors for a damaged file.
        raise UnreadableImage(path, f"the file is damaged ({first_line(error)})") from error
