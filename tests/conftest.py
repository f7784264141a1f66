from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import tiny
from helpers import make_folders, read_table
from hypothesis import HealthCheck, settings

from stackfold import backbones
from stackfold.cli import main as cli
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


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    """Each test has its own working folder and trunk cache, and knows the tiny backbone."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("STACKFOLD_CACHE", str(tmp_path / "cache"))
    monkeypatch.setitem(backbones.registry(), "tiny", tiny.SPEC)


@pytest.fixture(autouse=True)
def figures(request, monkeypatch):
    """Drawing takes longer than a small run, so only the report's own tests do it."""
    if request.module.__name__ != "test_report":
        monkeypatch.setattr(page, "_figures", lambda *arguments: {})


@pytest.fixture(scope="session")
def cpu():
    return device.start("cpu")


@pytest.fixture
def stackfold(capsys):
    """Run a command, require its exit status, and return what it printed."""

    def run(*arguments, status=0):
        capsys.readouterr()
        returned = cli.main([str(argument) for argument in arguments])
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
        said = stackfold("prepare", "--data", data, *options).err
        run = Path(said.rpartition("Saved in ")[2].strip())
        excluded = {row["id"]: row["reason"] for row in read_table(run / "excluded.csv")}
        return SimpleNamespace(
            samples=read_table(run / "samples.csv"), excluded=excluded, said=said
        )

    return prepare
