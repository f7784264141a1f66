"""From a backbone's name to its spec, and from a spec to its starting weights."""

from .lookup import HUB_PREFIX, find
from .weights import identify, initialise, locate

__all__ = ["HUB_PREFIX", "find", "identify", "initialise", "locate"]
