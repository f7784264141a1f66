from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
import pytest
from image_samples import GREY, RGB, cut_off, distance, fitted, item, shown, write_dicom
from pydicom import uid

from stackfold.data.images import dicom, refusals
from stackfold.data.images.decode import RefusedImage, UnreadableImage, looks_like_image
from stackfold.data.images.format1 import decoding_of

TWELVE = GREY.astype("uint16") * 16
STORED = GREY.astype("int16") * 2 + 1000
RESCALE = {"RescaleIntercept": -1000, "RescaleSlope": 1}
WINDOW = {"WindowCenter": 255, "WindowWidth": 510}


def table(first, entries, bits=16):
    lut = item(LUTDescriptor=[len(entries), first, bits])
    lut.add_new("LUTData", "OW", np.asarray(entries).astype(f"<u{(bits + 7) // 8}").tobytes())
    return [lut]


@pytest.mark.parametrize(
    ("values", "options"),
    [
        (GREY, {"bits": 8}),
        (TWELVE, {"bits": 12}),
        (TWELVE, {"syntax": uid.DeflatedExplicitVRLittleEndian}),
        (np.stack([TWELVE, TWELVE // 2]), {}),
        (np.stack([TWELVE, TWELVE // 2]), {"syntax": uid.DeflatedExplicitVRLittleEndian}),
        (TWELVE, {"WindowCenter": None, "WindowWidth": None, "RescaleSlope": None}),
        (TWELVE, {"WindowCenter": 0, "WindowWidth": 0}),
        (TWELVE, {"RescaleSlope": 1 / 4095, "RescaleIntercept": 0}),
        (4095 - TWELVE, {"photometric": "MONOCHROME1", "PresentationLUTShape": "INVERSE"}),
        (STORED, RESCALE | WINDOW),
        (STORED, RESCALE | {"WindowCenter": [255, 40], "WindowWidth": [510, 10]}),
        (-STORED, {"RescaleIntercept": -1000, "RescaleSlope": -1} | WINDOW),
        (STORED, {"ModalityLUTSequence": table(1000, range(511))} | WINDOW),
        (STORED, RESCALE | {"VOILUTSequence": table(0, np.arange(512) * 128)}),
        (STORED, {"VOILUTSequence": table(1000, np.arange(512) * 8)}),
        (STORED, {"VOILUTSequence": table(1000, np.arange(512) // 2, 8)}),
        (
            STORED,
            {
                "SharedFunctionalGroupsSequence": [
                    item(PixelValueTransformationSequence=[item(**RESCALE)])
                ],
                "PerFrameFunctionalGroupsSequence": [item(FrameVOILUTSequence=[item(**WINDOW)])],
            },
        ),
    ],
)
def test_one_picture_in_many_forms(values, options):
    assert distance(write_dicom(values, **options), GREY) < 1


def test_a_sigmoid_window():
    path = write_dicom(STORED, VOILUTFunction="SIGMOID", **RESCALE, **WINDOW)
    expected = 255 / (1 + np.exp(-4 * (GREY / 255 - 0.5)))
    assert distance(path, expected.round().astype("uint8")) < 1
    assert distance(path, GREY, decoding_of(None, None)) == 0


def test_padding_is_black_and_leaves_the_scale_alone():
    outside = np.arange(160) < 60
    values = np.where(outside, 20_000 + np.arange(160), TWELVE).astype("uint16")
    path = write_dicom(values, PixelPaddingValue=20_000, PixelPaddingRangeLimit=20_100)
    assert distance(path, np.where(outside, 0, GREY)) < 1


def test_scans_without_a_window_share_one_scale_in_real_units():
    first = write_dicom(STORED, **RESCALE).rename("first.dcm")
    second = write_dicom((STORED - 1000) // 2, RescaleSlope=2, RescaleIntercept=0)
    decoding = fitted([first, second])
    assert (shown(first, decoding) == shown(second, decoding)).all()
    assert np.ptp(shown(first, decoding)) > 60


def lossless(values, bits):
    options = {"colorspace": "RGB", "outcolorspace": "RGB"} if values.ndim == 3 else {}
    return imagecodecs.jpeg8_encode(values, lossless=True, bitspersample=bits, **options)


@pytest.mark.parametrize(
    ("syntax", "encode"),
    [
        (uid.JPEGLosslessSV1, lossless),
        (uid.JPEGLSLossless, lambda values, bits: imagecodecs.jpegls_encode(values)),
        (uid.JPEG2000Lossless, lambda v, bits: imagecodecs.jpeg2k_encode(v, codecformat="j2k")),
    ],
)
@pytest.mark.parametrize(
    ("values", "photometric", "bits"),
    [
        (TWELVE, "MONOCHROME2", 12),
        (TWELVE.astype("int16") - 2000, "MONOCHROME2", 16),
        (RGB, "RGB", 8),
    ],
)
def test_lossless_compression_changes_nothing(syntax, encode, values, photometric, bits):
    expected = shown(write_dicom(values, photometric, bits))
    frame = encode(values.view(f"u{values.itemsize}"), bits)
    assert (shown(write_dicom(values, photometric, bits, syntax, frame)) == expected).all()
    with pytest.raises(UnreadableImage, match="damaged"):
        shown(write_dicom(values, photometric, bits, syntax, frame[: len(frame) // 2]))


def test_a_missing_decoder_is_named():
    path = write_dicom(GREY, bits=8, syntax=uid.MPEG2MPML, frame=b"a film")
    with pytest.raises(RefusedImage, match=r"no decoder .* 'MPEG2 Main Profile"):
        shown(path)


def test_files_without_a_suffix_or_a_preamble():
    scan = pydicom.dcmread(write_dicom(TWELVE))
    assert looks_like_image(Path("a.dcm").rename("IM0001"))
    scan.preamble = None
    del scan.file_meta
    scan.save_as("bare.dcm")
    assert distance(Path("bare.dcm"), GREY) < 1


def test_a_cut_off_file_is_damaged():
    with pytest.raises(UnreadableImage, match="damaged"):
        shown(cut_off(write_dicom(TWELVE)))


def test_a_deflated_file_is_measured_before_it_is_unpacked(monkeypatch):
    path = write_dicom(np.stack([TWELVE] * 4), syntax=uid.DeflatedExplicitVRLittleEndian)
    for module in (dicom, refusals):
        monkeypatch.setattr(module, "MAX_BYTES", 2 * TWELVE.nbytes)
    with pytest.raises(RefusedImage, match="over the limit"):
        shown(path)
