"""Reads DICOM as a viewer shows it. It needs the extra `dicom`, and is imported when one is met."""

import warnings
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
from pydicom import Dataset, dcmread, uid
from pydicom.filereader import read_file_meta_info
from pydicom.pixels.processing import (
    apply_color_lut,
    apply_modality_lut,
    apply_voi,
    apply_windowing,
)
from pydicom.pixels.utils import pixel_array

from . import dicom_codecs
from .decoding import Decoding
from .frame import Frame, raster_of
from .refusals import MAX_BYTES, RefusedImage, UnreadableImage, refuse_oversized
from .scales import own_range, rescale

_SYNTAX_OF_ENCODING = {
    (True, True): uid.ImplicitVRLittleEndian,
    (False, True): uid.ExplicitVRLittleEndian,
    (False, False): uid.ExplicitVRBigEndian,
}
# Deflate packs at most about this many bytes into one.
_BEST_DEFLATE = 1032

# Real files break the standard in small ways that do not touch their pixels.
warnings.filterwarnings("ignore", module=r"pydicom\.")
dicom_codecs.register()


def is_deep(path: Path) -> bool:
    """Whether its values need a scale from elsewhere, since the file has no window or table."""
    header = _header(path)
    _apply_functional_groups(header)
    if header.PhotometricInterpretation == "PALETTE COLOR" or _has_window_or_table(header):
        return False
    return header.BitsAllocated > 8 or bool(header.PixelRepresentation) or _is_rescaled(header)


def read(path: Path, decoding: Decoding) -> Frame:
    """The first frame."""
    header = _header(path)
    stored = _first_frame(path, header)
    if decoding.dicom_tables:
        _apply_functional_groups(header)
    values = _shown_values(stored, header) if decoding.dicom_tables else _plain(stored, header)
    inverted = header.PhotometricInterpretation == "MONOCHROME1" or (
        decoding.dicom_tables and header.get("PresentationLUTShape") == "INVERSE"
    )
    raster = replace(
        raster_of(path, values, decoding.channels),
        missing=_padding(stored, header) if decoding.no_data else None,
        inverted=inverted,
        bits=header.BitsStored if values is stored and 8 < _bits(header) < 16 else None,
    )
    return Frame(raster, "DICOM ", profile=header.get("ICCProfile"))


