"""How a run reads its data: the role of each folder and field. It is decided once, and saved."""

from typing import NamedTuple

from pydantic import BaseModel, ConfigDict

from ..errors import StackfoldError, some
from ..tasks import SINGLE, SavedTask
from .dataset import TEST, TRAIN, VALIDATION

#: An image's path from the data's root, without the file's name.
Folder = tuple[str, ...]
#: For each field that has a role, what its values stand for.
Meanings = dict[str, dict[str, str]]


class Misfit(StackfoldError):
    """The data is not as the roles expect it."""


class Place(NamedTuple):
    """What its folders say of an image."""

    split: str
    levels: Folder
    #: The folder that is no class, if the image lies in one.
    left_out: str


class _Saved(BaseModel):
    model_config = ConfigDict(frozen=True)


class FolderRoles(_Saved):
    """Each folder goes by its `folder_key`. Any that is not named here makes a level."""

    splits: dict[str, str] = {}
    #: The class in a split's name, such as that of train_cat/.
    classes: dict[str, str] = {}
    packaging: tuple[str, ...] = ()
    left_out: tuple[str, ...] = ()

    def place(self, folder: Folder) -> Place:
        splits, levels = list[str](), list[str]()
        for depth, name in enumerate(folder):
            if (key := folder_key(depth, name)) in self.left_out:
                return Place(most_held_out(*splits), tuple(levels), name)
            if key in self.splits:
                splits.append(self.splits[key])
                levels += [self.classes[key]] if key in self.classes else []
            elif key not in self.packaging:
                levels.append(name)
        return Place(most_held_out(*splits), tuple(levels), "")


class LabelRoles(_Saved):
    #: Where the labels are, in words.
    source: str
    #: The first of these fields that has a value gives the label. Most values stand for themselves.
    fields: Meanings = {}
    #: Or a 0/1 column for each class, with the cell besides 0 that means absent in it.
    ticks: dict[str, str] = {}
    task: SavedTask = SINGLE
    #: The pattern that parts a cell's labels, and whether a blank cell says that there is none.
    separator: str | None = None
    blank_is_none: bool = False
    #: Those that the data had when this was decided.
    classes: tuple[str, ...] = ()

    @property
    def names(self) -> list[str]:
        """Those of the fields."""
        return list(self.ticks or self.fields)


class Roles(_Saved):
    #: That of the table which --data names.
    image_column: str
    #: The further tables, each with its column of images, in sets such as train.csv and test.csv.
    tables: tuple[dict[str, str], ...]
    folders: FolderRoles
    labels: LabelRoles
    #: An image is in the most held-out split that any of these fields gives it.
    split: Meanings
    split_source: str
    fold: str

    def __str__(self) -> str:
        blank = [name for name, absent in self.labels.ticks.items() if not absent]
        lines = {
            "Images": self.image_column and f"the column '{self.image_column}'",
            "Tables": some(f"{name} (by '{c}')" for s in self.tables for name, c in s.items()),
            "Labels": self.labels.source,
            "Blanks": blank and f"mean absent in {some(blank)}",
            "Split": self.split_source or "drawn by stackfold",
            "Folds": self.fold and f"the column '{self.fold}'",
            "Unused": some(f"{key}/" for key in self.folders.left_out if not self.image_column),
        }
        return "\n".join(f"{role + ':':8}{text}" for role, text in lines.items() if text)


def folder_key(depth: int, name: str) -> str:
    """'*/train' stands for every folder train/ that lies one level down."""
    return "*/" * depth + name


def most_held_out(*splits: str) -> str:
    return next((split for split in (TEST, VALIDATION, TRAIN) if split in splits), "")
