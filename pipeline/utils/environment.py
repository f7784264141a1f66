"""Environment variables that libraries read once, as they start."""

import os
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager

from .threads import n_cores

_DEFAULTS = {
    # oneDNN speeds up training by up to 70%, but is off by default on many CPUs.
    "TF_ENABLE_ONEDNN_OPTS": "1",
    "TF_CPP_MIN_LOG_LEVEL": "3",
    # Otherwise the first process takes all GPU memory, and members cannot train side by side.
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    # ONNX Runtime reports its use to Microsoft unless it is told not to.
    "ORT_DISABLE_TELEMETRY": "1",
}


def library_defaults() -> AbstractContextManager[None]:
    """Start a library in here. The caller's own values win."""
    # TensorFlow would start a thread for every core of a container's host.
    defaults = _DEFAULTS | {"TF_NUM_INTRAOP_THREADS": str(n_cores())}
    return variables({name: os.environ.get(name, value) for name, value in defaults.items()})


@contextmanager
def variables(values: Mapping[str, str]) -> Iterator[None]:
    """Set these for a while. The caller's environment ends as it began."""
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
