"""The names that people give to splits, folders and files, in the form that is compared."""

import re
import unicodedata
from fnmatch import fnmatchcase
from functools import lru_cache

from ...settings.data import DataSettings
from ..dataset import TEST, TRAIN, VALIDATION

_SPLITS = {
    TRAIN: "train|training|trainval",
    VALIDATION: "val|valid|validation|validate|dev",
    TEST: "test|testing|holdout|heldout|eval|evaluation",
}
_COLUMNS = {
    "image": (
        "image",
        "path|filepath|imagepath|imgpath",
        "file|filename|fname|imagefile|imagefilename|imagename|imgname|img|photo|picture|images",
        "imageid|imgid|fileid|photoid|idcode",
        "id",
        "name",
    ),
    "label": (
        "label",
        "labels|labelname|class|classname|category|target|diagnosis|dx|species|breed",
        "classid|labelid|categoryid|y",
        "choices?|tags?|annotations?|findings?|.+labels?|disease|defect|condition",
    ),
    "fold": ("fold", "kfold|cvfold|foldid"),
}
_UNLABELLED = (
    "(seg|single|to|for)?(pred|predict|predictions?|inference)|to(label|sort|annotate|classify)|"
    "(no|needs?|without)(label|tag)s?|needs?labell?ing|"
    "(un|not|notyet|tobe)(labell?ed|tagged|annotated|sorted|classified|sup|supervised)"
)
_LABELLED = (
    "data|dataset|classes|(with|has)labels|"
    "(hand|already)?(labell?ed|tagged|annotated|sorted|classified)"
)
_ANY_IMAGES = "images?|imgs|photos|pictures|pics|files|samples|set|data|dataset|pool|test|these"

#: What annotation masks, and their folders, are called.
MASK_WORDS = (
    "masks?|seg|segs|segmentations?|gt|ground[ _-]?truths?|labels?|annotations?|anno|trimaps?"
)
#: What one or more images of the same subject are called. Such names are rarely classes.
VIEW_WORDS = (
    "left|right|front|frontal|back|rear|top|bottom|side|lateral|axial|coronal|sagittal|"
    "colou?r|rgb|gr[ae]y(scale)?|segmented|raw|orig(inals?)?|aug(mented)?|resized|cropped|crops|"
    "(pre)?processed|thumb(nail)?s|jpe?g|png|tiff?|dicom|frames"
)


def tidy(text: str) -> str:
    """Without outer spaces, and with accents composed: macOS stores them apart."""
    return unicodedata.normalize("NFC", text).strip().strip("\u200b\ufeff\0").strip()


def squeezed(text: str) -> str:
    """'Image ID', 'image_id' and 'imageId' are one name."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", text).casefold())


def words(name: str) -> list[str]:
    """'PublicTest2' is made of 'public', 'test' and '2'."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"\b(h[eo]ld)[ _-](out)", r"\1\2", spaced))


@lru_cache(maxsize=4096)
def split_named(name: str) -> str:
    """The split that this is a usual name of, such as 'Training' or 'test_set'. Else empty."""
    for split, names in _SPLITS.items():
        if re.fullmatch(f"(seg)?({names})(set|data|dataset|images)?", squeezed(name)):
            return split
    return ""


@lru_cache(maxsize=4096)
def split_mentioned(name: str) -> str:
    """The split that a name such as 'pets_train' or 'test1' speaks of. Else empty."""
    if split := split_named(name):
        return split
    mentioned = {split_named(word) for word in words(name)} - {""}
    # trainval and train_val are for training, and test_train/ is the test set of the class train.
    return next((s for s in (TEST, TRAIN, VALIDATION) if s in mentioned), "")


def split_of_table(name: str) -> str:
    """The split that train.csv or valid/_classes.csv is for."""
    return next(filter(None, map(split_mentioned, reversed(name.split("/")))), "")


def without_split(name: str) -> str:
    """'train_cat' without its split is 'cat'. Empty if the name does not have both."""
    for word in re.finditer(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name):
        if (
            split_named(word[0])
            and not split_named(name)
            and split_named(word[0]) == split_mentioned(name)
        ):
            return (name[: word.start()] + name[word.end() :].lstrip(" _.-")).strip(" _.-")
    return ""


def usual_rank(role: str, header: str) -> int | None:
    """How usual a name this is for the column of images, labels or folds. 0 is the most usual."""
    name = squeezed(header)
    return next((n for n, names in enumerate(_COLUMNS[role]) if re.fullmatch(names, name)), None)


def is_filler(label: str) -> bool:
    """Whether a label may only stand in for a hidden one."""
    is_named = squeezed(label) in ("", "all", "unknown", "none", "dummy", "test", "hidden")
    return is_named or means_unlabelled(label) or means_images(label) or label in ("-1", "-1.0")


def means_unlabelled(name: str) -> bool:
    pattern = rf"({_ANY_IMAGES})?({_UNLABELLED})({_ANY_IMAGES})?\d*"
    return bool(re.fullmatch(pattern, squeezed(name)))


def means_labelled(name: str) -> bool:
    """Whether a folder's name says that its images have labels, but not which."""
    return bool(re.fullmatch(f"({_LABELLED})({_ANY_IMAGES})?", squeezed(name)))


def means_images(name: str) -> bool:
    """Whether a folder's name says only that images are in it."""
    return bool(re.fullmatch("(all|jpeg)?(images|imgs?)", squeezed(name)))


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
