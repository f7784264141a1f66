"""Work on several cores."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import islice
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


@cache
def n_cores() -> int:
    """The cores that this process may use, by its affinity and by a container's CPU quota."""
    import joblib

    return int(joblib.cpu_count())


def in_threads(
    work: Callable[[Item], Result], items: Iterable[Item], max_workers: int = 8
) -> Iterator[Result]:
    """`map` on several cores, which never runs far ahead of its consumer."""
    workers, remaining = min(n_cores(), max_workers), iter(items)
    with ThreadPoolExecutor(workers) as pool:
        while block := list(islice(remaining, 16 * workers)):
            yield from pool.map(work, block)


def prefetched(items: Iterator[Item]) -> Iterator[Item]:
    """The same items, each made in another thread while the one before it is in use."""
    with ThreadPoolExecutor(1) as pool:
        upcoming = pool.submit(list, islice(items, 1))
        while ready := upcoming.result():
            upcoming = pool.submit(list, islice(items, 1))
            yield ready[0]
