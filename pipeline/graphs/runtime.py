"""Runs compiled graphs on the CPU. It imports neither Keras nor the `onnx` package."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from ..errors import StackfoldError, first_line
from ..utils.environment import library_defaults
from ..utils.threads import n_cores

# One image gains little from more, and each open graph keeps its own threads.
_MAX_THREADS_PER_IMAGE = 4

#: Constants by name, which a graph uses but does not hold.
Weights = dict[str, np.ndarray]


def open_session(model: bytes, threads: int = 0, outside: Weights | None = None) -> Any:
    """An ONNX Runtime session that can read no file. With 0 threads, it uses every core."""
    with library_defaults():
        import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4  # Errors are raised, and need not be printed as well.
    options.add_session_config_entry("session.load_model_format", "ONNX")
    # A graph may name files for its weights. The runtime keeps it within this folder, which
    # can hold none.
    options.add_session_config_entry(
        "session.model_external_initializers_file_folder_path", os.devnull
    )
    # Otherwise idle threads spin, and take the cores from the next graph.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if outside:
        arrays, sizes = list(outside.values()), [array.nbytes for array in outside.values()]
        options.add_external_initializers_from_files_in_memory(list(outside), arrays, sizes)
        for no_copy in ("use_external_initializer_file_buffers_directly", "disable_prepacking"):
            options.add_session_config_entry(f"session.{no_copy}", "1")
    return onnxruntime.InferenceSession(
        model, options, ["CPUExecutionProvider"], enable_fallback=0, read_config_from_model=0
    )


class Session:
    """A compiled graph as a function of a batch. It is safe to call from several threads.

    Each item runs by itself, so a result never depends on the rest of its batch. The graph is
    opened by the first call, since the batch's size decides how the cores are best used.

    Args:
        graph: a serialised ONNX model with one float32 input, whose first axis is the batch.
        outside: the constants that it only names.

    Example:
        (features,) = Session(graph)(pixels)  # (N, height, width, 3) -> (N, n_features)
    """

    def __init__(self, graph: bytes, outside: Weights | None = None) -> None:
        self._graph, self._outside = graph, outside
        self._lock = threading.Lock()
        self._session: Any = None
        self._threads = 0

    def __call__(self, batch: np.ndarray) -> list[np.ndarray]:
        """One array for each of the graph's outputs, with a row for each item of `batch`."""
        if not len(batch):
            return [output[:0] for output in self(np.zeros((1, *batch.shape[1:])))]
        session = self._opened_for(len(batch))
        name = session.get_inputs()[0].name

        def run(item: np.ndarray) -> list[np.ndarray]:
            return session.run(None, {name: np.ascontiguousarray(item[None], np.float32)})

        with ThreadPoolExecutor(n_cores()) as pool:
            results = list(pool.map(run, batch))
        return [np.concatenate(rows) for rows in zip(*results, strict=True)]

    def _opened_for(self, n_items: int) -> Any:
        """A few items share the cores. Many get a core each, so that none waits for another."""
        threads = max(1, min(n_cores() // n_items, _MAX_THREADS_PER_IMAGE))
        with self._lock:
            # It reopens once at most, so the short last batch of a long job costs nothing.
            if self._session is None or threads == 1 < self._threads:
                try:
                    self._session = open_session(self._graph, threads, self._outside)
                    self._threads = threads
                except Exception as error:  # ONNX Runtime's errors share no other base.
                    raise StackfoldError(
                        "ONNX Runtime cannot open a network of this model. Use an intact copy of "
                        f"the model, or update onnxruntime.\n({first_line(error)})"
                    ) from error
            return self._session
