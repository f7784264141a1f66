"""Process-wide settings that several threads can hold at once."""

import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager


class SharedContext:
    """Enters a context for the first thread to arrive, and exits it after the last has left.

    A context that saves and restores global state cannot simply be entered by each thread: the
    first to leave would undo it for the others, and the last would restore the wrong state.
    """

    def __init__(self, make: Callable[[], AbstractContextManager[object]]) -> None:
        self._make = make
        self._lock = threading.Lock()
        self._stack = ExitStack()
        self._holders = 0

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if not self._holders:
                self._stack.enter_context(self._make())
            self._holders += 1
        try:
            yield
        finally:
            with self._lock:
                self._holders -= 1
                if not self._holders:
                    self._stack.close()


def _limit_blas() -> AbstractContextManager[object]:
    from threadpoolctl import threadpool_limits

    # OpenMP's limit belongs to each thread, so one thread could not restore it for another.
    return threadpool_limits(1, user_api="blas")


#: Folds are fitted side by side, and the number of BLAS threads would change their rounding.
one_blas_thread = SharedContext(_limit_blas)
no_warnings = SharedContext(lambda: warnings.catch_warnings(action="ignore"))
