import struct
import subprocess
import sys
from pathlib import Path

import imagecodecs
import numpy as np
import pillow_heif
import pytest
from helpers import SHARED, needs_shared, picture, save
from image_samples import (
    COLOUR,
    GREY,
    RGB,
    SIZE,
    cut_off,
    distance,
    fitted,
    shown,
    write_dicom,
    write_png,
)
from PIL import Image, ImageCms, ImageDraw

from stackfold.data.images import photos, readers
from stackfold.data.images.decode import (
    IMAGE_SUFFIXES,
    Decoding,
    RefusedImage,
    UnreadableImage,
    decode,
    load_pixels,
    load_sizes,
)
from stackfold.data.images.format1 import decoding_of

FORMATS = SHARED / "formats"


@pytest.mark.parametrize(
    ("name", "mode", "options"),
    [
        ("a.jpg", "CMYK", {}),
        ("a.tif", "CMYK", {}),
        ("a.tif", "P", {}),
        ("a.tif", "YCbCr", {"compression": "jpeg", "quality": 95}),
        ("a.tif", "RGB", {"compression": "jpeg", "quality": 95}),
        ("a.tif", "RGBA", {"compression": "tiff_lzw"}),
        ("a.png", "P", {}),
        ("a.png", "RGBA", {}),
        ("a.webp", "RGB", {"quality": 95}),
        ("a.avif", "RGB", {}),
        ("a.bmp", "RGB", {}),
        ("a.jp2", "RGB", {}),
        ("really-png.jpg", "RGB", {"format": "PNG"}),
        ("a.gif", "RGB", {"save_all": True, "append_images": [picture(2, size=COLOUR.size)]}),
        ("a.tiff", "RGB", {"save_all": True, "append_images": [picture(2)]}),
    ],
)
def test_one_colour_picture_in_many_forms(name, mode, options):
    assert distance(save(COLOUR.convert(mode), Path(name), **options), COLOUR) < 3


@pytest.mark.parametrize("factor", [16, 257])
def test_a_colour_png_keeps_all_sixteen_bits(factor):
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in RGB.astype(int) * factor)
    assert distance(write_png(Path("a.png"), *COLOUR.size, 16, 2, rows), COLOUR) < 1


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp", ".avif"])
@pytest.mark.parametrize(
    ("orientation", "stored"),
    [(3, "ROTATE_180"), (5, "TRANSPOSE"), (6, "ROTATE_90"), (8, "ROTATE_270")],
)
def test_exif_rotation(suffix, orientation, stored):
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = save(COLOUR.transpose(Image.Transpose[stored]), Path(f"a{suffix}"), exif=exif)
    assert distance(path, COLOUR) < 3
    assert decode(path, SIZE, Decoding()).original_size == (120, 160)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp"])
@pytest.mark.parametrize(
    "exif",
    [
        b"not a header",
        b"II*\0",
        b"II*\0\xff\xff\xff\x7f",
        b"II*\0\x08\0\0\0\x01\0\x12\x01\x02\0\x03\0\0\0up\0\0\0\0\0\0",
    ],
)
def test_bad_exif_does_not_spoil_good_pixels(suffix, exif):
    path = save(COLOUR, Path(f"a{suffix}"), exif=b"Exif\0\0" + exif, dpi=(72, 72), quality=95)
    assert distance(path, COLOUR) < 3


def drawing(*inks):
    """A stroke in each ink, on transparency."""
    image = Image.new("RGBA", (96, 96))
    for index, ink in enumerate(inks):
        ImageDraw.Draw(image).rectangle((8, 10 + 30 * index, 88, 14 + 30 * index), ink)
    return image


@pytest.mark.parametrize("suffix", [".png", ".tif", ".gif"])
@pytest.mark.parametrize(
    "inks", [["black"], ["white"], ["ivory"], ["white", "black"], ["white", "grey", "black"]]
)
def test_a_drawing_shows_whatever_its_ink(inks, suffix):
    pixels = shown(save(drawing(*inks), Path(f"a{suffix}")), size=(96, 96))
    for index in range(len(inks)):
        assert np.abs(pixels[12 + 30 * index, 48] - pixels[0, 0]).max() > 48


def test_a_cut_out_photo_lies_on_white_though_its_fringe_is_pale():
    cut_out = Image.new("RGBA", (200, 200), (255, 0, 0, 0))
    cut_out.paste("white", (19, 39, 181, 161))
    cut_out.paste(COLOUR, (20, 40))
    assert (shown(cut_out)[0] == 255).all()


def linear_profile():
    """sRGB's primaries with a gamma of 1, in which mid-grey is stored as 55 and not 128."""
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    curve = profile.index(b"para", 132 + 12 * struct.unpack(">I", profile[128:132])[0])
    return profile[: curve + 8] + struct.pack(">HHI", 0, 0, 2**16) + profile[curve + 16 :]


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp"])
def test_a_colour_profile_is_applied(suffix):
    stored = Image.new("RGB", (16, 16), (55, 55, 55))
    path = save(stored, Path(f"a{suffix}"), icc_profile=linear_profile())
    assert shown(path) == pytest.approx(128, abs=2)
    assert shown(path, decoding_of(None, None)) == pytest.approx(55, abs=1)