def _header(path: Path) -> Dataset:
    _refuse_deflate_bomb(path)
    header = dcmread(path, defer_size="1 MB", force=True)
    if "Rows" not in header:
        raise UnreadableImage(path, "it is a DICOM file that holds no image")
    n_pixels = header.Rows * header.Columns
    refuse_oversized(path, n_pixels, n_pixels * header.SamplesPerPixel * header.BitsAllocated // 8)
    return header


def _refuse_deflate_bomb(path: Path) -> None:
    """pydicom unpacks a deflated file whole, even to read its header."""
    if path.stat().st_size * _BEST_DEFLATE <= MAX_BYTES:
        return
    with path.open("rb") as file:
        if file.read(132)[128:] != b"DICM":
            return
        meta = read_file_meta_info(path)
        if meta.get("TransferSyntaxUID") != uid.DeflatedExplicitVRLittleEndian:
            return
        file.seek(144 + meta.FileMetaInformationGroupLength)
        inflater, n_bytes = zlib.decompressobj(-zlib.MAX_WBITS), 0
        while packed := file.read(2**14):
            n_bytes += len(inflater.decompress(packed))
            refuse_oversized(path, 0, n_bytes)


def _first_frame(path: Path, header: Dataset) -> np.ndarray:
    syntax = header.file_meta.get("TransferSyntaxUID")
    if not syntax:
        implicit, little = header.original_encoding
        header.file_meta.TransferSyntaxUID = _SYNTAX_OF_ENCODING[bool(implicit), bool(little)]
        return pixel_array(header, index=0)
    plugin = dicom_codecs.plugin_for(syntax)
    if plugin is None:
        raise RefusedImage(
            path,
            f"there is no decoder for its DICOM transfer syntax, '{syntax.name}'. "
            "Export it uncompressed, or leave it out with --exclude",
        )
    # From a path, pydicom reads just the one frame, but it copes with fewer kinds of file.
    is_plain = not syntax.is_deflated and getattr(header, "preamble", None)
    is_film = (header.get("NumberOfFrames") or 1) > 1
    return pixel_array(path if is_plain and is_film else header, index=0, decoding_plugin=plugin)


def _apply_functional_groups(header: Dataset) -> None:
    """Enhanced files keep the rescaling and the window per frame, or once for all frames."""
    for name in ("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"):
        for group in (header.get(name) or [])[:1]:
            for kind in ("PixelValueTransformationSequence", "FrameVOILUTSequence"):
                for item in (group.get(kind) or [])[:1]:
                    header.update(item)


def _shown_values(stored: np.ndarray, header: Dataset) -> np.ndarray:
    """uint8 if the file says how to show it, or else values in real units, such as Hounsfield's."""
    if header.PhotometricInterpretation == "PALETTE COLOR":
        colours = apply_color_lut(stored, header)[..., :3]
        return rescale(colours, 0, 255 if colours.max() <= 255 else 65535)
    if _has_window_or_table(header):
        values = _in_real_units(stored, header)
        if _has_table(header):
            return _through_table(values, header)
        return _through_window(values, header, header.get("VOILUTFunction"))
    if _is_rescaled(header):
        return _in_real_units(stored, header)
    return rescale(stored, 0, 2 ** _bits(header) - 1) if _bits(header) < 8 else stored


def _plain(stored: np.ndarray, header: Dataset) -> np.ndarray:
    """uint8, by a linear window, or else by the range of the stored values."""
    if header.PhotometricInterpretation == "PALETTE COLOR":
        return _shown_values(stored, header)
    if stored.ndim == 2 and _window(header):
        return _through_window(_in_real_units(stored, header), header, "LINEAR_EXACT")
    if _bits(header) < 16 and stored.dtype.kind == "u":
        return rescale(stored, 0, 2 ** _bits(header) - 1)
    return rescale(stored, *own_range(stored))


def _bits(header: Dataset) -> int:
    return header.get("BitsStored") or header.BitsAllocated


def _is_rescaled(header: Dataset) -> bool:
    line = header.get("RescaleSlope") or 1, header.get("RescaleIntercept") or 0
    return header.SamplesPerPixel == 1 and bool(header.get("ModalityLUTSequence") or line != (1, 0))


def _in_real_units(stored: np.ndarray, header: Dataset) -> np.ndarray:
    if not _is_rescaled(header):
        return stored
    if header.get("ModalityLUTSequence"):
        return apply_modality_lut(stored.astype(np.int32), header)
    header.RescaleSlope = header.get("RescaleSlope") or 1
    header.RescaleIntercept = header.get("RescaleIntercept") or 0
    return apply_modality_lut(stored, header)


def _has_window_or_table(header: Dataset) -> bool:
    return header.SamplesPerPixel == 1 and bool(_window(header) or _has_table(header))


def _has_table(header: Dataset) -> bool:
    tables = header.get("VOILUTSequence")
    return bool(tables and tables[0].get("LUTDescriptor") and tables[0].get("LUTData"))


def _window(header: Dataset) -> tuple[float, float] | None:
    """The centre and width of the first window, unless they are left empty or zero."""
    try:
        centre, width = (float(np.ravel(header.get(f"Window{k}"))[0]) for k in ("Center", "Width"))
    except (TypeError, ValueError):
        return None
    return (centre, width) if width > 0 else None


def _through_window(values: np.ndarray, header: Dataset, function: str | None) -> np.ndarray:
    window = _window(header)
    assert window
    if function not in ("SIGMOID", "LINEAR_EXACT"):
        # LINEAR is meant for whole numbers, and takes 1 off the width.
        function = "LINEAR" if window[1] > 2 else "LINEAR_EXACT"
    # pydicom maps a window onto the range of the stored bits, so 8 bits give 0 to 255.
    display = Dataset()
    display.PhotometricInterpretation, display.VOILUTFunction = "MONOCHROME2", function
    display.BitsStored, display.PixelRepresentation = 8, 0
    display.WindowCenter, display.WindowWidth = window
    with np.errstate(over="ignore"):
        return rescale(apply_windowing(values, display), 0, 255)


def _through_table(values: np.ndarray, header: Dataset) -> np.ndarray:
    item = header.VOILUTSequence[0]
    n_entries, first = item.LUTDescriptor[0] or 2**16, item.LUTDescriptor[1]
    if isinstance(item.LUTData, bytes) and len(item.LUTData) < 2 * n_entries:
        item.add_new("LUTData", "US", list(item.LUTData))  # Entries of one byte each.
    # pydicom counts entries in the table's own number type, which 8 bits would overflow.
    item.LUTDescriptor[2] = 16
    table = apply_voi(np.arange(first, first + n_entries), header)
    # Many files declare more bits than their table uses.
    table = rescale(table, 0, 2 ** int(table.max()).bit_length() - 1)
    return table[np.clip(np.rint(values.astype(float)) - first, 0, n_entries - 1).astype(np.intp)]


def _padding(stored: np.ndarray, header: Dataset) -> np.ndarray | None:
    """Where the frame is filled up around the scan, as in the corners of a CT slice."""
    value, limit = header.get("PixelPaddingValue"), header.get("PixelPaddingRangeLimit")
    if not isinstance(value, int) or stored.ndim > 2:
        return None
    # The cast mends a signed value that the file stores as an unsigned one.
    ends = np.array([value, limit if isinstance(limit, int) else value]).astype(stored.dtype)
    return ((stored >= ends.min()) & (stored <= ends.max()))[..., np.newaxis]
