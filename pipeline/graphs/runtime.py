"""Runs an ONNX graph on the CPU, which needs no tracing and is faster than any Keras backend."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from joblib import cpu_count

from ..utils import environment
from .builder import Graph, tensor

#: From a batch of inputs to a batch of outputs.
Forward = Callable[[np.ndarray], np.ndarray]


def open_session(model: bytes | str, threads: int = 0) -> Any:
    environment.set_defaults()
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def compiled(write: Callable[[Graph, str], str], shape: Sequence[int]) -> Forward:
    """What `write` adds to a graph, as a function of float inputs that each have this shape."""
    graph = Graph()
    result = write(graph, "input")
    model = graph.model([tensor("input", np.float32, [1, *shape])], [tensor(result, np.float32)])
    del graph  # It holds a copy of the weights.
    session, cores = open_session(model.SerializeToString(), threads=1), cpu_count()

    def run_one(item: np.ndarray) -> np.ndarray:
        return session.run(None, {"input": item[None].astype(np.float32)})[0][0]

    def run(batch: np.ndarray) -> np.ndarray:
        # An image to a core: none waits for another, and no result depends on its batch.
        with ThreadPoolExecutor(cores) as pool:
            return np.stack(list(pool.map(run_one, batch)))

    return run
