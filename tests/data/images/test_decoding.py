import struct
import zlib
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
from helpers import SHARED, needs_shared, picture, save
from PIL import Image
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.uid import ExplicitVRLittleEndian, SecondaryCaptureImageStorage, generate_uid

from stackfold.data.images import decode
from stackfold.data.images.decode import Decoding, RefusedImage, UnreadableImage, load_pixels
from stackfold.data.sources.folders import image_files

SIZE = (24, 32)
COLOUR = picture(1, 0, size=(160, 120))
GREY = np.asarray(COLOUR.convert("L"))
FORMATS = SHARED / "formats"


def distance(path, expected):
    reference = np.asarray(expected.convert("RGB").resize(SIZE[::-1], Image.Resampling.BICUBIC))
    return np.abs(load_pixels(path, SIZE, Decoding()).astype(int) - reference).mean()


def write_png(path, width, height, depth, colour_type, rows=b""):
    def chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    header = struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0)
    chunks = chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + chunks)
    return path


def write_dicom(path, values, photometric, bits, **tags):
    scan = Dataset()
    scan.file_meta = FileMetaDataset()
    scan.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    scan.SOPClassUID, scan.SOPInstanceUID = SecondaryCaptureImageStorage, generate_uid()
    scan.set_pixel_data(values, photometric, bits)
    scan.update(tags)
    scan.save_as(path, enforce_file_format=True)
    return path


@pytest.mark.parametrize(
    ("name", "mode", "options"),
    [
        ("a.jpg", "CMYK", {}),
        ("a.tif", "CMYK", {}),
        ("a.png", "P", {}),
        ("a.png", "RGBA", {}),
        ("a.webp", "RGB", {"quality": 95}),
        ("a.avif", "RGB", {}),
        ("a.bmp", "RGB", {}),
        ("really-png.jpg", "RGB", {"format": "PNG"}),
        ("a.gif", "RGB", {"save_all": True, "append_images": [picture(2, size=COLOUR.size)]}),
        ("a.tiff", "RGB", {"save_all": True, "append_images": [picture(2)]}),
    ],
)
def test_one_colour_picture_in_many_forms(name, mode, options):
    assert distance(save(COLOUR.convert(mode), Path(name), **options), COLOUR) < 3


@pytest.mark.parametrize(
    "values",
    [
        GREY.astype("uint16") * 257,
        GREY.astype("uint16") * 16,
        GREY.astype("uint16"),
        GREY.astype("int32") * 257,
        GREY.astype("float32") / 255,
        GREY.astype("float32"),
        np.where(GREY[0, 0] == GREY, np.nan, GREY / 255).astype("float32"),
    ],
    ids=["16-bit", "12-bit", "8-in-16", "32-bit", "float-1", "float-255", "nan"],
)
def test_one_grey_picture_at_many_depths(values):
    assert distance(save(Image.fromarray(values), Path("a.tif")), Image.fromarray(GREY)) < 2


@pytest.mark.parametrize("factor", [16, 257])
def test_deep_colour(factor):
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in np.asarray(COLOUR, int) * factor)
    assert distance(write_png(Path("a.png"), *COLOUR.size, 16, 2, rows), COLOUR) < 1


def test_a_white_level_keeps_a_dark_picture_dark():
    path = save(Image.fromarray(np.full((8, 8), 2570, "uint16")), Path("a.png"))
    assert (load_pixels(path, SIZE, Decoding(white=65535)) == 10).all()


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
    assert decode.decode(path, SIZE, Decoding()).original_size == (120, 160)


def test_what_hides_under_transparency_is_white():
    hidden = COLOUR.copy()
    hidden.putalpha(0)
    assert (load_pixels(save(hidden, Path("a.png")), SIZE, Decoding()) == 255).all()


def test_heic():
    pillow_heif.from_pillow(COLOUR).save("a.heic", quality=95)
    assert distance(Path("a.heic"), COLOUR) < 3


@pytest.mark.parametrize(
    ("values", "photometric", "bits", "tags"),
    [
        (GREY.astype("uint16") * 16, "MONOCHROME2", 12, {}),
        (4095 - GREY.astype("uint16") * 16, "MONOCHROME1", 12, {}),
        (GREY.astype("uint16") * 257, "MONOCHROME2", 16, {}),
        (
            GREY.astype("int16") * 2 + 1000,
            "MONOCHROME2",
            16,
            {"RescaleIntercept": -1000, "RescaleSlope": 1, "WindowCenter": 255, "WindowWidth": 510},
        ),
    ],
)
def test_dicom(values, photometric, bits, tags):
    path = write_dicom(Path("IM0001"), values, photometric, bits, **tags)
    assert list(image_files(Path())) == [path]
    assert distance(path, Image.fromarray(GREY)) < 1


def test_a_missing_extra_is_named(monkeypatch):
    pillow_heif.from_pillow(COLOUR).save("a.heic")
    write_dicom(Path("a.dcm"), GREY, "MONOCHROME2", 8)
    monkeypatch.setattr(decode, "find_spec", lambda name: None)
    monkeypatch.setattr(decode, "_pillow_formats", lambda: ("JPEG", "AVIF"))
    for name, extra in (("a.heic", "heic"), ("a.dcm", "dicom")):
        with pytest.raises(RefusedImage, match=rf"pip install \"\.\[{extra}\]"):
            load_pixels(Path(name), SIZE, Decoding())


@pytest.mark.parametrize("side", [16_000, 100_000])
def test_a_huge_image_is_refused_from_its_header(side):
    with pytest.raises(RefusedImage, match="250 million pixels"):
        load_pixels(write_png(Path("a.png"), side, side, 8, 0), SIZE, Decoding())


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp"])
@pytest.mark.parametrize("kept", [0, 0.7])
def test_a_cut_off_file_is_unreadable(suffix, kept):
    path = save(COLOUR, Path(f"a{suffix}"))
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(UnreadableImage):
        load_pixels(path, SIZE, Decoding())


@needs_shared
def test_every_real_format_gives_a_picture():
    files = list(image_files(FORMATS))
    assert len(files) > 60
    assert [file.name for file in files if np.ptp(load_pixels(file, SIZE, Decoding())) < 5] == []


@needs_shared
@pytest.mark.parametrize(
    "pattern", ["*/Landscape_?.jpg", "*/hopper.*", "*/16bit.*", "*/bas?2c16.png"]
)
def test_real_files_of_one_picture_agree(pattern):
    first, *others = (
        load_pixels(file, SIZE, Decoding()).astype(int) for file in FORMATS.glob(pattern)
    )
    assert max(np.abs(first - other).mean() for other in others) < 4
