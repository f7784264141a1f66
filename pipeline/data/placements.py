"""Where each image of a run lies, so that it stays there when the data changes."""

from collections.abc import Iterable
from typing import Self

from pydantic import BaseModel, ConfigDict

from ..settings.splits import SplitSettings
from .dataset import Sample


class Placement(BaseModel):
    model_config = ConfigDict(frozen=True)

    id: str
    digest: str
    #: None for an image of the test set.
    fold: int | None


class Placements(BaseModel):
    """The split and fold of every image that a run has ever held."""

    model_config = ConfigDict(frozen=True)

    images: tuple[Placement, ...]
    test_size: float | None

    @classmethod
    def of(cls, samples: Iterable[Sample], settings: SplitSettings) -> Self:
        """From a run's saved samples, and the settings that they were split under."""
        images = tuple(Placement(id=s.id, digest=s.digest, fold=s.fold) for s in samples)
        return cls(images=images, test_size=settings.test_size)
