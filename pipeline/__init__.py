"""Stacked image classifiers from pretrained Keras backbones."""

__version__ = "0.1.0"
