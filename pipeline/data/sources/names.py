"""The names that people give to splits and files, in the form that is compared."""

import re
import unicodedata
from fnmatch import fnmatchcase

from ...settings.data import DataSettings
from ..dataset import TEST, TRAIN, VALIDATION

_SPLITS = {
    TRAIN: "train|training",
    VALIDATION: "val|valid|validation|validate|dev",
    TEST: "test|testing|holdout|eval|evaluation",
}


def tidy(text: str) -> str:
    """Without outer spaces, and with accents composed: macOS stores them apart."""
    return unicodedata.normalize("NFC", text).strip().strip("\u200b\ufeff").strip()


def squeezed(text: str) -> str:
    """'Image ID', 'image_id' and 'imageId' are one name."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", text).casefold())


def split_named(name: str) -> str | None:
    for split, words in _SPLITS.items():
        if re.fullmatch(f"(seg)?({words})(set|data|dataset|images)?", squeezed(name)):
            return split
    return None


def filtered_out(settings: DataSettings, *paths: str) -> str:
    """Why the patterns leave out an image that goes by these paths. Empty if they keep it."""

    def matches(pattern: str) -> bool:
        # A pattern may match a file's name, a folder on its way, or any stretch of its path.
        glob = "*/" + tidy(pattern).replace("\\", "/").removeprefix("./").strip("/") + "/*"
        wholes = ("/" + tidy(path).replace("\\", "/") + "/" for path in paths)
        return any(fnmatchcase(whole.casefold(), glob.casefold()) for whole in wholes)

    if settings.include and not any(map(matches, settings.include)):
        return "matches no include pattern"
    return next((f"matches the exclude pattern {p}" for p in settings.exclude if matches(p)), "")
