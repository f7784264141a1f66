"""The Ray executor. Each worker holds one `MemberTrainer`, and so builds its network once."""

import logging
import os
import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import Any
from unittest import mock

from ..errors import StackfoldError, count, install_hint
from ..utils.log import logger
from . import device
from .job import MemberJob, TrunkPlan

_RESTARTS = 3


@dataclass(frozen=True)
class Placement:
    n_workers: int
    kind: str


def place(nodes: Sequence[Mapping[str, float]], requested: str, workers: int | None) -> Placement:
    """A worker for each GPU. Without GPUs, one for each machine: Keras uses all of its cores."""
    n_gpus = int(sum(node.get("GPU", 0) for node in nodes))
    if device.choose(requested, ["gpu"] * n_gpus, "Ray").kind == "gpu":
        return Placement(min(workers or n_gpus, n_gpus), "gpu")
    cores = [int(node["CPU"]) for node in nodes if node.get("CPU", 0) >= 1]
    if not cores:
        raise StackfoldError("The Ray cluster has no machine with CPUs. Start one.")
    return Placement(min(workers or len(cores), sum(cores)), "cpu")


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
        # Even with the dashboard and reporting off, this server would probe cloud metadata
        # addresses for a usage report. Nothing here needs it, and Ray has no switch for it.
        with mock.patch("ray._private.node.Node.start_api_server"):
            ray.init("local", include_dashboard=False, **quiet)
        return
    try:
        ray.init(address, **quiet)
    except (ConnectionError, ValueError, RuntimeError) as error:
        raise StackfoldError(
            f"Cannot join Ray at {address}. Check --ray-address.\n({error})"
        ) from error


class _Worker:
    _trainer: Any = None

    def call(self, job: MemberJob, method: str, *arguments: object) -> Any:
        # Built on first use, because an error in a constructor would only read 'actor died'.
        if self._trainer is None:
            if not all(path.exists() for path in (job.run.path, *list(job.files.values())[:1])):
                raise StackfoldError(
                    f"A Ray worker cannot see {job.run.path} or the images. They and "
                    "STACKFOLD_CACHE must be on storage that every machine has at the same path."
                )
            device.start(job.device)
            from .training import MemberTrainer

            self._trainer = MemberTrainer(job)
        return getattr(self._trainer, method)(*arguments)


class RayWorkers:
    def __init__(self, job: MemberJob, address: str | None, workers: int | None) -> None:
        connect(address)
        import ray

        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        placement = place(nodes, job.device, workers)
        logger.info(
            "Computing on Ray, with "
            + count(placement.n_workers, f"{placement.kind.upper()} worker")
        )
        backend = {key: os.environ[key] for key in ("KERAS_BACKEND",) if key in os.environ}
        worker: Any = ray.remote(_Worker)
        worker = worker.options(
            num_cpus=1,
            num_gpus=int(placement.kind == "gpu"),
            scheduling_strategy="SPREAD",
            # A fold's files appear whole or not at all, so repeating a lost task is safe.
            max_restarts=_RESTARTS,
            max_task_retries=_RESTARTS,
            runtime_env={"env_vars": backend} if backend else None,
        )
        # 'cpu' makes a worker hide the GPUs, which Ray does not do for it.
        self._job = ray.put(replace(job, device=placement.kind))
        self._actors = [worker.remote() for _ in range(placement.n_workers)]

    def plan_trunk_pass(self) -> TrunkPlan:
        """One worker goes first, and saves the starting weights for the others."""
        return next(self._each("plan_trunk_pass", [()]))[1]

    def fill_cache(
        self, chunks: Sequence[Sequence[str]], advance: Callable[[float], object]
    ) -> None:
        for (chunk,), _ in self._each("fill_cache", [(chunk,) for chunk in chunks]):
            advance(len(chunk))

    def train_folds(self, folds: Sequence[int], advance: Callable[[float], object]) -> None:
        for _ in self._each("train_fold", [(fold,) for fold in folds]):
            advance(1)

    def close(self) -> None:
        import ray

        for actor in self._actors:
            ray.kill(actor)

    def _each(self, method: str, tasks: list[Any]) -> Iterator[tuple[Any, Any]]:
        """Hand the tasks to whichever workers are free, and yield each with its result."""
        import ray

        idle, waiting = self._actors[::-1], tasks[::-1]
        running: dict[Any, tuple[Any, Any]] = {}
        while waiting or running:
            while waiting and idle:
                actor, task = idle.pop(), waiting.pop()
                running[actor.call.remote(self._job, method, *task)] = actor, task
            (finished,), _ = ray.wait(list(running))
            actor, task = running.pop(finished)
            idle.append(actor)
            try:
                yield task, ray.get(finished)
            except ray.exceptions.RayTaskError as error:
                raise error.cause from error
            except ray.exceptions.RayError as error:
                raise StackfoldError(
                    "A Ray worker kept dying, perhaps for lack of memory. Finished folds are kept: "
                    f"lower --workers or --batch-size, and run the command again.\n({error})"
                ) from error
