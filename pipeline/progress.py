"""Everything written to standard error: notes, warnings and progress bars."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from tqdm import tqdm

_BAR = "{desc}: |{bar:20}| {percentage:.0f}% of {total:,} {unit}, {remaining} left"


def say(message: str) -> None:
    tqdm.write(message, file=sys.stderr)


def warn(message: str) -> None:
    say(f"Warning: {message}")


class _LoggedBar(tqdm):  # type: ignore[type-arg]
    """Whole lines, for when standard error is a file."""

    def display(self, msg: str | None = None, pos: int | None = None) -> bool:
        if msg is None and self.n < (self.total or 0):
            print(self, file=sys.stderr, flush=True)
        return False


def bar(title: str, total: int, unit: str) -> "tqdm[NoReturn]":
    """A bar with the time left. It stays hidden for short work, and updates rarely in a log."""
    kind, interval = (tqdm, 0.3) if sys.stderr.isatty() else (_LoggedBar, 20.0)
    return kind(
        desc=title,
        total=total,
        unit=unit,
        bar_format=_BAR,
        mininterval=interval,
        miniters=0,
        delay=1,
        smoothing=0.1,
        leave=False,
    )


@contextmanager
def native_logs_hidden() -> Iterator[None]:
    """Discard standard error. TensorFlow logs from C++ before it reads its log level."""
    sys.stderr.flush()
    terminal = os.dup(2)
    sink = os.open(os.devnull, os.O_WRONLY)
    os.dup2(sink, 2)
    try:
        yield
    finally:
        sys.stderr.flush()
        os.dup2(terminal, 2)
        os.close(sink)
        os.close(terminal)
