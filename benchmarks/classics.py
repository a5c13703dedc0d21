"""The examples that no library is made for, beside the loops that one would write in Numba."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks import numba_loops
from benchmarks.case import PHOTOGRAPH, Array, Case, Cases, operands, uniform
from benchmarks.throughput import Throughput

f32 = np.float32

_LENGTH = 16_000_000
_SIDE = 4096
_CLUSTERING = (100_000, 16, 32)


def _case(name: str, *inputs: Any) -> Case:
    return Case.of_example(name, getattr(numba_loops, name), *inputs)


def _whole_numbers(*shape: int, seed: int = 0) -> Array:
    """Their sums are exact, so rounding neither breaks a tie nor builds up in a running total."""
    return np.random.default_rng(seed).integers(-50, 51, shape).astype(f32)


def asum(n: int) -> Case:
    return _case("asum", uniform(n, low=-1))


def dot(n: int) -> Case:
    return _case("dot", *operands([n], [n], terms=n))


def scal(n: int) -> Case:
    return _case("scal", f32(1.5), uniform(n))


def gemv(m: int, n: int) -> Case:
    return _case("gemv", f32(1.5), *operands([m, n], [n], terms=n), f32(-0.5), uniform(m))


def gesummv(m: int, n: int) -> Case:
    A, x = operands([m, n], [n], terms=n)
    return _case("gesummv", f32(1.5), A, f32(-0.5), uniform(m, n, low=-1), x)


def blackscholes(n: int) -> Case:
    spots, strikes = uniform(n, low=5, high=30), uniform(n, low=1, high=100, seed=1)
    years = uniform(n, low=0.25, high=10, seed=2)
    return _case("blackscholes", spots, strikes, years, f32(0.02), f32(0.3))


def background(height: int, width: int) -> Case:
    return _case("background", uniform(height, width, 3), uniform(height, width, 3, seed=1))


def clustering(name: str, points: int, dimensions: int, centres: int) -> Case:
    inputs = _whole_numbers(points, dimensions), _whole_numbers(centres, dimensions, seed=1)
    return _case(name, *inputs)


def mandelbrot(height: int, width: int, limit: int) -> Case:
    xs, ys = np.linspace(-2, 1, width, dtype=f32), np.linspace(-1.2, 1.2, height, dtype=f32)
    return replace(_case("mandelbrot", xs, ys, np.int32(limit)), metric=_share_unequal)


def _share_unequal(result: NDArray[Any], truth: NDArray[Any]) -> float:
    """At the set's edge the steps are chaotic, so in Float32 a few counts must come out unequal."""
    return float(np.mean(result != truth))


def nbody(n: int) -> Case:
    positions, velocities = uniform(n, 3, low=-1), uniform(n, 3, low=-1, seed=1)
    return _case("nbody", positions, velocities, uniform(n, seed=2), f32(0.1), f32(0.01))


def mriq(voxels: int, samples: int) -> Case:
    places, frequencies = uniform(voxels, 3, low=-0.5, high=0.5), uniform(samples, 3, seed=1)
    return _case("mriq", places, 32 * frequencies - 16, *uniform(2, samples, high=0.1, seed=2))


def jacobi3d(depth: int, height: int, width: int, steps: int) -> Case:
    return _case("jacobi3d", uniform(depth, height, width), np.int32(steps))


def hotspot(*shape: int) -> Case:
    return _case("hotspot", uniform(*shape), uniform(*shape, seed=1), *f32([0.1, 0.2, 0.05, 3, 1]))


def prefixsum(n: int) -> Case:
    return _case("prefixsum", _whole_numbers(n))


def histogram(*shape: int) -> Case:
    return _case("histogram", np.random.default_rng(0).integers(0, 256, shape, dtype=np.uint8))


def spmv(n: int, per_row: int) -> Case:
    generator = np.random.default_rng(0)
    lengths = generator.integers(0, 2 * per_row + 1, n)
    starts = np.concatenate([[0], lengths.cumsum()]).astype(np.int32)
    columns = generator.integers(0, n, starts[-1], dtype=np.int32)
    values, x = operands([len(columns)], [n], terms=per_row)
    return _case("spmv", values, columns, starts, x)


_ROWS: dict[str, tuple[Callable[..., Case], tuple[int, ...]]] = {
    "asum.lift {:,}": (asum, (_LENGTH,)),
    "dot.lift {:,}": (dot, (_LENGTH,)),
    "scal.lift {:,}": (scal, (_LENGTH // 4,)),
    "gemv.lift {}x{}": (gemv, (_SIDE, _SIDE)),
    "gesummv.lift {}x{}": (gesummv, (_SIDE, _SIDE)),
    "blackscholes.lift {:,}": (blackscholes, (500_000,)),
    "background.lift {}x{}": (background, (1080, 1920)),
    "nearest.lift {:,}x{}, {} centres": (partial(clustering, "nearest"), _CLUSTERING),
    "kmeans.lift {:,}x{}, {} centres": (partial(clustering, "kmeans"), _CLUSTERING),
    "mandelbrot.lift {}x{}, up to {} steps": (mandelbrot, (512, 640, 64)),
    "nbody.lift {:,}": (nbody, (4096,)),
    "mriq.lift {:,} voxels, {} samples": (mriq, (4096, 512)),
    "jacobi3d.lift {}x{}x{}, {} steps": (jacobi3d, (128, 128, 256, 4)),
    "hotspot.lift {}x{}": (hotspot, PHOTOGRAPH),
    "prefixsum.lift {:,}": (prefixsum, (_LENGTH // 4,)),
    "histogram.lift {}x{}": (histogram, (_SIDE, _SIDE)),
    "spmv.lift {:,} rows of about {}": (spmv, (100_000, 32)),
}

CASES: Cases = {name.format(*sizes): partial(make, *sizes) for name, (make, sizes) in _ROWS.items()}

table = Throughput(CASES, "Numba", each=0.5, mean=1, rates=False)
