from pathlib import Path

import numpy as np
import pytest
from helpers import save
from image_samples import COLOUR, GREY, RGB, fitted, shown
from PIL import Image

from stackfold.data.images.arrays import as_images, check_range, to_rows
from stackfold.errors import StackfoldError

DEEP = RGB.astype("uint16") * 16
RGBA = np.dstack([RGB, GREY[::-1]])
ARRAYS = [
    *(GREY, RGB, RGBA, RGB[..., :2], np.dstack([RGB, RGB]), DEEP, DEEP[..., 0].astype(">u2")),
    *(RGBA / 255, np.dstack([DEEP, (GREY > 99) * np.uint16(65535)]), RGB.astype(int)),
    *(GREY.astype("int16") - 100, (RGB / 255).astype("float16"), np.where(GREY > 99, GREY, np.nan)),
]
MODES = ["1", "L", "LA", "P", "PA", "RGB", "RGBA", "CMYK", "YCbCr", "HSV", "I", "F"]
PICTURES = [Image.fromarray(RGBA).convert(mode) for mode in MODES] + [Image.fromarray(DEEP[..., 0])]


@pytest.mark.parametrize("image", ARRAYS + PICTURES)
@pytest.mark.parametrize("settings", [{}, {"white_level": "each"}, {"channels": "2,1"}])
def test_an_image_in_memory_and_its_file_give_the_same_pixels(image, settings):
    before = np.array(image)
    decoding = fitted([image], **settings)
    (row,) = to_rows([image], decoding, Path())
    assert (shown(row.path, decoding) == shown(image, decoding)).all()
    assert fitted([row.path], **settings) == decoding
    np.testing.assert_array_equal(image, before)


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif"])
def test_an_opened_file_is_turned_upright_and_left_as_it_was(name):
    exif = Image.Exif()
    exif[0x0112] = 6
    path = save(COLOUR, Path(name), exif=exif)
    with Image.open(path) as image:
        size = image.size
        (row,) = to_rows([image], fitted([image]), Path())
        assert (shown(image) == shown(row.path)).all()
        assert np.abs(shown(image) - shown(path)).max() <= 1
        assert image.size == size


def test_a_closed_image_is_named():
    with Image.open(save(COLOUR, Path("a.png"))) as image:
        pass
    with pytest.raises(StackfoldError, match="closed or damaged"):
        to_rows([image], fitted([image]), Path())


def test_what_x_may_hold():
    path, grey = as_images(["a.png", GREY[..., np.newaxis]])
    assert (path, grey.shape) == (Path("a.png"), GREY.shape)
    for images in (RGB, [np.moveaxis(RGB, 2, 0)], [GREY > 0]):
        with pytest.raises(StackfoldError, match="shape"):
            as_images(images)


@pytest.mark.parametrize(
    ("trained", "given", "message"),
    [
        (RGB / 127.5 - 1, RGB / 127.5 - 1, "without preprocessing"),
        (RGB, RGB - 120.0, "without preprocessing"),
        (RGB, GREY / 127.5 - 1, "without preprocessing"),
        (RGB, RGB / 100, "0..255"),
        (RGB, RGB.astype("uint16"), "0..65535"),
        (RGB, RGB * np.nan, "nan"),
        (RGB / 255, RGB * 1.0, "0..1"),
        (RGB * 1.0, RGB / 255, "0..255"),
        (GREY / 255, GREY / 127.5 - 1, "0..1"),
        (DEEP, DEEP * 16, "0..4095"),
    ],
)
def test_arrays_on_another_scale_are_refused(trained, given, message):
    with pytest.raises(StackfoldError, match=message):
        check_range([given], fitted([trained]))


@pytest.mark.parametrize(
    ("trained", "given"),
    [(RGB, RGB / 255), (RGB, RGB * 1.0), (RGB / 255, RGB), (DEEP, DEEP * 1.0), (DEEP, RGB / 255)],
)
def test_other_plain_pixels_give_the_same_picture(trained, given):
    decoding = fitted([trained])
    check_range([given], decoding)
    assert np.abs(shown(given, decoding) - shown(trained, decoding)).max() <= 2
