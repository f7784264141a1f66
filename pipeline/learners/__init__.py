"""The registry of learners. Each module here lists its own in `LEARNERS`."""

import importlib
import pkgutil
from functools import cache

from ..errors import StackfoldError, unknown_name
from .base import Learner

#: Not learners, but ways to choose one: from a short list, or from the whole registry.
AUTO = "auto"
ALL = "all"


@cache
def registry() -> dict[str, Learner]:
    return {
        learner.name: learner
        for module in pkgutil.iter_modules(__path__)
        for learner in getattr(importlib.import_module(f"{__name__}.{module.name}"), "LEARNERS", ())
    }


def get(name: str) -> Learner:
    if name not in registry():
        raise StackfoldError(unknown_name("learner", name, [*registry(), AUTO, ALL]))
    return registry()[name]
