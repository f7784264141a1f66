"""Finds a backbone by its name, or restores one from a saved record."""

import importlib
import pkgutil
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from .families import families
from .spec import BackboneError, BackboneSpec, Checkpoint


@cache
def registry() -> dict[str, BackboneSpec]:
    """The declared backbones by name. Each module in this folder that defines `SPEC` is one."""
    modules = (
        importlib.import_module(f"{__package__}.{module.name}")
        for module in pkgutil.iter_modules([str(Path(__file__).parent)])
    )
    return {module.SPEC.name: module.SPEC for module in modules if hasattr(module, "SPEC")}


def from_declaration(declaration: Mapping[str, Any]) -> BackboneSpec:
    """The inverse of `BackboneSpec.declaration`."""
    family, source = declaration["family"], declaration["checkpoint"]
    if family not in families():
        raise BackboneError(
            f"The backbone {declaration['name']} is of the family '{family}', which this version "
            "of stackfold cannot build. Use the version that saved it, or a later one."
        )
    checkpoint = Checkpoint(
        source["repository"], source["revision"], tuple(source["mean"]), tuple(source["std"])
    )
    restored = {
        "family": families()[family],
        "checkpoint": checkpoint,
        "pooled": tuple(declaration["pooled"]),
    }
    return BackboneSpec(**{**declaration, **restored})
