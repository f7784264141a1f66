"""Where each image of a run lies, so that it stays there when the data changes."""

from collections.abc import Iterable
from typing import Self

from pydantic import BaseModel, ConfigDict

from ..settings.splits import DEFAULT_TEST_SIZE, SplitSettings
from .dataset import Sample


class Placement(BaseModel):
    """One image's place, and what the image was last known by."""

    model_config = ConfigDict(frozen=True)

    id: str
    digest: str
    #: In hexadecimal. It finds the image after it was both renamed and re-encoded.
    sketch: str = ""
    #: The label with which it was placed. Later corrections have no say in the groups.
    label: str
    #: None for an image of the test set.
    fold: int | None


class Placements(BaseModel):
    """The place of every image that a run has ever held, and how the split was made.

    Example:
        checked = check_and_split(rows, settings, decoding, True)
        text = checked.placements.model_dump_json()
        check_and_split(new_rows, settings, decoding, True, Placements.model_validate_json(text))
    """

    model_config = ConfigDict(frozen=True)

    #: In the order in which the images came to the run.
    images: tuple[Placement, ...]
    test_size: float
    seed: int

    @classmethod
    def of(cls, samples: Iterable[Sample], settings: SplitSettings) -> Self:
        """From a run's samples, whose digests may be empty, and the settings that split them."""
        images = tuple(
            Placement(id=s.id, digest=s.digest, label=s.label, fold=s.fold) for s in samples
        )
        has_test_set = any(image.fold is None for image in images)
        test_size = (settings.test_size or DEFAULT_TEST_SIZE) if has_test_set else 0
        return cls(images=images, test_size=test_size, seed=settings.seed)

    @property
    def n_folds(self) -> int:
        return 1 + max(image.fold or 0 for image in self.images)
