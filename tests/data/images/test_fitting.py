from pathlib import Path

import numpy as np
import pytest
from helpers import picture, save
from image_samples import GREY, RGB, SIZE, cut_off, distance, fitted, shown, write_tiff
from PIL import Image
from pydantic import ValidationError

from stackfold.data.images import readers
from stackfold.data.images.decode import Decoding, UnreadableImage, load_sizes
from stackfold.data.images.fitting import check_visible, describe
from stackfold.errors import StackfoldError
from stackfold.settings.pixels import PixelSettings


def greys(n_images, black=0, white=4095, dtype="uint16"):
    fractions = (np.asarray(picture(seed).convert("L")) / 180 for seed in range(n_images))
    return [(black + (white - black) * part.clip(0, 1)).astype(dtype) for part in fractions]


def as_files(arrays):
    return [write_tiff(array, f"{index}.tif") for index, array in enumerate(arrays)]


def test_a_dim_image_stays_dim_in_training_and_in_prediction():
    dim, bright = greys(10, white=4000), greys(10, white=64000)
    saved = fitted(as_files(dim + bright)).model_dump_json()
    decoding = Decoding.model_validate_json(saved)
    assert decoding == fitted(dim + bright)
    for image in (dim[0], write_tiff(dim[0]), Image.fromarray(dim[0])):
        assert shown(image, decoding).mean() == pytest.approx(dim[0].mean() / 257, abs=0.5)


