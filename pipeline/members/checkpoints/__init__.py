"""From a backbone's name to its spec, and from a spec to its starting weights."""

from .hub import download
from .lookup import HUB_PREFIX, find
from .weights import identify, initialise, locate

__all__ = ["HUB_PREFIX", "download", "find", "identify", "initialise", "locate"]
