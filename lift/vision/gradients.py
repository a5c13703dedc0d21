"""Felzenszwalb's histograms of oriented gradients, for one image and for its pyramid."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lift.guard import guarded
from lift.ir.errors import InputError
from lift.vision.images import Device, Planes, count, pixels_of

Features = NDArray[np.float32]
"""[rows][columns][31]."""

_FEATURES = 31
_NORMS = {"l1": 1, "l2": 2}


@dataclass(frozen=True, eq=False)
class Level:
    features: Features
    scale: float
    """Of the resized image, against the original."""
    cell: int
    """The side of a cell, in pixels of the resized image."""


@guarded
def hog(
    image: Any, cell: int = 8, *, magnitude: str = "l2", target: Any = None, device: Any = None
) -> Features:
    """The 31 features of each cell but the outermost."""
    pixels, cell, norm = pixels_of(image), count("cell", cell), _norm(magnitude)
    if not _has_features(pixels.shape[:2], cell):
        return _none(pixels.shape[:2], cell)
    where = Device(target, device)
    return _features(where, where.planes(pixels), norm, [cell])[0]


@guarded
def hog_pyramid(
    image: Any,
    cell: int = 8,
    *,
    octaves: int = 3,
    interval: int = 10,
    magnitude: str = "l2",
    target: Any = None,
    device: Any = None,
) -> list[Level]:
    """The first octave with cells of half the size, and then all octaves: from fine to coarse.

    The first octave's images are resized from the original, and each other is half of an earlier.
    """
    pixels, cell, norm = pixels_of(image), count("cell", cell, least=2), _norm(magnitude)
    octaves, interval = count("octaves", octaves), count("interval", interval)
    if cell % 2:
        raise InputError(f"cell must be even, so that the finest levels can halve it, not {cell}")
    where = Device(target, device)
    original = where.planes(pixels) if _has_features(pixels.shape[:2], cell // 2) else None
    levels: dict[int, Level] = {}
    for step in range(interval):
        planes, scale = original, 2 ** (-step / interval)
        shape = _scaled(pixels.shape[:2], scale)
        for octave in range(octaves):
            cells = [cell] if octave else [cell, cell // 2]
            if planes is not None and _has_features(shape, cells[-1]):
                planes = where.resized(planes, *shape)
                found = _features(where, planes, norm, cells)
            else:
                found = [_none(shape, each) for each in cells]
            for k, (features, each) in enumerate(zip(found, cells, strict=True)):
                levels[(octave + 1 - k) * interval + step] = Level(features, scale, each)
            shape, scale = _scaled(shape, 0.5), scale / 2
    return [levels[k] for k in sorted(levels)]


def _features(where: Device, planes: Planes, norm: int, cells: list[int]) -> list[Features]:
    if len(cells) == 1:
        found = [where.run("hog", planes, (), (norm, *cells))]
    else:
        found = where.run("hogs", planes, (), (norm, *cells))
    # Each feature's values along a row stay together, as vector code wants them.
    return [each.transpose(0, 2, 1) for each in found]


def _norm(magnitude: Any) -> int:
    if not isinstance(magnitude, str) or magnitude not in _NORMS:
        raise InputError(f'magnitude must be "l2" or "l1", not {magnitude!r}')
    return _NORMS[magnitude]


def _scaled(shape: tuple[int, ...], scale: float) -> tuple[int, ...]:
    return tuple(math.floor(n * scale + 0.5) for n in shape)


def _inner_cells(shape: tuple[int, ...], cell: int) -> list[int]:
    return [max(0, (n + cell // 2) // cell - 2) for n in shape]


def _has_features(shape: tuple[int, ...], cell: int) -> bool:
    return all(_inner_cells(shape, cell))


def _none(shape: tuple[int, ...], cell: int) -> Features:
    return np.empty((*_inner_cells(shape, cell), _FEATURES), np.float32)
