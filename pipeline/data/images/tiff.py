"""Reads TIFF as microscopes, satellites and scanners write it. Imported when one is met."""

import logging
import math
import re
from dataclasses import replace
from itertools import chain, islice, takewhile
from pathlib import Path
from typing import Any, Literal

import numpy as np
from tifffile import EXTRASAMPLE, PHOTOMETRIC, TIFF, TiffFile, TiffFrame, TiffPage, TiffPageSeries

from . import photos
from .decoding import Decoding
from .frame import Alpha, Frame, Raster, raster_of, shown_channels
from .refusals import RefusedImage, refuse_oversized

# A longer run of grey pages that are not described is a film or a volume.
_MOST_UNNAMED_CHANNELS = 8
_COLOUR_MODELS = (PHOTOMETRIC.PALETTE, PHOTOMETRIC.SEPARATED, PHOTOMETRIC.YCBCR, PHOTOMETRIC.CIELAB)
_RAW_MODELS = (PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW)
_MOST_THUMBNAILS = 64
_READ_AHEAD = 2**20
_CUT_OFF = "it is cut off"

# Without a handler, tifffile's remarks on metadata are printed.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


def is_deep(path: Path) -> bool:
    with TiffFile(path) as file:
        page = _main_page(file)
        return page.bitspersample > 8 or page.dtype == np.int8


def read(path: Path, decoding: Decoding) -> Frame:
    """The first image. Pillow turns a palette, CMYK and the like into RGB."""
    with TiffFile(path) as file:
        first = _main_page(file) if decoding.skips_thumbnails else file.pages.first
        _refuse_unsupported(path, first)
        planes = _channel_pages(first, decoding) if decoding.tiff_channels else [first]
        if len(planes) > 1:
            shown = shown_channels(path, len(planes), decoding.channels)
            values = np.dstack([_samples(planes[index], [0]) for index in shown])
            raster = Raster(values, len(planes))
        elif _needs_pillow(first):
            return photos.read_tiff_page(path, first.treeindex, decoding)
        elif decoding.tiff_channels and (series := _rows_as_pages(first)):
            refuse_oversized(path, math.prod(series.shape[:2]), series.nbytes)
            raster = raster_of(path, series.asarray(maxworkers=1), decoding.channels)
        else:
            raster = _page_raster(path, first, decoding)
        raster = replace(
            raster,
            missing=_missing(first, raster) if decoding.no_data else None,
            inverted=first.tags.valueof("PhotometricInterpretation") == PHOTOMETRIC.MINISWHITE,
            bits=first.bitspersample if 8 < first.bitspersample < 16 else None,
        )
        orientation = first.tags.valueof("Orientation", 1)
        return Frame(
            raster, "TIFF ", orientation if isinstance(orientation, int) else 1, first.iccprofile
        )


def _main_page(file: TiffFile) -> TiffPage:
    """The first page, unless it is marked as a thumbnail of a later page or of a SubIFD."""
    first = file.pages.first
    if not first.is_reduced:
        return first
    for page in islice(chain(first.pages or (), file.pages), _MOST_THUMBNAILS):
        page = page.aspage()
        # A camera's raw data is no picture yet, so its preview serves better.
        if not (page.is_reduced or page.is_mask or page.photometric in _RAW_MODELS):
            return page
    if len(first.pages or ()) < len(first.subifds or ()):
        raise ValueError(_CUT_OFF)
    _refuse_lost_pages(file)
    return first


def _series_of(first: TiffPage) -> TiffPageSeries | None:
    every = first.parent.series
    if first.treeindex == (0,):
        return every[0]
    return next((series for series in every if series.keyframe.offset == first.offset), None)


def _needs_pillow(page: TiffPage) -> bool:
    is_deep_grey = page.samplesperpixel == 1 and page.bitspersample > 8
    return page.bitspersample < 8 or (page.photometric in _COLOUR_MODELS and not is_deep_grey)


