"""Labels many files, and keeps each answer as it comes, so that a stopped job can carry on."""

import heapq
import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, Protocol

from ..errors import count
from ..stacking.stack import Predictions
from ..tasks import Task
from ..utils.hashing import fingerprint
from ..utils.log import logger
from .predictor import OnUnreadable
from .tables import Answer, answers


class Labeller(Protocol):
    """All that a job needs of a model."""

    @property
    def classes(self) -> tuple[str, ...]: ...

    @property
    def task(self) -> Task: ...

    @property
    def identity(self) -> str:
        """Changes whenever the answers would."""

    def answers(
        self, images: Sequence[Path], on_unreadable: OnUnreadable, coverage: float | None
    ) -> Iterator[tuple[list[int], Predictions]]:
        """Blocks of the readable images' positions, in order, with their predictions."""


def label_files(
    labeller: Labeller,
    files: Sequence[str],
    journal: BinaryIO,
    on_unreadable: OnUnreadable,
    coverage: float | None = None,
) -> Iterator[tuple[int, Answer]]:
    """The position and the answer of each readable file, in order.

    `journal` is open to read and to append. It has a line for each answer, under a key of the model
    and the file, so a file that was added or changed in between is labelled anew.
    """
    identity, offsets = (labeller.identity, coverage), _index(journal)

    def key(position: int) -> str:
        with suppress(OSError, ValueError):
            state = (path := Path(files[position])).stat()
            return fingerprint([identity, str(path.absolute()), state.st_size, state.st_mtime_ns])
        return ""  # Decoding fails too, and gives the reason.

    saved = {n: at for n in range(len(files)) if offsets and (at := offsets.get(key(n)))}
    todo = [position for position in range(len(files)) if position not in saved]
    if saved:
        logger.info(f"Carrying on after {count(len(saved), 'image')} of {len(files):,}.")

    def read() -> Iterator[tuple[int, Answer]]:
        for position, offset in saved.items():
            journal.seek(offset)
            yield position, Answer(*json.loads(journal.readline())[1:])

    def compute() -> Iterator[tuple[int, Answer]]:
        paths = _Paths([files[position] for position in todo])
        for block, found in labeller.answers(paths, on_unreadable, coverage):
            new = dict(zip((todo[n] for n in block), answers(found, labeller.classes), strict=True))
            # A line that a crash cut short must not run into the next.
            lines = ["", *(json.dumps([key(n), *answer]) for n, answer in new.items()), ""]
            journal.seek(0, 2)
            journal.write("\n".join(lines).encode())
            journal.flush()
            yield from new.items()

    return heapq.merge(read(), compute())


def _index(journal: BinaryIO) -> dict[str, int]:
    """Where each whole line starts, by its key."""
    offsets, offset = {}, journal.seek(0)
    for line in journal:
        with suppress(ValueError):
            offsets[json.loads(line)[0]] = offset
        offset += len(line)
    offsets.pop("", None)  # Of files that were gone by the time of their answer.
    return offsets


@dataclass(frozen=True)
class _Paths(Sequence[Path]):
    """A `Path` takes several times the memory of its text, so each is made only when it is read."""

    files: Sequence[str]

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: Any) -> Any:
        found = self.files[index]
        return Path(found) if isinstance(found, str) else [Path(file) for file in found]
