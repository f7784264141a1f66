from pathlib import Path

import pytest
import tiny
from helpers import make_folders
from hypothesis import settings

from stackfold import backbones, cli
from stackfold.nets import device

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    """Each test has its own working folder and trunk cache, and knows the tiny backbone."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("STACKFOLD_CACHE", str(tmp_path / "cache"))
    monkeypatch.setitem(backbones.registry(), "tiny", tiny.SPEC)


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
        assert returned == status, printed.err
        return printed

    return run


@pytest.fixture
def refused(stackfold):
    """Run a command that must fail as a user's mistake, and return its message."""
    return lambda *arguments: stackfold(*arguments, status=2).err.partition("Error: ")[2]


@pytest.fixture
def photos():
    return make_folders(Path("photos"))
