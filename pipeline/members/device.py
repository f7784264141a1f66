"""Starts Keras, and chooses between the GPU and the CPU."""

import gc
import os
import random
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

from ..errors import StackfoldError, install_hint
from ..settings.schema import Member
from ..utils import environment
from ..utils.log import logger, native_logs_hidden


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
    with native_logs_hidden(), warnings.catch_warnings():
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
    logger.info(f"Computing on the {device}")
    return device


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Keras layers draw their seeds from Python's generator. The caller's state is kept."""
    before = random.getstate()
    random.seed(seed)
    try:
        yield
    finally:
        random.setstate(before)


def release_memory() -> None:
    """Drop a finished member's graphs, which Keras and TensorFlow would otherwise keep."""
    import keras

    policy = keras.config.dtype_policy()
    keras.utils.clear_session(free_memory=False)
    keras.config.set_dtype_policy(policy)
    gc.collect()


@contextmanager
def out_of_memory_explained(member: Member, batch_size: int | None = None) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # Each backend has its own type for this, and only the running one can be imported.
        signs = "ResourceExhausted|RESOURCE_EXHAUSTED|OutOfMemory|MemoryError|out of memory"
        if isinstance(error, StackfoldError) or not re.search(signs, f"{type(error)} {error}"):
            raise
        size = batch_size or member.batch_size
        raise StackfoldError(
            f"{member.name} ran out of memory at a batch size of {size}. Lower it, as with "
            f"--batch-size {max(1, size // 2)}, or lower --image-size. To keep the other members "
            f"as they are, pass that to 'stackfold train-oof --backbone {member.name}'."
        ) from error
