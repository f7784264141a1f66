"""One converter per family, from a checkpoint's tensors to those that the builder's layers take."""

from . import convnext, dinov2, siglip, vit

__all__ = ["convnext", "dinov2", "siglip", "vit"]
