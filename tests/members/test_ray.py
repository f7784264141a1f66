"""The Ray executor, on a real Ray on this machine."""

import http.server
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
from helpers import HEAD, TINY, features, in_new_process, make_folders

from stackfold.errors import StackfoldError
from stackfold.members import device, ray_workers
from stackfold.members.device import CPU, GPU
from stackfold.members.ray_workers import Placement
from stackfold.settings.compute import ComputeSettings

ON_RAY = ["--executor", "ray", "--workers", 2]


@pytest.fixture(scope="module")
def local_ray():
    """Ray as the product starts it, behind a proxy that lists any web request that it makes."""
    requests = []

    class Proxy(http.server.BaseHTTPRequestHandler):
        def parse_request(self):
            requests.append(self.raw_requestline)
            return False

    with (
        http.server.HTTPServer(("127.0.0.1", 0), Proxy) as proxy,
        pytest.MonkeyPatch.context() as patch,
    ):
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        for scheme in ("http", "https"):
            patch.setenv(f"{scheme}_proxy", f"http://127.0.0.1:{proxy.server_port}")
        patch.setenv("no_proxy", "127.0.0.1,localhost")
        patch.setenv("PYTHONPATH", str(Path(__file__).parents[1]), prepend=os.pathsep)
        patch.setenv("RAY_OVERRIDE_RESOURCES", '{"GPU": 1}')  # As Ray counts one on any new Mac.
        ray_workers.connect(None)
        import ray

        yield ray
        ray.shutdown()
        proxy.shutdown()
    assert requests == []


def busy_worker():
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if "_Actor.call" in " ".join(child.cmdline()):
                return child
    return None


def test_ray_gives_the_local_results_although_a_worker_is_killed(local_ray, stackfold, monkeypatch):
    command = ["train-oof", "--data", make_folders(Path("photos"), 30), *TINY, "--folds", 4]
    command += ["--epochs", 12]
    stackfold(*command, "--run", "local")
    monkeypatch.setenv("STACKFOLD_CACHE", "cold")

    def kill_a_worker_in_mid_fold():
        for _ in range(6000):
            # Once a fold is finished, any busy worker is in another one.
            if list(Path("ray").glob("features/tiny/folds/*.json")) and (worker := busy_worker()):
                worker.kill()
                return len(list(Path("ray").glob("features/tiny/folds/*.json")))
            time.sleep(0.02)
        return None

    with ThreadPoolExecutor(1) as pool:
        finished_at_the_kill = pool.submit(kill_a_worker_in_mid_fold)
        assert "2 CPU workers" in stackfold(*command, "--run", "ray", *ON_RAY).err
    assert finished_at_the_kill.result() < 4
    for part in ("oof", "test"):
        on_ray, local = features("ray", part=part), features("local", part=part)
        np.testing.assert_allclose(on_ray, local, rtol=1e-5)  # To the rounding of float32.


def test_a_cluster_is_joined_by_address_and_a_workers_error_is_shown(local_ray, photos):
    address = local_ray.get_runtime_context().gcs_address
    assert address.startswith("127.0.0.1:")
    options = [*TINY, "--learning-rate", 1e30, *ON_RAY, "--ray-address", address]
    result = in_new_process("run", "--data", photos, *options)
    assert result.returncode == 2
    assert "Training tiny diverged" in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize(
    ("nodes", "use_gpus", "workers", "expected"),
    [
        ([{"CPU": 16, "GPU": 4}], True, None, Placement(4, GPU)),
        ([{"CPU": 16, "GPU": 4}, {"CPU": 8, "GPU": 1}], True, 9, Placement(5, GPU)),
        ([{"CPU": 16, "GPU": 4}], False, None, Placement(1, CPU)),
        ([{}, {"CPU": 4}, {"CPU": 4}], False, None, Placement(2, CPU)),
        ([{"CPU": 2}], False, 5, Placement(2, CPU)),
    ],
)
def test_placement(nodes, use_gpus, workers, expected):
    assert ray_workers.place(nodes, use_gpus, workers) == expected


def test_a_gpu_that_ray_counts_and_keras_cannot_use_is_left_out(local_ray, cpu, caplog):
    if device.has_gpu():
        pytest.skip("needs a machine on which Keras has no GPU")
    assert local_ray.cluster_resources()["GPU"] == 1
    assert ray_workers.RayExecutor(ComputeSettings(executor="ray")).device == CPU
    assert "Keras on its workers cannot use it" in caplog.text
    with pytest.raises(StackfoldError, match="no Ray worker has a usable GPU"):
        ray_workers.RayExecutor(ComputeSettings(executor="ray", device="gpu")).start([])


def test_without_the_extra_the_message_says_what_to_install(refused, photos, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    assert ".[ray]" in refused("run", "--data", photos, *HEAD, *ON_RAY)