def test_white_levels():
    dim = GREY.astype("uint16") * 16
    assert distance(dim, GREY, fitted([dim * 16], white_level="each")) < 1
    assert distance(dim, GREY // 2, fitted([dim], white_level="8190")) < 1
    assert distance(GREY, GREY, fitted([GREY], white_level=8190)) == 0


@pytest.mark.parametrize(
    ("black", "white", "dtype"),
    [
        (0, 1000, "uint16"),
        (0, 5000, "uint16"),
        (0, 12, "uint16"),
        (29_000, 30_500, "uint16"),
        (-1024, 3000, "int16"),
        (-100, 100, "int8"),
        (0, 3e6, "int32"),
        (-1, 1, "float32"),
        (-30, -5, "float32"),
        (0, 1e-4, "float64"),
        (290, 310, "float32"),
    ],
)
def test_any_range_keeps_its_contrast(black, white, dtype):
    images = greys(12, black, white, dtype)
    decoding = fitted(images)
    pixels = np.array([shown(image, decoding, (32, 32)) for image in images])
    assert np.ptp(pixels) > 60
    assert np.corrcoef(pixels[..., 0].ravel(), np.ravel(images))[0, 1] > 0.995


@pytest.mark.parametrize(
    ("where", "value", "dtype"),
    [
        (np.s_[5, 5], 60_000, "uint16"),
        (np.s_[5:7, 5:7], 60_000, "uint16"),
        (np.s_[:12], 99_999, "float32"),
        (np.s_[:, 7], 60_000, "uint16"),
        (np.s_[:12], 65_535, "uint16"),
        (np.s_[:20], -9999, "int16"),
        (np.s_[:20], -32_768, "int16"),
        (np.s_[:20], np.nan, "float32"),
        (np.s_[:20], np.inf, "float32"),
        (np.s_[:20], -3.4e38, "float32"),
        (np.s_[:20], 1e20, "float32"),
    ],
)
def test_stray_values_and_undeclared_gaps_leave_the_scale_alone(where, value, dtype):
    images = greys(20, dtype=dtype)
    expected = fitted(images)
    for image in images:
        image[where] = value
    assert fitted(images) == expected


def test_small_bright_spots_are_not_stray():
    images = greys(12, white=200)
    for index, image in enumerate(images):
        image[4:7, 4:7] = 3000 + index
    assert fitted(images).integer_scale == ((0, 4095),)


def test_order_a_stray_image_and_a_few_more_change_nothing():
    images = greys(40)
    expected = fitted(images[:35])
    assert fitted(images[::-1]) == fitted([*images, images[0] * 16]) == expected


def test_a_weak_channel_gets_a_scale_of_its_own():
    image = RGB * np.array([257, 1, 257], "uint16")
    assert distance(image, RGB) < 1
    assert "channel by channel" in describe(fitted([image]))


def test_floats_and_integers_in_other_units_each_get_their_scale():
    images = [GREY / 255, GREY.astype("uint16") * 16]
    assert max(distance(image, GREY, fitted(images)) for image in images) < 1


@pytest.mark.parametrize("trained", [GREY, GREY.astype("uint16") * 257, GREY / 255, GREY * 1.0])
def test_a_model_meets_another_depth(trained):
    decoding = fitted([trained])
    for image in (GREY, GREY // 16):
        assert distance(image, image, decoding) == 0
        if trained.max() <= 1 or trained.dtype.kind == "u":
            assert distance(image / 255, image, decoding) == 0
            assert distance(image.astype("uint16") * 257, image, decoding) == 0


@pytest.mark.parametrize(
    ("trained", "met", "word"), [(GREY, 16, "black"), (GREY.astype("uint16") * 4, 257, "white")]
)
def test_an_image_far_off_the_scale_is_named(trained, met, word, caplog, monkeypatch):
    monkeypatch.setattr("stackfold.data.images.eight_bits._warned_of", set())
    path = write_tiff(GREY.astype("uint16") * met)
    for _ in range(2):
        shown(path, fitted([trained]))
    assert caplog.text.count(f"a.tif comes out nearly {word}") == 1


def with_hot_pixel(image):
    image[3, 3] = 65_535
    return image


@pytest.mark.parametrize(
    ("trained", "met", "word"),
    [
        (GREY, greys(1)[0], "black"),
        (GREY, with_hot_pixel(greys(1)[0]), "black"),
        (GREY, greys(1, dtype="int16")[0], "black"),
        (GREY, greys(1, dtype="float32")[0], "black"),
        (GREY, GREY.astype("uint16"), "black"),
        (GREY.astype("uint16") * 4, GREY.astype("uint16") * 257, "white"),
    ],
)
def test_prediction_refuses_every_image_of_another_depth_that_would_come_out_blank(
    trained, met, word
):
    for image in (write_tiff(met), met):
        with pytest.raises(UnreadableImage, match=f"nearly {word}.*bit depth"):
            load_sizes(image, [(8, 8)], fitted([trained]), strict=True)


@pytest.mark.parametrize(
    ("trained", "met"),
    [
        (GREY, GREY.astype("uint16") // 16 * 257),
        (GREY, GREY / 5000),
        (GREY, greys(1, white=60_000)[0]),
        (GREY, np.zeros((8, 8), "uint16")),
        (greys(1, white=60_000)[0], greys(1, white=100)[0]),
    ],
)
def test_prediction_takes_an_image_that_is_only_dark(trained, met):
    decoding = fitted([trained])
    (pixels,) = load_sizes(met, [SIZE], decoding, strict=True)
    np.testing.assert_array_equal(pixels, shown(met, decoding))


def test_all_ordinary_sets_get_the_same_decoding():
    files = [save(picture(1), Path(name)) for name in ("a.jpg", "a.png", "a.tif")]
    rgba = save(picture(1).convert("RGBA"), Path("b.tif"))
    broken = [Path("gone.png"), cut_off(write_tiff(GREY.astype("uint16"), "cut.tif"))]
    decodings = {fitted(images) for images in ([], files, [rgba], broken, [RGB, picture(1)])}
    assert [describe(decoding) for decoding in decodings] == [""]


def test_a_few_deep_files_are_found_and_few_files_are_decoded(monkeypatch):
    plain = [save(picture(0), Path(f"{index}.png")) for index in range(300)]
    deep = save(Image.fromarray(greys(1)[0]), Path("deep.png"))
    reads, read = [], readers.read
    monkeypatch.setattr(readers, "read", lambda *given: reads.append(given) or read(*given))
    assert "scaled from 0 to 4095" in describe(fitted([*plain, deep]))
    assert len(reads) < 20
    fitted([deep] * 1000)
    assert len(reads) < 300


@pytest.mark.parametrize(
    ("images", "settings", "cause"),
    [
        (greys(9), {"white_level": 1e7}, "the scale is 0 to 1e.07. Set --white-level"),
        (greys(9, 2000), {"white_level": 255}, "the scale is 0 to 255"),
        ([Image.new("RGBA", (8, 8))] * 9, {}, "fully transparent"),
        ([np.dstack([RGB * 0, RGB])] * 9, {}, "--channels"),
        (greys(9, white=2, dtype="uint8"), {}, "mask"),
    ],
)
def test_blank_images_are_refused_with_the_cause(images, settings, cause):
    with pytest.raises(StackfoldError, match=f"come out blank.*{cause}"):
        check_visible(images, fitted(images, **settings))


def test_swatches_pass_and_some_blank_images_get_a_warning(caplog):
    swatches = [np.full((8, 8, 3), 10 * index, "uint8") for index in range(20)]
    check_visible(swatches, fitted(swatches))
    assert not caplog.text
    images = [*greys(8), *greys(4, white=0), Path("gone.png")]
    check_visible(images, fitted(images))
    assert "Some images come out blank: 4 of the 12" in caplog.text


@pytest.mark.parametrize(
    "given",
    [{"white_level": v} for v in (0, -1, "all", True, "inf")]
    + [{"channels": v} for v in (0, "1,2,3,4", "red", "", True, [])],
)
def test_bad_settings_are_refused(given):
    with pytest.raises(ValidationError, match="it takes"):
        PixelSettings(**given)
