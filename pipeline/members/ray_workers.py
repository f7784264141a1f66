"""The Ray executor. Each worker holds one `Worker`, and so opens each network once."""

import atexit
import logging
import os
import secrets
import shutil
import site
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ..errors import StackfoldError, count, install_hint
from ..settings.compute import ComputeSettings
from ..utils.environment import variables
from ..utils.log import logger
from . import device as devices
from .device import CPU, GPU, Device
from .executors import Forecast, Worker
from .job import MemberJob
from .training import Advance
from .trunk_pass import TrunkPlan

_RESTARTS = 3
_HOME_VARIABLES = ("HOME", "USERPROFILE")


@dataclass(frozen=True)
class Placement:
    n_workers: int
    device: Device


def place(nodes: Sequence[Mapping[str, float]], use_gpus: bool, workers: int | None) -> Placement:
    """A worker for each GPU. Without GPUs, one for each machine, which uses all of its cores."""
    if use_gpus:
        n_gpus = int(sum(node.get("GPU", 0) for node in nodes))
        return Placement(min(workers or n_gpus, n_gpus), GPU)
    cores = [int(node["CPU"]) for node in nodes if node.get("CPU", 0) >= 1]
    if not cores:
        raise StackfoldError("The Ray cluster has no machine with CPUs. Start one.")
    return Placement(min(workers or len(cores), sum(cores)), CPU)


def connect(address: str | None) -> None:
    """Join the cluster at `address`, or start a private Ray on this machine."""
    if not find_spec("ray"):
        raise StackfoldError(f"--executor ray needs Ray. To get it, {install_hint('ray')}.")
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if address is None:
        # Whoever can reach Ray's ports can run code, so use loopback and a secret.
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        os.environ.setdefault("RAY_AUTH_MODE", "token")
        os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    import ray

    if ray.is_initialized():
        return
    quiet: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
    if address is None:
        # Even with reporting off, Ray asks cloud metadata addresses where it runs, unless it finds
        # its cluster launcher's file in the home folder. So its processes get a home that has one.
        home = Path(tempfile.mkdtemp(prefix="stackfold-ray-"))
        atexit.register(shutil.rmtree, home, ignore_errors=True)
        (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}", encoding="utf-8")
        moved = dict.fromkeys(_HOME_VARIABLES, str(home))
        with variables({**moved, "PYTHONUSERBASE": site.getuserbase()}):
            ray.init("local", include_dashboard=False, **quiet)
        return
    try:
        ray.init(address, **quiet)
    except (ConnectionError, ValueError, RuntimeError) as error:
        raise StackfoldError(
            f"Cannot join Ray at {address}. Check --ray-address.\n({error})"
        ) from error


class RayExecutor:
    def __init__(self, settings: ComputeSettings) -> None:
        self._settings = settings

    @property
    def device(self) -> Device:
        return self._placement.device

    def start(self, jobs: Sequence[MemberJob]) -> "RayWorkers":
        return RayWorkers(jobs, self._placement)

    @cached_property
    def _placement(self) -> Placement:
        connect(self._settings.ray_address)
        import ray

        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        use_gpus = False
        if self._settings.device != "cpu" and any(node.get("GPU", 0) >= 1 for node in nodes):
            # Ray counts GPUs that Keras may be unable to use, such as Apple's under TensorFlow.
            probe: Any = ray.remote(max_calls=1)(devices.has_gpu)
            use_gpus = ray.get(probe.options(num_gpus=1, **_environment()).remote())
            if not use_gpus:
                logger.warning("Ray counts a GPU, but Keras on its workers cannot use it.")
        if self._settings.device == "gpu" and not use_gpus:
            raise StackfoldError("--device gpu was asked for, but no Ray worker has a usable GPU.")
        placement = place(nodes, use_gpus, self._settings.workers)
        workers = count(placement.n_workers, f"{placement.device.kind.upper()} worker")
        logger.info(f"Computing on Ray, with {workers}")
        return placement


def _environment() -> dict[str, Any]:
    """Workers use this process's Keras backend."""
    backend = {name: os.environ[name] for name in ("KERAS_BACKEND",) if name in os.environ}
    return {"runtime_env": {"env_vars": backend}} if backend else {}


class _Actor:
    _worker: Worker | None = None

    def call(self, work: tuple[list[MemberJob], Device], method: str, *arguments: object) -> Any:
        # Built on first use, because an error in a constructor would only read 'actor died'.
        if self._worker is None:
            jobs, device = work
            run, image = jobs[0].run, next(iter(jobs[0].images.values()))
            if not (run.path.exists() and image.exists()):
                raise StackfoldError(
                    f"A Ray worker cannot see {run.draft_of or run.path} or the images. They and "
                    "STACKFOLD_CACHE must be on storage that every machine has at the same path."
                )
            self._worker = Worker(jobs, device)
        return getattr(self._worker, method)(*arguments)


class RayWorkers:
    def __init__(self, jobs: Sequence[MemberJob], placement: Placement) -> None:
        import ray

        actor: Any = ray.remote(_Actor)
        actor = actor.options(
            num_cpus=1,
            num_gpus=int(placement.device == GPU),
            scheduling_strategy="SPREAD",
            # A fold's files appear whole or not at all, so repeating a lost task is safe.
            max_restarts=_RESTARTS,
            max_task_retries=_RESTARTS,
            **_environment(),
        )
        self._work = ray.put((list(jobs), placement.device))
        self._actors = [actor.remote() for _ in range(placement.n_workers)]

    def forecast(self) -> Forecast:
        return next(self._each("forecast", [()]))

    def plan_trunk_pass(self) -> TrunkPlan:
        return next(self._each("plan_trunk_pass", [()]))

    def fill_cache(self, chunks: Sequence[Sequence[str]]) -> Iterator[tuple[int, dict[str, float]]]:
        return self._each("fill_chunk", [(chunk,) for chunk in chunks])

    def train_folds(self, name: str, folds: Sequence[int], advance: Advance) -> None:
        for _ in self._each("train_folds", [(name, [fold]) for fold in folds]):
            advance(1)

    def finish(self, name: str) -> float | None:
        return next(self._each("finish", [(name,)]))

    def close(self) -> None:
        import ray

        for actor in self._actors:
            ray.kill(actor)

    def _each(self, method: str, tasks: list[Any]) -> Iterator[Any]:
        """Hand the tasks to whichever workers are free, and yield their results."""
        import ray

        idle, waiting = self._actors[::-1], tasks[::-1]
        running: dict[Any, Any] = {}
        while waiting or running:
            while waiting and idle:
                actor, task = idle.pop(), waiting.pop()
                running[actor.call.remote(self._work, method, *task)] = actor
            (finished,), _ = ray.wait(list(running))
            idle.append(running.pop(finished))
            try:
                yield ray.get(finished)
            except ray.exceptions.RayTaskError as error:
                raise error.cause from error
            except ray.exceptions.RayError as error:
                raise StackfoldError(
                    "A Ray worker kept dying, perhaps for lack of memory. Finished folds are kept: "
                    f"lower --workers or --batch-size, and run the command again.\n({error})"
                ) from error
