"""Builds a member's starting weights and its trunk's graph once, and keeps both in the cache."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from importlib import resources
from typing import TYPE_CHECKING

import numpy as np

from ..backbones import BackboneSpec, converted, from_declaration
from ..settings.members import PRETRAINED, USUAL_SIDE
from ..store.cache import Cache
from ..store.model import MemberFiles
from ..store.records import MemberRecord
from ..store.tensors import TensorFile, as_array
from ..utils.hashing import content_digest
from ..utils.log import logger
from . import checkpoints
from .device import CPU, release_memory
from .trunks import build_network

if TYPE_CHECKING:
    from .network import Network

_USUAL_SIZE = USUAL_SIDE, USUAL_SIDE


def compiled(
    files: MemberFiles, wanted: Sequence[TensorFile], spec: BackboneSpec, weights: str, cache: Cache
) -> MemberFiles:
    """`files`, with the `wanted` ones made in the cache. Nothing is written to their own folder."""
    record, cached = files.record, in_cache(files, wanted, spec, cache)
    pairs = ((files.network, cached.network), (files.trunk, cached.trunk))
    absent = [copy for file, copy in pairs if file in wanted and not copy.is_whole()]
    if not absent:
        return cached
    cache.make_room(0)
    usual = record.model_copy(update=dict.fromkeys(("image_size", "network_size"), _USUAL_SIZE))
    if record.is_fetchable and record != usual and cached.trunk in absent:
        # Keras builds it at one size only, whichever is asked for first, so results never differ.
        other = MemberFiles(files.folder, usual)
        graph = compiled(other, [other.trunk], spec, weights, cache).trunk.read_bytes("graph")
        cached.trunk.write({"graph": as_array(_resized(graph, record, spec, weights))}, sync=False)
    else:
        logger.info(f"{record.name}: building the network, which later runs will find in the cache")
        network = build_network(record, spec, CPU)
        if cached.network.is_whole():
            network.assign(cached.network.read())
        else:
            checkpoints.initialise(spec, network.body, record.network_size, weights, record.seed)
        if cached.network in absent:
            cached.network.write(network.weights(), sync=False)
        if cached.trunk in absent:
            write_trunk(network, cached.trunk)
        del network
        release_memory()
    return cached


def fetched_network(files: MemberFiles) -> TensorFile:
    """A fetchable member's starting weights: its own copy, or one made in the cache."""
    if files.network.is_whole():
        return files.network
    files, spec = replace(files, shared={}), from_declaration(files.record.declaration)
    return compiled(files, [files.network], spec, PRETRAINED, Cache.default()).network


def _resized(graph: bytes, record: MemberRecord, spec: BackboneSpec, weights: str) -> bytes:
    from ..graphs.resizing import resized

    def positions() -> np.ndarray:
        path = checkpoints.locate(spec, weights)
        assert path is not None
        return converted(spec, record.network_size, path)["tokens.bias"]

    return resized(graph, record.image_size, record.network_size, positions)


def in_cache(
    files: MemberFiles, wanted: Sequence[TensorFile], spec: BackboneSpec | None, cache: Cache
) -> MemberFiles:
    """`files`, with places in the cache for the `wanted` ones."""
    code = (spec.architecture_digest() if spec else "") + _compiler_digest()
    return replace(files, shared={f.path: cache.model_file(f.origin, code).path for f in wanted})


def write_trunk(network: "Network", target: TensorFile) -> None:
    example, int8 = example_pixels(network.record.image_size), network.record.precision == "int8"
    graph = compile_part(network, network.trunk, example, int8)
    target.write({"graph": as_array(graph)}, sync=False)


def compile_part(
    network: "Network", model: object, example: np.ndarray, int8: bool = False
) -> bytes:
    """A trunk or a tail as an ONNX graph, which is held to Keras's output on `example`."""
    from ..graphs.translate import compile_model

    with network.device.scope():
        return compile_model(model, example, int8)


def example_pixels(size: tuple[int, int]) -> np.ndarray:
    return np.random.default_rng(0).integers(0, 256, (1, *size, 3), dtype=np.uint8)


@cache
def _compiler_digest() -> str:
    """Changes with the code that cuts, translates and quantises a network."""
    package = resources.files("stackfold")
    sources = sorted((package / "graphs").iterdir(), key=lambda file: file.name)
    sources.append(package / "members" / "network.py")
    return content_digest(b"".join(f.read_bytes() for f in sources if f.name.endswith(".py")))
