"""Settings that TensorFlow, Keras and ONNX Runtime read once, when they are first imported."""

import os


def set_defaults() -> None:
    # oneDNN speeds up the trunks by up to 70%, but is off by default on many CPUs.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # Otherwise the first process takes all GPU memory, and members cannot train side by side.
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    # ONNX Runtime reports its use to Microsoft unless it is told not to.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
