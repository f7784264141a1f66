"""A file that is open in a spreadsheet. Windows locks it, and elsewhere the lock is imitated."""

import os
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest import mock

import pytest
from helpers import HEAD, files_of

from stackfold.store import files, transaction
from stackfold.store.files import FileInUse, read_csv, write_csv
from stackfold.store.results import ResultFiles

RUN = Path("runs/photos")
TABLE = RUN / "test_predictions.csv"


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(files, "_PAUSES", ())


@contextmanager
def opened(path):
    def locking(action):
        def locked(*paths, **options):
            # The lock holds for every link to the file.
            if any(os.path.lexists(other) and path.samefile(other) for other in paths):
                raise PermissionError(13, "Access is denied")
            return action(*paths, **options)

        return locked

    with ExitStack() as stack:
        stack.enter_context(path.open("rb"))
        for name in () if os.name == "nt" else ("rename", "replace", "unlink"):
            stack.enter_context(mock.patch.object(os, name, locking(getattr(os, name))))
        yield


def test_12_an_open_table_is_named_and_the_run_stays_whole(stackfold, refused, photos):
    stackfold("run", "--data", photos, *HEAD, "--folds", 2, "--learner", "tied")
    before, answers = files_of(RUN), stackfold("predict", photos / "red").out
    del before[Path("run.json")]  # It notes the settings that were last asked for.
    with opened(TABLE):
        stackfold("run", "--run", RUN)
        for command in (["run", "--learner", "mean"], ["run", "--seed", 1, "--overwrite"]):
            assert refused(*command, "--run", RUN).startswith(f"{TABLE} is open in another")
            assert files_of(RUN).items() >= before.items()
            assert stackfold("predict", photos / "red").out == answers
            stackfold("status")
    assert "already trained" in stackfold(*command, "--run", RUN).err

    # It may also be opened just after the check.
    with opened(TABLE), mock.patch.object(transaction, "refuse_files_in_use"):
        assert refused("run", "--run", RUN, "--learner", "tied").startswith(f"{TABLE} is open")
        answers = stackfold("predict", photos / "red").out
        stackfold("status")
    assert stackfold("predict", photos / "red").out == answers
    assert ResultFiles(RUN).are_whole()


def test_an_open_table_is_left_as_it_was():
    results, path = ResultFiles(Path()), Path("test_predictions.csv")
    results.write({}, [["label"], ["old"]], [["id"]], "", {})
    with opened(path):
        for attempt in (lambda: write_csv(path, [["label"], ["new"]]), results.remove):
            with pytest.raises(FileInUse, match=path.name):
                attempt()
    assert read_csv(path) == [{"label": "old"}]
    assert results.are_whole()
    assert not list(Path().glob("*.part"))
