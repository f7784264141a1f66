"""Augmentation for `full` depth. It runs outside Keras, so one seed fixes it on every backend."""

import numpy as np
from PIL import Image, ImageEnhance


def augment(images: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return np.stack([_vary(pixels, rng) for pixels in images])


def _vary(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    height, width, _ = pixels.shape
    # Shift and shrink inside a padded frame, since a crop could cut off what decides the class.
    top, bottom = rng.integers(0, height // 12 + 1, size=2)
    left, right = rng.integers(0, width // 12 + 1, size=2)
    padded = np.pad(pixels, ((top, bottom), (left, right), (0, 0)), mode="edge")
    picture = Image.fromarray(padded).resize((width, height), Image.Resampling.BICUBIC)
    for enhancer in (ImageEnhance.Brightness, ImageEnhance.Contrast):
        picture = enhancer(picture).enhance(rng.uniform(0.85, 1.15))
    return np.asarray(picture)
