import os
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import tiny
from helpers import as_typed, make_folders, read_table
from hypothesis import HealthCheck, settings

from stackfold import cli
from stackfold.members import device
from stackfold.report import page

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=60,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")
tiny.register()
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # For the tests that import ONNX Runtime themselves.


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    """Each test has its own working folder and cache."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("STACKFOLD_CACHE", str(tmp_path / "cache"))


@pytest.fixture(autouse=True)
def figures(request, monkeypatch):
    """Drawing takes longer than a small run, so only the report's own tests do it."""
    if request.module.__name__ != "test_report":
        monkeypatch.setattr(page, "_figures", lambda *arguments: {})


@pytest.fixture(scope="session")
def cpu():
    device.start_keras()
    return device.CPU


@pytest.fixture
def stackfold(capsys):
    """Run a command, require its exit status, and return what it printed."""

    def run(*arguments, status=0):
        capsys.readouterr()
        returned = cli.main(as_typed(arguments))
        printed = capsys.readouterr()
        assert returned in np.ravel(status), printed.err
        return printed

    return run


@pytest.fixture
def refused(stackfold):
    """Run a command that must fail as a user's mistake, and return its message."""
    return lambda *arguments: stackfold(*arguments, status=2).err.partition("Error: ")[2]


@pytest.fixture
def photos():
    return make_folders(Path("photos"))


@pytest.fixture
def prepared(stackfold):
    """Prepare some data, and return the samples, what was left out, and the warnings."""

    def prepare(data, *options):
        printed = stackfold("prepare", "--data", data, *options)
        run, said = Path(printed.err.rpartition("Saved in ")[2].strip()), printed.err + printed.out
        excluded = {row["id"]: row["reason"] for row in read_table(run / "excluded.csv")}
        return SimpleNamespace(
            samples=read_table(run / "samples.csv"), excluded=excluded, said=said
        )

    return prepare
