"""The HOG pyramid of 640x480 beside dlib's, and how long it takes to be ready.

dlib's headers and library are looked for under `DLIB_PREFIX`, or else where the compiler looks.
"""

from __future__ import annotations

import ctypes
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from benchmarks import report
from benchmarks.case import Options, WrongResultError, check
from benchmarks.timing import interleaved, seconds
from lift import vision
from lift.runtime.host import host_machine
from tests import hog_truth

_TARGET = 3
_COLD_SECONDS = 60
_FULL_SIZE = 10
"""The level with the original image and cells of 8 pixels."""


def photograph(height: int = 480, width: int = 640) -> NDArray[np.uint8]:
    """Smooth regions with a little noise, as in a photograph."""
    generator = np.random.default_rng(0)
    smooth = hog_truth.resize(generator.uniform(8, 247, (24, 32, 3)), height, width)
    return np.asarray(smooth + generator.uniform(-8, 8, smooth.shape), np.uint8)


def _dlib(folder: str) -> ctypes.CDLL:
    source, library = Path(__file__).with_name("hog_dlib.cpp"), f"{folder}/hog.so"
    flags = ["-O3", "-march=native", "-fopenmp", "-shared", "-fPIC"]
    if prefix := os.environ.get("DLIB_PREFIX"):
        flags += [f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib"]
    subprocess.run(["c++", *flags, source, "-o", library, "-ldlib"], check=True)
    return ctypes.CDLL(library)


def _check_dlib(dlib: ctypes.CDLL, truth: NDArray[np.float64]) -> None:
    """Its borders and its rounding are its own, so only the mean difference is small."""
    dlib.plane.restype, shape = ctypes.POINTER(ctypes.c_float), (ctypes.c_long * 2)()
    pointers = [dlib.plane(_FULL_SIZE, feature, shape) for feature in range(31)]
    found = np.stack([np.ctypeslib.as_array(each, tuple(shape)) for each in pointers], -1)
    if found.shape != truth.shape or abs(found - truth).mean() > 0.25 * truth.mean():
        raise WrongResultError("dlib's features are far from the truth")


def _speeds(rounds: int) -> Iterator[str]:
    """dlib itself uses one thread. The second peer spreads its scales over all cores."""
    image, cores = photograph(), host_machine().cores
    truth = hog_truth.hog(image)
    with tempfile.TemporaryDirectory() as folder:
        dlib = _dlib(folder)
    peer = partial(dlib.pyramid, ctypes.c_void_p(image.ctypes.data), *image.shape[:2])
    peer(cores)
    _check_dlib(dlib, truth)
    sides = {"alone": partial(peer, 1), "shared": partial(peer, cores)}
    for target, magnitude in (("opencl", "l2"), ("opencl", "l1"), ("c", "l2")):
        ours = partial(vision.hog_pyramid, image, magnitude=magnitude, target=target)
        check(target, ours()[_FULL_SIZE].features, hog_truth.hog(image, 8, magnitude))
        sides[f"{target}, {magnitude}"] = ours  # type: ignore[assignment]
    times = interleaved(sides, rounds)
    alone, shared = times.pop("alone"), times.pop("shared")
    peers = (
        f"dlib on one thread, {report.duration(alone)}",
        f"dlib on {cores} threads, {report.duration(shared)}",
    )
    yield report.header("40 scales of 640x480", "Lift", *peers, "target, on the same cores")
    for name, time in times.items():
        verdict = report.verdict(f"{_TARGET}x", shared / time >= _TARGET)
        ratios = report.ratio(alone / time), report.ratio(shared / time)
        yield report.row(name, report.duration(time), *ratios, verdict)


def _waits() -> Iterator[str]:
    yield report.header("a new process", "first pyramid", "first of another size", "target")
    with tempfile.TemporaryDirectory() as cache:
        for name in ("from cold", "from the cache"):
            command = [sys.executable, "-m", __name__]
            env = os.environ | {"LIFT_CACHE_DIR": cache}
            done = subprocess.run(command, env=env, stdout=subprocess.PIPE, text=True, check=True)
            first, second = map(float, done.stdout.split())
            verdict = report.verdict(f"{_COLD_SECONDS} s", first <= _COLD_SECONDS)
            yield report.row(name, report.duration(first), report.duration(second), verdict)


def table(options: Options) -> Iterator[str]:
    if options.only in "first pyramid":
        yield from _waits()
        yield ""
    if options.only in "40 scales":
        yield from _speeds(options.rounds)


if __name__ == "__main__":
    print(
        *(
            seconds(partial(vision.hog_pyramid, each))
            for each in (photograph(), photograph(375, 500))
        )
    )
