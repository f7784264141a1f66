import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import tifffile
from image_samples import GREY, RGB, cut_off, distance, fitted, shown, write_tiff
from PIL import Image

from stackfold.data.images.decode import Decoding, RefusedImage, UnreadableImage
from stackfold.data.images.fitting import describe
from stackfold.data.images.format1 import decoding_of

DEEP = RGB.astype("uint16") * 16
PLANES = np.moveaxis(DEEP, 2, 0)
#: Five bands, of which the fifth, the fourth and the second are red, green and blue.
BANDS = np.stack([4095 - PLANES[0], PLANES[2], 4095 - PLANES[1], PLANES[1], PLANES[0]])


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int16", "int32", "float32", "float64"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"byteorder": ">"},
        {"planarconfig": "separate"},
        {"planarconfig": "separate", "tile": (48, 64), "compression": "zstd", "bigtiff": True},
        {"compression": "lzw", "predictor": True, "rowsperstrip": 7, "byteorder": ">"},
    ],
)
def test_one_picture_in_every_layout(dtype, options):
    values = RGB if dtype == "uint8" else RGB / 255 if "float" in dtype else DEEP
    values = np.moveaxis(values, 2, 0) if "planarconfig" in options else values
    assert distance(write_tiff(values.astype(dtype), photometric="rgb", **options), RGB) < 1


@pytest.mark.parametrize("values", [255 - GREY, 4095 - GREY.astype("uint16") * 16])
def test_white_can_be_zero(values):
    assert distance(write_tiff(values, photometric="miniswhite"), GREY) < 1


def test_a_fax():
    Image.fromarray(GREY > 100).save("a.tif", compression="group4")
    assert distance(Path("a.tif"), GREY > 100) == 0


