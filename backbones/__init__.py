"""The registry of networks. Each module here that defines `SPEC` declares one."""

import importlib
import pkgutil
from functools import cache

from . import convert
from .spec import BackboneSpec, Checkpoint

__all__ = ["BackboneSpec", "Checkpoint", "convert", "get", "registry"]
from ..errors import StackfoldError, unknown_name


@cache
def registry() -> dict[str, BackboneSpec]:
    modules = (
        importlib.import_module(f"{__name__}.{module.name}")
        for module in pkgutil.iter_modules(__path__)
    )
    return {module.SPEC.name: module.SPEC for module in modules if hasattr(module, "SPEC")}


def get(name: str) -> BackboneSpec:
    if name not in registry():
        raise StackfoldError(unknown_name("backbone", name, registry()))
    return registry()[name]
