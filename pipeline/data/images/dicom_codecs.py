"""A pydicom plugin that unpacks JPEG Lossless, JPEG-LS and JPEG 2000 with imagecodecs.

pydicom's own plugins for JPEG Lossless need GDCM or pylibjpeg-libjpeg, of which the second is under
the GPL. imagecodecs is there for TIFF already, and its codecs are permissively licensed.
"""

from pydicom import uid
from pydicom.pixels.decoders.base import DecodeRunner, get_decoder

_NAME = "stackfold"
_JPEG = (uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1)
_SYNTAXES = (*_JPEG, *uid.JPEGLSTransferSyntaxes, *uid.JPEG2000TransferSyntaxes)
_END_OF_IMAGE = b"\xff\xd9"


def register() -> None:
    for syntax in filter(_pydicom_knows, _SYNTAXES):
        get_decoder(syntax).add_plugin(_NAME, (__name__, "decode_frame"))


def plugin_for(syntax: uid.UID) -> str | None:
    """The plugin to ask for, so that pixels do not depend on which others are installed.

    It is empty if any will do, and None if there is none.
    """
    if not _pydicom_knows(syntax):
        return None
    return _NAME if syntax in _SYNTAXES else "pillow" if syntax == uid.JPEGBaseline8Bit else ""


def _pydicom_knows(syntax: uid.UID) -> bool:
    try:
        get_decoder(syntax)
    except NotImplementedError:
        return False
    return True


def is_available(syntax: str) -> bool:
    """pydicom asks this of each plugin."""
    return syntax in _SYNTAXES


def decode_frame(packed: bytes, runner: DecodeRunner) -> bytes:
    import imagecodecs

    # libjpeg would fill in the rest, and CharLS takes seconds to give up.
    if _END_OF_IMAGE not in packed:
        raise ValueError("the frame is cut off")
    # A codec refuses a frame that does not fit this buffer, whatever size the frame claims.
    room = bytearray(runner.rows * runner.columns * runner.samples_per_pixel * 4)
    if runner.transfer_syntax in _JPEG:
        # The same colour space on both sides leaves any conversion to pydicom.
        space = "RGB" if runner.samples_per_pixel == 3 else None
        values = imagecodecs.jpeg_decode(packed, colorspace=space, outcolorspace=space, out=room)
    elif runner.transfer_syntax in uid.JPEGLSTransferSyntaxes:
        values = imagecodecs.jpegls_decode(packed, out=room)
    else:
        values = imagecodecs.jpeg2k_decode(packed, out=room)
        if runner.photometric_interpretation in ("YBR_ICT", "YBR_RCT"):
            runner.set_option("photometric_interpretation", "RGB")
    runner.set_option("planar_configuration", 0)
    return values.astype(runner.pixel_dtype).tobytes()
