import io
import os
from unittest import mock

import pytest

from stackfold.utils import threads
from stackfold.utils.environment import library_defaults


@pytest.mark.parametrize(("quota", "n_cores"), [("150000 100000", 2), ("max 100000", 48)])
def test_cores_follow_a_containers_quota(monkeypatch, request, quota, n_cores):
    threads.n_cores()  # Its imports need the real `open`.
    threads.n_cores.cache_clear()
    request.addfinalizer(threads.n_cores.cache_clear)
    monkeypatch.delenv("TF_NUM_INTRAOP_THREADS", raising=False)
    with (
        mock.patch("os.cpu_count", return_value=48),
        mock.patch("os.sched_getaffinity", return_value=range(48), create=True),
        mock.patch("os.path.exists", "/sys/fs/cgroup/cpu.max".__eq__),
        mock.patch("builtins.open", return_value=io.StringIO(quota)),
    ):
        assert threads.n_cores() == n_cores
    with library_defaults():
        assert os.environ["TF_NUM_INTRAOP_THREADS"] == str(n_cores)
