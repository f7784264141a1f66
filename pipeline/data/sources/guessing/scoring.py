"""The scorer: the best proposal for a role is taken, and where two are equal the run stops."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import TypeVar

from ....errors import StackfoldError
from ..field_table import Cells, Field
from ..reading import STRAY_SHARE


class Score(IntEnum):
    #: Taken only when the user asks for it.
    UNLIKELY = 0
    #: Taken if there is nothing else, as a single class is, which can only be scored.
    LAST_RESORT = 1
    POSSIBLE = 2
    LIKELY = 3


@dataclass(frozen=True, eq=False)
class Proposal:
    """One way to fill a role."""

    field: Field
    #: The label or the split that it gives each image.
    values: Cells
    score: Score
    #: The flags that pick it, and what it is in words.
    flags: str
    description: str

    def pairs(self, other: "Proposal") -> set[tuple[str, str]]:
        """What the two say of the images of which both speak."""
        return {(value, other.values[n]) for n, value in self.values.items() if n in other.values}


_P = TypeVar("_P", bound=Proposal)


def best(proposals: Sequence[_P], agree: Callable[[_P, _P], bool], doubt: str) -> list[_P]:
    """Those with the highest score. If any two of them disagree, the run stops with `doubt`."""
    highest = max((proposal.score for proposal in proposals), default=None)
    found = [proposal for proposal in proposals if proposal.score == highest]
    if not all(agree(one, other) for n, one in enumerate(found) for other in found[:n]):
        raise StackfoldError(f"{doubt} Choose one:{offer(found)}")
    return found


def offer(proposals: Sequence[Proposal]) -> str:
    """The end of a message: each proposal, under the flags that pick it."""
    return "".join(f"\n  {p.flags}: {p.description}" for p in proposals[:8])


def is_most(marks: Iterable[object]) -> bool:
    found = list(map(bool, marks))
    return 2 * sum(found) > len(found)


def is_nearly_all(part: int, whole: int) -> bool:
    return part >= (1 - STRAY_SHARE) * whole
