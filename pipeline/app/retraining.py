"""Trains the run again in a process of its own, and compares the result with the model before."""

import os
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from itertools import dropwhile
from typing import Any, Literal

from ..errors import StackfoldError, count, first_line
from ..inference.comparing import Comparer
from ..inference.loading import SavedModel
from ..report.comparison import sentences
from ..store.run import Run

# Without -P, a random.py of the user's in the working folder would replace Python's own.
STACKFOLD = (sys.executable, "-P", "-m", "stackfold")

_LINES_KEPT = 200
_ERROR = "Error: "
# The page has a button in place of this.
_ADVICE = "\nPass --run with a new folder"


class Retraining:
    """One `stackfold run`, which starts at once.

    Args:
        run: what to train.
        command: the words that call stackfold.
        options: for `stackfold run`.
        afterwards: is called when the process has ended, however it did.
    """

    def __init__(
        self,
        run: Run,
        command: Sequence[str],
        options: Sequence[str],
        afterwards: Callable[[], None],
    ) -> None:
        self._run, self._afterwards = run, afterwards
        self._before = run.versions.all()[-1:]
        self._excluded = {name for name, _ in run.data.read().excluded} if self._before else set()
        self.state: Literal["running", "done", "failed", "stopped"] = "running"
        self._is_stopping = False
        self._log: deque[str] = deque(maxlen=_LINES_KEPT)
        self._outcome: list[str] = []
        self._started = self._ended = time.monotonic()
        self._process = subprocess.Popen(
            [*command, "run", "--run", str(run.path.absolute()), *options],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            env={**os.environ, "PYTHONIOENCODING": "utf-8"},
            encoding="utf-8",
            errors="replace",
        )
        self._thread = threading.Thread(target=self._follow, daemon=True)
        self._thread.start()

    def status(self) -> dict[str, Any]:
        state = self.state
        seconds = (time.monotonic() if state == "running" else self._ended) - self._started
        log = list(self._log.copy())
        return {
            "state": state,
            "seconds": seconds,
            "log": log,
            "outcome": self._outcome,
            "can_overwrite": state == "failed" and "--overwrite" in self._error(),
        }

    def stop(self) -> None:
        """The run stays as it was, and the next training resumes this one's work."""
        self._is_stopping = True
        self._process.terminate()
        self._thread.join()

    def _follow(self) -> None:
        with self._process as process:
            for line in process.stderr or ():
                self._log.append(line.rstrip())
        is_done = process.returncode == 0
        try:
            self._outcome = self._comparison() + self._left_out() if is_done else self._failure()
            self._afterwards()
        except Exception as error:  # Nobody else would hear of it, and the page would wait on.
            is_done, self._outcome = False, [first_line(error)]
        self._ended = time.monotonic()
        self.state = "done" if is_done else "stopped" if self._is_stopping else "failed"

    def _comparison(self) -> list[str]:
        if not self._before:
            return [f"The model is trained. Its report is {self._run.results.report}."]
        if self._before == self._run.versions.all()[-1:]:
            return ["The model's answers are the same as before, so there is no new version."]
        try:
            comparer = Comparer.on_test_set(SavedModel.from_run(self._run.path))
            return sentences(comparer.against_version(self._before[0]))
        except StackfoldError as error:
            return ["The model is trained, but cannot be compared.", str(error)]

    def _left_out(self) -> list[str]:
        """The images that this training was the first to turn down."""
        inventory = self._run.data.read()
        older = self._excluded | {change.id for change in inventory.corrections if not change.after}
        lines = [f"{name}: {reason}" for name, reason in inventory.excluded if name not in older]
        return [f"Training left out {count(len(lines), 'image')}:", *lines] if lines else []

    def _failure(self) -> list[str]:
        if self._is_stopping:
            return ["Training was stopped. The run stays as it was, and so do your choices."]
        cause = self._error() or f"It ended with the status {self._process.returncode}."
        cause = cause.removeprefix(_ERROR).partition(_ADVICE)[0]
        return ["Training failed. The run stays as it was, and so do your choices.", cause]

    def _error(self) -> str:
        """The whole of the last message, which may list what has changed."""
        return "\n".join(dropwhile(lambda line: not line.startswith(_ERROR), self._log.copy()))
