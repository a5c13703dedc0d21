"""What it takes to get a network's first result: the seconds and peak memory of a whole process."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx

from benchmarks.case import Options, WrongResultError
from benchmarks.report import at_most, duration, header, ratio, row, verdict
from lift.rewrites.conversions import relative_error
from tests.networks import light_model, random_inputs

_NETWORKS = ("alexnet", "zfnet", "googlenet", "vgg19", "resnet50", "densenet121")
_TARGETS = ("opencl", "c")
_COLD_SECONDS, _CACHED_SECONDS, _MEMORY = 120, 5, 1.5
_TOLERANCE = 1e-3


class _Run(NamedTuple):
    seconds: float
    peak_bytes: int
    result: np.ndarray


def table(options: Options) -> Iterator[str]:
    rows = options.select({f"{n} on {t}": (n, t) for n in _NETWORKS for t in _TARGETS})
    if rows:
        yield header("network", "cache", "time", "target", "peak", "/ onnxruntime's", "target")
    for name, (network, target) in rows.items():
        peer, cold, cached = _runs(network, target, options.seed)
        for state, run, most in (("empty", cold, _COLD_SECONDS), ("full", cached, _CACHED_SECONDS)):
            if not (error := relative_error(run.result, peer.result)) <= _TOLERANCE:
                raise WrongResultError(f"{name} differs from onnxruntime by {error:.1e}")
            is_timed = network == "resnet50"
            in_time = verdict(f"≤ {most} s", run.seconds <= most) if is_timed else ""
            cost, peak = run.peak_bytes / peer.peak_bytes, f"{run.peak_bytes >> 20} MiB"
            memory = peak, ratio(cost), at_most(_MEMORY, cost)
            yield row(name, state, duration(run.seconds), in_time, *memory)


def _runs(network: str, target: str, seed: int) -> list[_Run]:
    """onnxruntime's; ours with an empty cache; and ours with what that left there."""
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, name) for name in ("model.onnx", "image.npy", "result.npy")]
        model = light_model(network, seed, logits=True)
        onnx.save(model, files[0])
        np.save(files[1], *random_inputs(model, seed).values())

        def run(side: str) -> _Run:
            start = time.perf_counter()
            output = subprocess.check_output(
                [sys.executable, "-m", "benchmarks.network_run", side, *files],
                cwd=Path(__file__).parent.parent,
                env=os.environ | {"LIFT_CACHE_DIR": folder},
            )
            return _Run(time.perf_counter() - start, int(output), np.load(files[2]))

        return [run(side) for side in ("onnxruntime", target, target)]
