"""One picture, and ways to save it, for the tests of this folder."""

import struct
import zlib
from pathlib import Path

import numpy as np
import tifffile
from helpers import picture
from PIL import Image
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset
from pydicom.encaps import encapsulate

from stackfold.data.images.decode import load_pixels
from stackfold.data.images.fitting import fit_decoding
from stackfold.settings.pixels import PixelSettings

SIZE = (24, 32)
COLOUR = picture(1, 0, size=(160, 120))
RGB = np.asarray(COLOUR)
GREY = np.asarray(COLOUR.convert("L"))


def fitted(images, **settings):
    return fit_decoding(images, PixelSettings(**settings))


def shown(image, decoding=None, size=SIZE):
    """As a model sees it that was trained on this image alone, unless `decoding` is given."""
    return load_pixels(image, size, decoding or fitted([image])).astype(int)


def distance(image, expected, decoding=None):
    expected = Image.fromarray(expected) if isinstance(expected, np.ndarray) else expected
    reference = expected.convert("RGB").resize(SIZE[::-1], Image.Resampling.BICUBIC)
    return np.abs(shown(image, decoding) - np.asarray(reference)).mean()


def write_tiff(values, name="a.tif", **options):
    tifffile.imwrite(name, values, **options)
    return Path(name)


def write_png(path, width, height, depth, colour_type, rows=b""):
    def chunk(kind, body):
        checksum = struct.pack(">I", zlib.crc32(kind + body))
        return struct.pack(">I", len(body)) + kind + body + checksum

    header = struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0)
    chunks = chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + chunks)
    return path


def item(**tags):
    data = Dataset()
    data.update(tags)
    return data


def write_dicom(values, photometric="MONOCHROME2", bits=16, syntax=None, frame=None, **tags):
    scan = item(SOPClassUID=uid.SecondaryCaptureImageStorage, SOPInstanceUID="1.2.3")
    scan.file_meta = FileMetaDataset()
    scan.set_pixel_data(values, photometric, bits)
    scan.update(tags)
    scan.file_meta.TransferSyntaxUID = syntax or uid.ExplicitVRLittleEndian
    if frame:
        scan.PixelData = encapsulate([bytes(frame)])
    scan.save_as("a.dcm", enforce_file_format=True)
    return Path("a.dcm")


def cut_off(path, kept=0.7):
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    return path
