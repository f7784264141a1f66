"""Chooses between the GPU and the CPU. Keras starts only if there may be a GPU to ask it about."""

import gc
import json
import os
import platform
import random
import re
import shutil
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from ctypes.util import find_library
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from ..errors import StackfoldError, install_hint
from ..utils.environment import library_defaults
from ..utils.log import logger, native_logs_hidden


@dataclass(frozen=True)
class Device:
    kind: Literal["cpu", "gpu"]

    @property
    def dtype_policy(self) -> str:
        return "mixed_float16" if self.kind == "gpu" else "float32"

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Keras builds and computes on this device in here. The caller's own set-up is restored."""
        start_keras()
        import keras

        policy, data_format = keras.config.dtype_policy(), keras.config.image_data_format()
        keras.config.set_dtype_policy(self.dtype_policy)
        keras.config.set_image_data_format("channels_last")
        try:
            with keras.device("cpu:0") if self.kind == "cpu" and has_gpu() else nullcontext():
                yield
        finally:
            keras.config.set_dtype_policy(policy)
            keras.config.set_image_data_format(data_format)

    def __str__(self) -> str:
        return "CPU" if self.kind == "cpu" else f"GPU ({start_keras()}, mixed precision)"


CPU, GPU = Device("cpu"), Device("gpu")


def choose(requested: str) -> Device:
    """Resolve `--device`. Under `auto`, say why a card that is present goes unused."""
    if requested == "cpu":
        return CPU
    try:
        if (requested == "gpu" or _may_have_gpu()) and has_gpu():
            return GPU
        reason = _why_keras_has_no_gpu()
    except StackfoldError as error:
        reason = str(error)
    if requested == "gpu":
        raise StackfoldError(f"--device gpu was asked for, but Keras sees no GPU. {reason}")
    if _has_nvidia_card():
        logger.warning(f"This machine's NVIDIA card goes unused. {reason}")
    return CPU


def for_prediction(requested: str) -> Device:
    """Only `gpu` leaves the CPU, so that a model's answers do not depend on the machine."""
    if requested != "gpu":
        return CPU
    logger.info(f"Computing on the {choose(requested)}. Members in int8 stay on the CPU.")
    return GPU


@cache
def start_keras() -> str:
    """Import Keras quietly, and return the name of its backend."""
    with library_defaults(), native_logs_hidden(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            import keras
        except (ImportError, ValueError) as error:
            raise StackfoldError(
                f"Keras cannot start: {error}. Install Keras and the backend that KERAS_BACKEND "
                "names: tensorflow, which is the default, jax or torch."
            ) from error
        keras.ops.zeros(1)  # A backend reads some variables only at its first operation.
    return str(keras.config.backend())


def has_gpu() -> bool:
    """Whether Keras can compute on one."""
    if start_keras() == "torch":
        import torch

        return bool(torch.cuda.is_available() or torch.backends.mps.is_available())
    import keras

    try:
        return bool(keras.distribution.list_devices("gpu"))
    except RuntimeError:  # JAX's way of saying that there is none.
        return False


def _may_have_gpu() -> bool:
    """Whether it is worth starting Keras to ask."""
    if "keras" in sys.modules:
        return True
    is_apple_silicon = (sys.platform, platform.machine()) == ("darwin", "arm64")
    if _backend() != "tensorflow":
        has_amd_driver = Path("/dev/kfd").exists()
        return _has_nvidia_card() or has_amd_driver or is_apple_silicon
    if is_apple_silicon:
        return bool(find_spec("tensorflow-plugins"))  # Where tensorflow-metal installs itself.
    return platform.system() == "Linux" and _has_nvidia_card() and _has_cudnn()


def _backend() -> str:
    """The one that Keras has, or would take."""
    if "keras" in sys.modules:
        return start_keras()
    saved = "tensorflow"
    with suppress(OSError, ValueError, KeyError):
        home = Path(os.environ.get("KERAS_HOME") or Path.home() / ".keras")
        saved = json.loads((home / "keras.json").read_bytes())["backend"]
    return os.environ.get("KERAS_BACKEND") or saved


def _has_cudnn() -> bool:
    return bool((find_spec("nvidia") and find_spec("nvidia.cudnn")) or find_library("cudnn"))


def _has_nvidia_card() -> bool:
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return bool(shutil.which("nvidia-smi")) and not is_hidden


def _why_keras_has_no_gpu() -> str:
    backend = _backend()
    if backend != "tensorflow":
        return f"The installed {backend} has no working GPU support. Install its build for CUDA."
    if platform.system() != "Linux":
        return (
            f"TensorFlow has no GPU support on {platform.system()}. Install PyTorch and set "
            "KERAS_BACKEND=torch or, on Windows, use WSL."
        )
    if _has_nvidia_card() and not _has_cudnn():
        return f"TensorFlow lacks NVIDIA's CUDA libraries. To get them, {install_hint('gpu')}."
    return "TensorFlow's CUDA libraries find no card. Check the driver with nvidia-smi."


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

    policy, data_format = keras.config.dtype_policy(), keras.config.image_data_format()
    keras.utils.clear_session(free_memory=False)
    keras.config.set_dtype_policy(policy)
    keras.config.set_image_data_format(data_format)
    gc.collect()


@contextmanager
def out_of_memory_explained(member: str, batch_size: int) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # Each backend has its own type for this, and only the running one can be imported.
        signs = "ResourceExhausted|RESOURCE_EXHAUSTED|OutOfMemory|MemoryError|out of memory"
        if isinstance(error, StackfoldError) or not re.search(signs, f"{type(error)} {error}"):
            raise
        raise StackfoldError(
            f"{member} ran out of memory at a batch size of {batch_size}. Lower it, as with "
            f"--batch-size {max(1, batch_size // 2)}, or lower --image-size. To keep the other "
            f"members as they are, pass that to 'stackfold train-oof --backbone {member}'."
        ) from error
