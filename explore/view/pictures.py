"""Any array as an image."""

from __future__ import annotations

import base64
import io
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from explore.view.questions import Json

Floats = NDArray[np.float64]

_NOT_FINITE = (1.0, 0.0, 1.0)
_NEGATIVE, _POSITIVE = np.array([0.3, 0.62, 1.0]), np.array([1.0, 0.62, 0.25])
_HEAVY_TAIL = 100
_UNDERSHOOT = 0.1
"""A picture that a filter has pushed only this far below 0 is still grey."""
_LEAST_SIDE = 5
"""A last dimension of 2 or 3 holds a pixel's parts only under two that are at least this long."""


def picture(value: Any, side: int) -> Json:
    """A PNG at most `side` pixels long, with what its colours mean. A scalar is only text."""
    array = np.asarray(value)
    if not array.ndim or not array.size:
        return {"range": str(array[()]) if array.size else "empty"}
    finite = array[np.isfinite(array)] if array.dtype.kind not in "biu" else array
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
    kind, plane = _arranged(array)
    step = math.ceil(max(plane.shape[:2]) / side)
    # Only the pixels that are shown are converted. A thin side keeps all that it has.
    rows, columns = (
        step if length > side or step <= length / 8 else 1 for length in plane.shape[:2]
    )
    shown = plane[::rows, ::columns].astype(np.float64)
    with np.errstate(all="ignore"):
        colours, key = _COLOURS[kind](shown, low, high)
    colours[~np.isfinite(np.atleast_3d(shown)).all(-1)] = _NOT_FINITE
    image, file = Image.fromarray(np.rint(255 * colours.clip(0, 1)).astype(np.uint8)), io.BytesIO()
    image.save(file, format="PNG", compress_level=1)
    lost = array.size - finite.size
    return {
        "png": base64.b64encode(file.getvalue()).decode(),
        "range": f"{low:.4g} to {high:.4g}" + f"; {lost:,} not finite" * bool(lost),
        "key": key + "; magenta is NaN or infinite" * bool(lost),
    }


def _arranged(array: NDArray[Any]) -> tuple[str, NDArray[Any]]:
    """The kind of picture, and the array with its rows and columns first."""
    if array.ndim > 2:
        array = np.atleast_2d(array.squeeze())
    if array.ndim == 3 and min(array.shape[:2]) >= _LEAST_SIDE and array.shape[2] in (2, 3):
        return "vectors" if array.shape[2] == 2 else "colour", array
    if array.ndim == 3 and array.shape[2] < min(array.shape[:2]):
        array = np.moveaxis(array, 2, 0)
    if array.ndim <= 2:
        return "levels", np.atleast_2d(array)
    planes = array.reshape(-1, *array.shape[-2:])
    across = math.ceil(math.sqrt(len(planes)))
    grid = np.pad(planes, ((0, -len(planes) % across), (0, 1), (0, 1)))
    return "levels", np.vstack(
        [np.hstack(row) for row in grid.reshape(-1, across, *grid.shape[1:])]
    )


def _levels(shown: Floats, low: float, high: float) -> tuple[Floats, str]:
    most = max(-low, high)
    # A few huge values, as in a spectrum, would leave all the others black.
    usual = np.quantile(abs(np.nan_to_num(shown)), 0.9)
    unit = usual if 0 < usual < most / _HEAVY_TAIL else None
    scale = ", on a logarithmic scale" * bool(unit)

    def level(x: Any) -> Any:
        return np.arcsinh(x / unit) if unit else x

    if low < -_UNDERSHOOT * high:
        hues = np.where(shown[..., None] < 0, _NEGATIVE, _POSITIVE)
        key = f"blue is {-most:.4g}, black 0, orange {most:.4g}{scale}"
        return hues * level(abs(shown[..., None])) / level(most), key
    low, high = (low, high) if low < high else (0, high or 1)
    grey = (level(shown) - level(low)) / (level(high) - level(low))
    return np.stack([grey] * 3, -1), f"black is {low:.4g}, white {high:.4g}{scale}"


def _colour(shown: Floats, low: float, high: float) -> tuple[Floats, str]:
    """A picture's own scale is kept where it has a usual one, so that it doesn't flicker."""
    if low >= 0 and high <= 255:
        low, high = 0, 1 if high <= 1 else 255
    return (shown - low) / (high - low or 1), f"red, green and blue, from {low:.4g} to {high:.4g}"


def _vectors(shown: Floats, low: float, high: float) -> tuple[Floats, str]:
    most = max(-low, high) or 1
    angle = np.arctan2(shown[..., 1:], shown[..., :1])
    hues = 0.5 + 0.5 * np.cos(angle - np.arange(3) * 2 * np.pi / 3)
    length = np.linalg.norm(shown, axis=-1, keepdims=True)
    return hues * length / most, f"the hue is a pair's direction; black is 0, bright {most:.4g}"


_COLOURS = {"levels": _levels, "colour": _colour, "vectors": _vectors}
