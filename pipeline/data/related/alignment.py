"""Lays one picture over another, and measures how well they agree."""

from contextlib import suppress

import cv2
import numpy as np

_LEAST_OVERLAP = 0.3
_BORDER = 2
#: In grey levels. A change that is fainter than this may be compression noise.
_NOISE = 0.7
_WORTH_REFINING = (0.5, 0.96)
_REFINEMENT = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 5, 0.01)


def agreement(first: np.ndarray, second: np.ndarray, transform: np.ndarray) -> float:
    """Up to 1: how alike the pictures' slopes run, where they overlap under `transform`.

    The transform takes a position in the first picture to the second, both from the centre.
    """
    centres = [(np.array(picture.shape[::-1]) - 1) / 2 for picture in (first, second)]
    warp = transform.astype(np.float32)
    warp[:, 2] += centres[1] - warp[:, :2] @ centres[0]
    slopes = _slopes(first)
    score = _correlation(slopes, second, warp)
    if _WORTH_REFINING[0] <= score < _WORTH_REFINING[1]:
        with suppress(cv2.error):  # Raised when the pictures are too unlike to converge.
            _, refined = cv2.findTransformECC(
                _detail(first), _detail(second), warp, cv2.MOTION_AFFINE, _REFINEMENT
            )
            score = max(score, _correlation(slopes, second, refined))
    return score


def _slopes(picture: np.ndarray) -> np.ndarray:
    """The direction of the gradient at each pixel, whatever its strength.

    Look-alikes share their outline and their strong edges. Only versions of one picture also
    share the faint shading in between, so that is made to count as much.
    """
    smooth = cv2.GaussianBlur(picture, (5, 5), 0.7)
    dx, dy = (cv2.Sobel(smooth, -1, *order, ksize=1) for order in ((1, 0), (0, 1)))
    return np.array([dx, dy]) / np.sqrt(dx * dx + dy * dy + _NOISE**2)


def _detail(picture: np.ndarray) -> np.ndarray:
    """Fine detail at even contrast, so that a change of lighting does not pull the alignment."""
    fine = picture - cv2.GaussianBlur(picture, (7, 7), 1.4)
    return fine / np.sqrt(cv2.blur(fine * fine, (5, 5)) + _NOISE**2)


def _correlation(slopes: np.ndarray, second: np.ndarray, warp: np.ndarray) -> float:
    size, inner = slopes.shape[:0:-1], np.s_[..., _BORDER:-_BORDER, _BORDER:-_BORDER]
    inside = np.zeros(second.shape, np.uint8)
    inside[inner] = 1
    overlap = cv2.warpAffine(inside, warp, size, flags=cv2.WARP_INVERSE_MAP)[inner]
    if np.count_nonzero(overlap) < _LEAST_OVERLAP * overlap.size:
        return 0.0
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    moved = cv2.warpAffine(second, warp, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)
    a, b = (slopes[inner] * overlap).ravel(), (_slopes(moved)[inner] * overlap).ravel()
    return float(a @ b / np.sqrt((a @ a) * (b @ b) + 1e-6))