@pytest.mark.parametrize(
    ("values", "options"),
    [
        (PLANES, {"imagej": True, "metadata": {"axes": "CYX"}}),
        (np.stack([PLANES, PLANES // 2]), {"imagej": True, "metadata": {"axes": "ZCYX"}}),
        (np.stack([PLANES, PLANES // 2], axis=1), {"ome": True, "metadata": {"axes": "CZYX"}}),
        (PLANES, {"imagej": True, "metadata": {"axes": "CYX"}, "truncate": True}),
        (PLANES, {"photometric": "minisblack"}),
        (PLANES, {"photometric": "minisblack", "metadata": None}),
    ],
)
def test_channels_as_pages(values, options):
    assert distance(write_tiff(values, **options), RGB) < 1


def test_two_channels_are_red_and_green():
    path = write_tiff(PLANES[:2], imagej=True, metadata={"axes": "CYX"})
    assert distance(path, RGB * np.array([1, 1, 0], "uint8")) < 1


@pytest.mark.parametrize(
    ("n_frames", "options"), [(3, {"imagej": True, "metadata": {"axes": "TYX"}}), (20, {})]
)
def test_of_a_film_the_first_frame_counts(n_frames, options):
    film = np.stack([GREY, *[255 - GREY] * (n_frames - 1)])
    assert distance(write_tiff(film, **options), GREY) == 0


@pytest.mark.parametrize(
    ("values", "options"),
    [
        (BANDS, {}),
        (BANDS, {"planarconfig": "separate"}),
        (BANDS, {"ome": True, "metadata": {"axes": "CYX"}}),
        (np.moveaxis(BANDS, 0, 2), {}),
        (np.moveaxis(BANDS, 0, 2), {"planarconfig": "contig", "tile": (32, 32)}),
    ],
)
def test_of_many_bands_three_are_named_and_can_be_chosen(values, options):
    path = write_tiff(values, **options)
    assert "Of 5 channels, 1, 2 and 3 are used; --channels" in describe(fitted([path]))
    assert distance(path, RGB, fitted([path], channels="5,4,2")) < 1
    assert distance(path, RGB[..., 0], fitted([path], channels=5)) < 1
    with pytest.raises(RefusedImage, match="channel 6, and it has only 5"):
        shown(path, fitted([path], channels=6))


@pytest.mark.parametrize("values", [RGB, DEEP])
def test_a_fourth_band_is_not_taken_for_alpha(values):
    path = write_tiff(np.dstack([values, values[::-1, :, 0]]))
    assert distance(path, RGB) < 1
    assert "Of 4 channels" in describe(fitted([path]))
    assert distance(path, RGB[::-1, :, 0], fitted([path], channels=4)) < 1


@pytest.mark.parametrize("kind", ["unassalpha", "assocalpha"])
def test_real_alpha_is_transparency(kind):
    opaque = np.broadcast_to(np.arange(160) < 80, GREY.shape)[..., np.newaxis]
    values = np.dstack([DEEP * opaque, opaque * np.uint16(65535)])
    assert distance(write_tiff(values, extrasamples=[kind]), np.where(opaque, RGB, 255)) < 1


@pytest.mark.parametrize("fill", [-9999, 7.5, -3.4028234663852886e38, np.nan])
def test_declared_gaps_are_black_and_leave_the_scale_alone(fill):
    gap = np.arange(160) < 100
    values = np.where(gap, fill, GREY / 255).astype("float32")
    path = write_tiff(values, extratags=[(42113, "s", 0, str(fill))])
    for decoding in (fitted([path]), Decoding()):
        assert distance(path, np.where(gap, 0, GREY), decoding) < 1


@pytest.mark.parametrize(
    "options",
    [{"imagej": True, "metadata": {"axes": "CYX"}}, {"planarconfig": "separate"}, {"ome": True}],
)
def test_a_file_that_is_cut_off_after_its_first_channel_is_damaged(options):
    path = cut_off(write_tiff(PLANES, photometric="minisblack", **options), 0.5)
    with pytest.raises(UnreadableImage, match="damaged"):
        shown(path)


THUMBNAIL = 255 - RGB[::4, ::4]


def after_a_thumbnail(values, subifds=None, **options):
    with tifffile.TiffWriter("a.tif") as file:
        file.write(THUMBNAIL, subfiletype=1, subifds=subifds, metadata=options.get("metadata", {}))
        file.write(values, **options)
    return Path("a.tif")


@pytest.mark.parametrize(
    ("values", "options"),
    [
        (RGB, {}),
        (DEEP, {"metadata": None}),
        (DEEP, {"subifds": 1}),
        (PLANES, {"photometric": "minisblack", "metadata": None}),
        (PLANES, {"photometric": "minisblack", "metadata": {"axes": "CYX"}}),
        (np.dstack([255 - RGB, 0 * GREY]), {"photometric": "separated"}),
        (np.dstack([255 - RGB, 0 * GREY]), {"photometric": "separated", "subifds": 1}),
    ],
)
def test_a_thumbnail_is_passed_over_except_by_old_models(values, options):
    path = after_a_thumbnail(values, **options)
    assert distance(path, RGB) < 1
    assert distance(path, THUMBNAIL, decoding_of(None, None)) == 0


@pytest.mark.parametrize("subifds", [None, 1])
def test_a_thumbnail_does_not_stand_in_for_a_lost_image(subifds):
    path = after_a_thumbnail(RGB, subifds)
    with tifffile.TiffFile(path) as file:
        end = file.pages.first.dataoffsets[0] + THUMBNAIL.nbytes
    path.write_bytes(path.read_bytes()[:end])
    with pytest.raises(UnreadableImage, match="damaged"):
        shown(path)


def test_a_lone_thumbnail_is_the_image():
    assert distance(write_tiff(RGB, subfiletype=1), RGB) == 0


def with_tags(path, **values):
    with tifffile.TiffFile(path, mode="r+b") as file:
        for name, value in values.items():
            file.pages.first.tags[name].overwrite(value)
    return path


@pytest.mark.parametrize(
    ("tags", "message"),
    [
        ({"ImageWidth": 20_000, "ImageLength": 20_000}, "250 million pixels"),
        ({"ImageWidth": 15_000, "ImageLength": 15_000}, "2 GB"),
        ({"Compression": 34661}, "no decoder for its TIFF compression, JBIG"),
    ],
)
def test_refusals_from_the_header(tags, message):
    path = write_tiff(BANDS, planarconfig="separate", metadata=None)
    with pytest.raises(RefusedImage, match=message):
        shown(with_tags(path, **tags))


@pytest.mark.parametrize("options", [{}, {"planarconfig": "separate"}])
def test_other_pages_and_bands_take_no_memory(options):
    values = np.broadcast_to(GREY.astype("uint16"), (400, *GREY.shape))
    path = write_tiff(values, compression="zstd", **options)
    tracemalloc.start()
    shown(path, Decoding())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < values.nbytes / 2