def test_a_grey_profile_is_applied():
    profile = imagecodecs.cms_profile("gray", gamma=1.0)
    path = save(Image.new("L", (16, 16), 55), Path("a.png"), icc_profile=profile)
    assert shown(path) == pytest.approx(128, abs=2)


@pytest.mark.parametrize("kind", ["srgb", "gray", "damaged"])
def test_a_profile_that_is_plain_or_unusable_changes_nothing(kind):
    profile = b"no profile" * 20 if kind == "damaged" else imagecodecs.cms_profile(kind)
    assert distance(save(COLOUR, Path("a.png"), icc_profile=profile), COLOUR) == 0


def test_heic_is_never_read_from_its_thumbnail():
    heic = pillow_heif.from_pillow(COLOUR)
    heic.save("plain.heic", quality=90)
    heic.info["thumbnails"] = [64]
    heic.save("a.heic", quality=90)
    assert distance(Path("a.heic"), COLOUR) < 3
    assert (shown(Path("a.heic"), size=(8, 8)) == shown(Path("plain.heic"), size=(8, 8))).all()


def test_a_missing_extra_is_named(monkeypatch):
    pillow_heif.from_pillow(COLOUR).save("a.heic")
    write_dicom(GREY, bits=8)
    for module in (photos, readers):
        monkeypatch.setattr(module, "find_spec", lambda name: None)
    for name, extra in (("a.heic", "heic"), ("a.dcm", "dicom")):
        with pytest.raises(RefusedImage, match=rf"\[{extra}\]"):
            shown(Path(name))


def test_photos_need_no_other_decoder():
    paths = [str(save(COLOUR, Path(name))) for name in ("a.jpg", "a.png")]
    program = (
        "import sys, pathlib; from stackfold.data.images import decode as d\n"
        f"for p in {paths}: d.load_pixels(pathlib.Path(p), (8, 8), d.Decoding())\n"
        "print({'tifffile', 'imagecodecs', 'pydicom', 'pillow_heif'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"


@pytest.mark.parametrize(("suffix", "n_reads"), [(".jpg", 4), (".png", 1)])
def test_several_sizes_are_what_each_gives_alone(suffix, n_reads, monkeypatch):
    path = save(picture(3, size=(403, 301)), Path(f"a{suffix}"))
    sizes = [(side, side - 3) for side in (76, 8, 18, 19, 37, 38, 75, 224, 8)]
    expected = [load_pixels(path, size, Decoding()) for size in sizes]
    reads, read = [], readers.read
    monkeypatch.setattr(readers, "read", lambda *given: reads.append(given) or read(*given))
    assert all(map(np.array_equal, load_sizes(path, sizes, Decoding()), expected))
    assert len(reads) == n_reads


@pytest.mark.parametrize("side", [16_000, 100_000])
def test_a_huge_image_is_refused_from_its_header(side):
    with pytest.raises(RefusedImage, match="250 million pixels"):
        shown(write_png(Path("a.png"), side, side, 8, 0))


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp"])
@pytest.mark.parametrize("kept", [0, 0.7])
def test_a_cut_off_file_is_unreadable(suffix, kept):
    with pytest.raises(UnreadableImage) as caught:
        shown(cut_off(save(COLOUR, Path(f"a{suffix}")), kept))
    assert not isinstance(caught.value, RefusedImage)


def test_old_models_see_what_they_were_trained_on():
    old = decoding_of(None, None)
    dim = save(Image.fromarray(GREY.astype("uint16") * 16), Path("dim.png"))
    assert distance(dim, GREY, old) < 1
    assert distance(dim, GREY // 16, decoding_of(65535, 65535)) < 1
    assert (shown(drawing("white"), old) == 255).all()
    pages = [Image.fromarray(255 - GREY)]
    two = save(Image.fromarray(GREY), Path("a.tif"), save_all=True, append_images=pages)
    assert distance(two, GREY, old) == 0
    on_floats = decoding_of(None, 255)
    assert distance(GREY // 32 * 1.0, GREY // 32, on_floats) == 0
    assert distance(dim, GREY, on_floats) < 1


@needs_shared
def test_every_real_format_gives_a_picture():
    files = [file for file in FORMATS.glob("*/*") if file.suffix in IMAGE_SUFFIXES]
    assert len(files) > 60
    assert [file.name for file in files if np.ptp(shown(file)) < 30] == []


@needs_shared
@pytest.mark.parametrize(
    "pattern", ["*/Landscape_?.jpg", "*/hopper.*", "*/16bit.*", "*/bas?2c16.png"]
)
def test_real_files_of_one_picture_agree(pattern):
    files = list(FORMATS.glob(pattern))
    decoding = fitted(files)
    first, *others = (shown(file, decoding) for file in files)
    assert max(np.abs(first - other).mean() for other in others) < 4
