"""Turns a compiled trunk into int8 where that is faster and leaves its features as they were.

The result is checked against float32 on photographs that come with scikit-learn and matplotlib, so
it is the same for every data set, and no label or test image has a say in it.
"""

import math
from collections.abc import Callable, Sequence
from importlib.metadata import distribution
from itertools import accumulate

import numpy as np
import onnx
from PIL import Image

from . import int8
from .builder import Graph, tensor, with_weights
from .runtime import Session, Weights

#: The least that `similarity` may be, for each output.
MIN_SIMILARITY = 0.95
# The first convolutions, up to this many weights, stay in float32. Fixed scales there would erase
# the faint detail of smooth images, which a check on photographs does not show.
_EARLY_WEIGHTS = 100_000
# Smaller networks take so little time that there is nothing to gain.
_MIN_WEIGHTS = 1_000_000
# How often a set of layers that spoils the features is halved, to find the part to blame.
_MAX_HALVINGS = 3

_PHOTOGRAPHS = (
    ("scikit-learn", "sklearn/datasets/images/china.jpg"),
    ("scikit-learn", "sklearn/datasets/images/flower.jpg"),
    ("matplotlib", "matplotlib/mpl-data/sample_data/grace_hopper.jpg"),
)


def quantise(graph: bytes, outside: Weights | None = None) -> bytes:
    """The trunk with as many layers in int8 as pay and do no harm, or else `graph` itself.

    Args:
        graph: a compiled trunk that takes pixels from 0 to 255, of shape (N, height, width, 3).
        outside: the constants that it only names. They are moved into the result.
    """
    outside = {} if outside is None else outside
    return with_weights(_quantised(graph, outside), outside)


def _quantised(graph: bytes, outside: Weights) -> bytes:
    source = onnx.load_model_from_string(graph).graph
    sites = _sites_that_pay(source)
    if not sites:
        return graph
    _, height, width, _ = (side.dim_value for side in source.input[0].type.tensor_type.shape.dim)
    pixels = photographs((height, width))
    if sites[0].node.op_type == "Conv":
        expected, ranges = _calibrate(source, sites, pixels, outside)
    else:
        expected, ranges = Session(graph, outside)(pixels), {}
    if not all(np.isfinite(values).all() for values in (*expected, np.array([*ranges.values()]))):
        return graph

    best = graph

    def accept(chosen: Sequence[int8.Site]) -> bool:
        nonlocal best
        candidate = int8.rewrite(source, chosen, ranges, outside)
        pairs = zip(Session(candidate, outside)(pixels), expected, strict=True)
        is_faithful = all(similarity(*pair) >= MIN_SIMILARITY for pair in pairs)
        if is_faithful:
            best = candidate
        return is_faithful

    chosen = _extend([], sites, accept, _MAX_HALVINGS)
    return best if _n_weights(chosen) >= _n_weights(sites) / 4 else graph


def similarity(found: np.ndarray, expected: np.ndarray) -> float:
    """The mean cosine between two versions of some images' features, of shape (N, ..., channels).

    What all images share is taken away first, since it tells a classifier nothing. Each position
    of a map or sequence counts alike, so that a few huge tokens cannot hide the rest.
    """
    ours, theirs = (x - x.mean(axis=0, dtype=np.float64) for x in (found, expected))
    lengths = np.linalg.norm(ours, axis=-1) * np.linalg.norm(theirs, axis=-1)
    return float(np.mean((ours * theirs).sum(axis=-1) / lengths.clip(min=1e-300)))


def photographs(size: tuple[int, int]) -> np.ndarray:
    """Six images of a (height, width): three photographs, and a close-up of each."""
    views = []
    for package, name in _PHOTOGRAPHS:
        # Found without importing the package, which would take longer than the check.
        with Image.open(str(distribution(package).locate_file(name))) as photo:
            width, height = photo.size
            for box in (None, (0.15 * width, 0.3 * height, 0.6 * width, 0.8 * height)):
                views.append(photo.resize(size[::-1], Image.Resampling.BICUBIC, box))
    return np.stack([np.asarray(view) for view in views])


def _n_weights(sites: Sequence[int8.Site]) -> int:
    return sum(site.n_weights for site in sites)


def _sites_that_pay(graph: onnx.GraphProto) -> list[int8.Site]:
    """The products or the convolutions, whichever hold most of the weights."""
    if any(node.op_type == "QuantizeLinear" for node in graph.node):
        return []
    sites = int8.find_sites(graph, "MatMul")
    # Networks of depthwise convolutions are fast as they are, and too delicate for fixed scales.
    if not any(a.name == "group" and a.i > 1 for node in graph.node for a in node.attribute):
        convolutions = int8.find_sites(graph, "Conv")
        totals = accumulate(site.n_weights for site in convolutions)
        n_early = sum(total <= _EARLY_WEIGHTS for total in totals)
        sites = max(sites, convolutions[n_early:], key=_n_weights)
    total = sum(math.prod(constant.dims) for constant in graph.initializer)
    return sites if _n_weights(sites) >= max(total / 2, _MIN_WEIGHTS) else []


def _calibrate(
    source: onnx.GraphProto, sites: Sequence[int8.Site], pixels: np.ndarray, outside: Weights
) -> tuple[list[np.ndarray], int8.Ranges]:
    """The float32 outputs, and the range of the tensors at both ends of each site."""
    names = sorted({name for site in sites for name in (site.source, site.result)})
    graph = Graph(prefix="range/")
    graph.nodes += source.node
    graph.constants |= {constant.name: constant for constant in source.initializer}
    ends = [
        graph.op(kind, graph.op("Reshape", name, (1, -1)), (1,))
        for name in names
        for kind in ("ReduceMin", "ReduceMax")
    ]
    outputs = [*source.output, tensor(graph.op("Concat", *ends, axis=1), np.float32)]
    measuring = graph.model(source.input, outputs).SerializeToString()
    *features, found = Session(measuring, outside)(pixels)
    lowest, highest = found[:, ::2].min(axis=0), found[:, 1::2].max(axis=0)
    return features, {
        name: (float(low), float(high))
        for name, low, high in zip(names, lowest, highest, strict=True)
    }


def _extend(
    chosen: list[int8.Site],
    candidates: list[int8.Site],
    accept: Callable[[Sequence[int8.Site]], bool],
    halvings: int,
) -> list[int8.Site]:
    """`chosen`, with all the candidates if they are accepted, and otherwise the parts that are."""
    if accept(chosen + candidates):
        return chosen + candidates
    middle = len(candidates) // 2
    if halvings and middle:
        # Later layers first: their rounding errors have fewer layers to grow in.
        for half in (candidates[middle:], candidates[:middle]):
            chosen = _extend(chosen, half, accept, halvings - 1)
    return chosen
