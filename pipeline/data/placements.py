"""Where each image of a run lies, so that it stays there when the data changes."""

from collections.abc import Iterable, Sequence
from typing import Self

from pydantic import BaseModel, ConfigDict

from ..settings.splits import DEFAULT_TEST_SIZE, SplitSettings
from .dataset import Sample
from .identity import Picture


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

    def pictures(self) -> list[Picture]:
        return [Picture(place.id, place.digest, place.sketch) for place in self.images]

    def updated(
        self, samples: Sequence[Sample], sketches: Iterable[str], found: Iterable[int]
    ) -> Self:
        """With the samples, whose positions in `images` are `found`, or -1 if they are new."""
        images = list(self.images)
        for s, sketch, position in zip(samples, sketches, found, strict=True):
            label = images[position].label if position >= 0 else s.label
            place = Placement(id=s.id, digest=s.digest, sketch=sketch, label=label, fold=s.fold)
            if position >= 0:
                images[position] = place
            else:
                images.append(place)
        return self.model_copy(update={"images": tuple(images)})

    @property
    def n_folds(self) -> int:
        return 1 + max(image.fold or 0 for image in self.images)
