"""Stacked image classifiers from pretrained Keras backbones."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .errors import StackfoldError
    from .estimator import StackClassifier
    from .members.own import KerasMember

__all__ = ["KerasMember", "StackClassifier", "StackfoldError"]
__version__ = "0.3.0.dev0"

_HOMES = {
    "KerasMember": "members.own",
    "StackClassifier": "estimator",
    "StackfoldError": "errors",
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that the command line starts at once.
    if name not in _HOMES:
        raise AttributeError(f"module 'stackfold' has no attribute '{name}'")
    return getattr(import_module(f"stackfold.{_HOMES[name]}"), name)
