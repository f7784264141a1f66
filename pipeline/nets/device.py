"""Starts Keras, and chooses between the GPU and the CPU."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from stackfold import environment, progress
from stackfold.errors import StackfoldError, install_hint


@dataclass(frozen=True)
class Device:
    kind: str
    backend: str

    @property
    def precision(self) -> str:
        return "mixed_float16" if self.kind == "gpu" else "float32"

    def __str__(self) -> str:
        precision = "mixed precision" if self.kind == "gpu" else "float32"
        return f"{self.kind.upper()} ({self.backend}, {precision})"


def choose(requested: str, gpus: Sequence[str], backend: str) -> Device:
    if requested == "gpu" and not gpus:
        raise StackfoldError(
            f"--device gpu was asked for, but {backend} sees no GPU. Use --device auto or cpu. "
            f"For an NVIDIA card on Linux or WSL, {install_hint('gpu')}."
        )
    return Device("gpu" if gpus and requested != "cpu" else "cpu", backend)


@cache
def start(requested: str) -> Device:
    """Import Keras quietly, and say where it will compute."""
    environment.set_defaults()
    if requested == "cpu":
        os.environ.update(CUDA_VISIBLE_DEVICES="-1", JAX_PLATFORMS="cpu", KERAS_TORCH_DEVICE="cpu")
    with progress.native_logs_hidden(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            import keras
        except (ImportError, ValueError) as error:
            raise StackfoldError(
                f"Keras cannot start: {error}. Install the backend that KERAS_BACKEND names "
                "(tensorflow, jax or torch), or unset it."
            ) from error
        try:
            gpus = keras.distribution.list_devices("gpu")
        except RuntimeError:  # JAX's way of saying that there is none.
            gpus = []
    keras.config.set_image_data_format("channels_last")
    device = choose(requested, gpus, keras.config.backend())
    progress.say(f"Computing on the {device}")
    return device