def _refuse_unsupported(path: Path, page: TiffPage) -> None:
    if not all(isinstance(side, int) and side > 0 for side in (*page.shaped, *page.chunks)):
        raise ValueError("its size is not valid")
    # A tile is unpacked whole, even if it is larger than the image.
    n_values = max(page.size, math.prod(page.chunks))
    refuse_oversized(path, page.imagelength * page.imagewidth, n_values * page.bitspersample // 8)
    if page.compression not in TIFF.DECOMPRESSORS and not _needs_pillow(page):
        name = getattr(page.compression, "name", page.compression)
        raise RefusedImage(path, f"there is no decoder for its TIFF compression, {name}")
    if page.dtype is not None and page.dtype.kind == "c":
        raise RefusedImage(path, "it holds complex numbers. Save their magnitude instead")


def _channel_pages(first: TiffPage, decoding: Decoding) -> list[TiffPage | TiffFrame]:
    """The pages that hold the channels of the first time point and depth."""
    file = first.parent
    if (
        first.samplesperpixel > 1
        or first.bitspersample < 8
        or first.is_subifd
        or _rows_as_pages(first)
    ):
        return [first]
    if file.is_imagej or file.is_ome or file.is_lsm or file.is_shaped:
        # Reading the series of such a file would open the other files that it names.
        if len(set(re.findall(r'FileName="([^"]*)"', file.ome_metadata or ""))) > 1:
            return [first]
        series = _series_of(first)
        axes, shape = (series.axes[:-2], series.shape[:-2]) if series else ("", ())
        if series and "C" in axes:
            index = axes.index("C")
            stride = math.prod(shape[index + 1 :])
            return [_plane(series, channel * stride) for channel in range(shape[index])]
        if set(axes) & set("TZ"):
            return [first]

    def is_like_first(page: Any) -> bool:
        return (page.shape, page.dtype) == (first.shape, first.dtype)

    most = max(_MOST_UNNAMED_CHANNELS, *decoding.channels or (0,))
    pages = list(takewhile(is_like_first, islice(file.pages, first.index, first.index + most + 1)))
    if len(pages) <= most:
        _refuse_lost_pages(file)
    are_channels = decoding.channels or len(pages) <= most
    return pages if are_channels and first.photometric not in _COLOUR_MODELS else [first]


def _plane(series: TiffPageSeries, index: int) -> TiffPage | TiffFrame:
    first = series.keyframe
    # ImageJ describes only the first page of a file over 4 GB. The others follow it directly.
    if series.is_truncated:
        return TiffFrame(
            first.parent,
            index,
            keyframe=first,
            dataoffsets=tuple(offset + index * first.nbytes for offset in first.dataoffsets),
            databytecounts=first.databytecounts,
        )
    page = series[index]
    if page is None:
        raise ValueError("a channel is missing")
    return page


def _refuse_lost_pages(file: TiffFile) -> None:
    """tifffile ends the list of pages without an error where the file is cut off."""
    file.filehandle.seek(file.pages.next_page_offset or 0)
    following = file.filehandle.read(file.tiff.offsetsize)
    order: Literal["little", "big"] = "little" if file.byteorder == "<" else "big"
    if int.from_bytes(following, order) >= file.filehandle.size:
        raise ValueError(_CUT_OFF)


def _rows_as_pages(first: TiffPage) -> TiffPageSeries | None:
    """By default, tifffile saves a (height, width, bands) array as a narrow page for each row."""
    height, width = first.imagelength, first.imagewidth
    if not first.parent.is_shaped or width > 64 or 2 * width >= height:
        return None
    series = _series_of(first)
    return series if series and series.axes == "QYX" and 2 * width < series.shape[0] else None


def _page_raster(path: Path, page: TiffPage, decoding: Decoding) -> Raster:
    n_samples = page.samplesperpixel
    if n_samples > 4:
        shown = shown_channels(path, n_samples, decoding.channels)
        return Raster(_samples(page, shown), n_samples)
    alpha: Alpha = "none"
    # Some writers leave out the tag that says what a fourth sample is.
    extras = page.extrasamples or (EXTRASAMPLE.UNASSALPHA,)
    if n_samples in (2, 4) and extras[-1] == EXTRASAMPLE.ASSOCALPHA:
        alpha = "premultiplied"
    elif n_samples in (2, 4) and extras[-1] == EXTRASAMPLE.UNASSALPHA:
        alpha = "doubtful" if decoding.tiff_channels else "straight"
    return raster_of(path, _samples(page, list(range(n_samples))), decoding.channels, alpha)


def _samples(page: TiffPage | TiffFrame, shown: list[int]) -> np.ndarray:
    """(height, width, len(shown)). It is read strip by strip, so other bands take no memory."""
    layout = page.keyframe
    assert layout is not None
    _, _, height, width, n_interleaved = layout.shaped
    size = page.parent.filehandle.size
    ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=False))
    if max(ends, default=size + 1) > size:
        raise ValueError(_CUT_OFF)
    # A sparse file leaves out the tiles that hold no data.
    values = np.full((height, width, len(shown)), layout.nodata, layout.dtype)
    segments = page.segments(maxworkers=1, buffersize=_READ_AHEAD)
    for segment, (plane, depth, top, left, _), _ in segments:
        if segment is None or depth:
            continue
        part = segment[0, : height - top, : width - left]
        target = values[top : top + part.shape[0], left : left + part.shape[1]]
        for position, sample in enumerate(shown):
            if sample // n_interleaved == plane:
                target[..., position] = part[..., sample % n_interleaved]
    return values


def _missing(page: TiffPage, raster: Raster) -> np.ndarray | None:
    try:
        no_data = float(page.tags.valueof("GDAL_NODATA"))
    except (TypeError, ValueError):
        return None
    with np.errstate(over="ignore"):
        return raster.values == no_data if raster.is_deep else None
