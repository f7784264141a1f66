"""The work of `predict`: from a list of images to a table, and to copies in folders."""

import os
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..errors import StackfoldError, count
from ..inference import tables
from ..inference.labelling import Labeller, label_files
from ..inference.predictor import OnUnreadable
from ..inference.sorting import Sorter
from ..inference.tables import Answer
from ..inference.tally import Tally
from ..stacking.pooling import Groups
from ..stacking.stack import Stack
from ..store.files import DRAFT_SUFFIX, PRIVATE, as_text, change, write_csv, write_rows
from ..utils.hashing import fingerprint
from ..utils.log import logger


class Image(NamedTuple):
    """As text, which keeps a long list small."""

    id: str
    file: str
    group: str


#: One image, or those of a group, with their answer.
Case = tuple[list[Image], Answer]


@dataclass(frozen=True)
class Job:
    """Its journal lies beside its results, and a file gets its name only once it is whole."""

    labeller: Labeller
    images: Sequence[Image]
    coverage: float | None
    #: The stack that gives one answer for each group, if that is asked for.
    pooling: Stack | None
    #: Standard output stands in for no `out`.
    out: Path | None
    sort_into: Path | None

    @property
    def table_file(self) -> Path | None:
        """`out`, unless that is a pipe or a device."""
        out = self.out
        return out.resolve() if out and (out.is_file() or not out.exists()) else None

    def run(self, tally: Tally, on_unreadable: OnUnreadable) -> None:
        labeller, target, sorter, work = self.labeller, self.table_file, None, None
        with ExitStack() as opened:
            if self.sort_into:
                make_output_folder(self.sort_into)
                work = opened.enter_context(_unfinished(self.sort_into, ""))
                sorter = Sorter(self.sort_into, work / "copy", labeller.classes, labeller.task)
            if target:
                work = opened.enter_context(_unfinished(target.parent, target.name))
            journal = (work / "answers" if work else Path(os.devnull)).open("a+b")
            files = [image.file for image in self.images]
            found = label_files(
                labeller, files, opened.enter_context(journal), on_unreadable, self.coverage
            )
            cases = (([self.images[n]], tally.measured(answer)) for n, answer in found)
            rows = tables.with_header(self._rows(cases, tally, sorter))
            if target and work:
                write_csv(work / "table", rows)
                change(target, lambda: (work / "table").replace(target))
            elif self.out:
                write_rows(opened.enter_context(as_text(self.out.open("wb"))), rows)
            else:
                write_rows(sys.stdout, rows)
                sys.stdout.flush()  # Before the summary, on standard error.
            if sorter and (others := sorter.count_others()):
                logger.warning(
                    f"{self.sort_into} also holds {count(others, 'other file')} from before. If "
                    "another model sorted the same images, some now lie under two labels."
                )

    def _rows(
        self, cases: Iterable[Case], tally: Tally, sorter: Sorter | None
    ) -> Iterator[dict[str, object]]:
        classes = self.labeller.classes
        for images, answer in _pooled(self.pooling, cases) if self.pooling else cases:
            tally.count(answer)
            if sorter:
                for image in images:
                    sorter.add(Path(image.file), answer)
            if self.pooling:
                name = images[0].group or images[0].id
                yield {"group": name, **tables.cells(answer, classes, images=len(images))}
            else:
                yield {"image": images[0].id, **tables.cells(answer, classes)}
        if not tally.size:
            raise StackfoldError("No image could be read, as listed above.")


@contextmanager
def _unfinished(parent: Path, name: str) -> Iterator[Path]:
    """A hidden folder, for one job at a time. It stays if the job fails with answers in it."""
    from filelock import FileLock, Timeout

    work = parent / f".stackfold-{fingerprint(name)[:12]}{DRAFT_SUFFIX}"
    work.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(work / "lock", timeout=0):
            yield work
    except Timeout as error:
        raise StackfoldError(f"Another command is writing {parent / name}. Let it end.") from error
    except StackfoldError:
        if not ((journal := work / "answers").exists() and journal.stat().st_size):
            shutil.rmtree(work, ignore_errors=True)
        raise
    shutil.rmtree(work, ignore_errors=True)


def make_output_folder(folder: Path) -> None:
    """The mark keeps a new folder from being read as part of the data around it."""
    if not folder.exists():
        folder.mkdir(parents=True)
        (folder / PRIVATE).touch()


def _pooled(stack: Stack, cases: Iterable[Case]) -> Iterator[Case]:
    """One answer for each group. An image without a group stands alone."""
    if stack.record.pooling is None:
        logger.warning(
            "The model was not trained on groups with one label each, so the groups' probabilities "
            "are the plain average of their images' logits, and are not calibrated."
        )
    if not (found := [(i, np.array(a.probabilities), a.unfamiliar) for (i,), a in cases]):
        return
    images, probabilities, flags = zip(*found, strict=True)
    groups = Groups.named([image.group for image in images])
    pooled = stack.pool(np.array(probabilities), None if None in flags else np.array(flags), groups)
    by_group: list[list[Image]] = [[] for _ in groups.first]
    for image, group in zip(images, groups.index, strict=True):
        by_group[group].append(image)
    yield from zip(by_group, tables.answers(pooled, stack.classes), strict=True)
