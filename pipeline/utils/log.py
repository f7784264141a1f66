"""Messages and progress bars. All go through the logger `stackfold`, which can silence them."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from tqdm import tqdm

_BAR = "{desc}: |{bar:20}| {percentage:.0f}% of {total:,} {unit}, {remaining} left"


class _Terminal(logging.Handler):
    """Writes to standard error, unless the program has set up logging of its own."""

    def emit(self, record: logging.LogRecord) -> None:
        if not (logger.propagate and logging.root.handlers):
            prefix = "" if record.levelno <= logging.INFO else f"{record.levelname.title()}: "
            # On a terminal, tqdm moves any bar out of the way.
            write = tqdm.write if sys.stderr.isatty() else print
            write(prefix + record.getMessage(), file=sys.stderr)


logger = logging.getLogger("stackfold")
logger.addHandler(_Terminal())
logger.setLevel(logger.level or logging.INFO)


@contextmanager
def logging_to_terminal() -> Iterator[None]:
    """For the command line, whose messages must not follow a library's logging set-up."""
    before, logger.propagate = logger.propagate, False
    try:
        yield
    finally:
        logger.propagate = before


@contextmanager
def recorded_warnings() -> Iterator[list[str]]:
    """The list fills with the warnings that are logged meanwhile."""
    messages: list[str] = []

    def record(entry: logging.LogRecord) -> bool:
        if entry.levelno == logging.WARNING:
            messages.append(entry.getMessage())
        return True

    logger.addFilter(record)
    try:
        yield messages
    finally:
        logger.removeFilter(record)


class _LoggedBar(tqdm):  # type: ignore[type-arg]
    """Whole lines, for when standard error is a file or the logger is silenced."""

    def display(self, msg: str | None = None, pos: int | None = None) -> bool:
        if msg is None and self.n < (self.total or 0):
            logger.info(str(self))
        return False


def progress_bar(title: str, total: int, unit: str) -> "tqdm[NoReturn]":
    """A bar with the time left. It stays hidden for short work, and updates rarely in a log."""
    is_live = sys.stderr.isatty() and logger.isEnabledFor(logging.INFO)
    kind, interval = (tqdm, 0.3) if is_live else (_LoggedBar, 20.0)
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
