"""Process-wide settings for fitting, while several threads fit at once."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager


def one_blas_thread() -> AbstractContextManager[object]:
    """Limit the native libraries to one thread, since their number changes a fit's rounding.

    Some libraries have one limit for the whole process. So whoever fits in several threads holds
    this around them all, and a fit that ends first cannot lift the limit for the others.
    """
    from threadpoolctl import threadpool_limits

    return threadpool_limits(1)


class _NoWarnings:
    """Silences warnings from when the first thread enters until the last has left.

    With a `catch_warnings` in each thread, the last to leave would restore another's filters.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._stack = ExitStack()
        self._holders = 0

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if not self._holders:
                self._stack.enter_context(warnings.catch_warnings(action="ignore"))
            self._holders += 1
        try:
            yield
        finally:
            with self._lock:
                self._holders -= 1
                if not self._holders:
                    self._stack.close()


no_warnings = _NoWarnings()
