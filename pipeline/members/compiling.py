"""Builds a member's starting weights and its trunk's graph once, and keeps both in the cache."""

from contextlib import suppress
from functools import cache
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..store.files import DamagedFile
from ..store.tensors import TensorFile, as_array
from ..utils.hashing import content_digest
from ..utils.log import logger
from . import checkpoints
from .device import CPU, release_memory
from .job import MemberJob
from .trunks import build_network
from .workload import count_and_cache

if TYPE_CHECKING:
    from .network import Network


def compile_missing(job: MemberJob) -> dict[Path, Path]:
    """Have the cache hold whichever files the run lacks. Returns each one's place in both.

    This is where a download can fail, so it changes nothing in the run.
    """
    files = job.files
    lacking = [file for file in files.starting_files() if job.replaces or not file.is_whole()]
    cached = {file: _cached(job, file) for file in lacking}
    absent = [file for file, copy in cached.items() if not copy.is_whole()]
    if absent:
        job.cache.make_room(0)
        if job.spec is None:
            cached[files.trunk].write({"graph": as_array(graph_of_onnx_file(job))}, sync=False)
        else:
            _compile_with_keras(job, {file: cached[file] for file in absent})
            release_memory()
    return {copy.path: file.path for file, copy in cached.items()}


def trunk_identity(job: MemberJob) -> str | None:
    """That of the member's compiled trunk, if the run or the cache has one."""
    for file in (job.files.trunk, _cached(job, job.files.trunk)):
        with suppress(DamagedFile):
            return file.stated_checksum()
    return None


def graph_of_onnx_file(job: MemberJob) -> bytes:
    from ..graphs.foreign import as_trunk
    from ..graphs.quantise import quantise

    graph = as_trunk(Path(job.member.backbone), job.record.image_size)
    return quantise(graph) if job.record.precision == "int8" else graph


def write_trunk(network: "Network", target: TensorFile) -> None:
    from ..graphs.quantise import quantise

    graph = compile_part(network, network.trunk, example_pixels(network.record.image_size))
    if network.record.precision == "int8":
        graph = quantise(graph)
    target.write({"graph": as_array(graph)}, sync=False)


def compile_part(network: "Network", model: object, example: np.ndarray) -> bytes:
    """A trunk or a tail as an ONNX graph, which is held to Keras's output on `example`."""
    from ..graphs.translate import compile_model

    with network.device.scope():
        return compile_model(model, example)


def example_pixels(size: tuple[int, int]) -> np.ndarray:
    return np.random.default_rng(0).integers(0, 256, (1, *size, 3), dtype=np.uint8)


def _compile_with_keras(job: MemberJob, targets: dict[TensorFile, TensorFile]) -> None:
    files, record, spec = job.files, job.record, job.spec
    assert spec is not None
    logger.info(f"{job.name}: building the network, which later runs will find in the cache")
    network = build_network(record, spec, CPU)
    count_and_cache(job, network)
    if files.network in targets:
        weights = job.member.weights
        checkpoints.initialise(spec, network.body, record.network_size, weights, record.seed)
        targets[files.network].write(network.weights(), sync=False)
    else:
        whole = files.network if files.network.is_whole() else _cached(job, files.network)
        network.assign(whole.read())
    if files.trunk in targets:
        write_trunk(network, targets[files.trunk])


def _cached(job: MemberJob, file: TensorFile) -> TensorFile:
    architecture = job.spec.architecture_digest() if job.spec else ""
    return job.cache.model_file(file.origin, architecture + _compiler_digest())


@cache
def _compiler_digest() -> str:
    """Changes with the code that cuts, translates and quantises a network."""
    package = resources.files("stackfold")
    sources = sorted((package / "graphs").iterdir(), key=lambda file: file.name)
    sources.append(package / "members" / "network.py")
    return content_digest(b"".join(f.read_bytes() for f in sources if f.name.endswith(".py")))
