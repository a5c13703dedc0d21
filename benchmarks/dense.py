"""AlexNet's features of 2,000 regions from a dense pyramid, beside the network on each region."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

import lift
from benchmarks import report
from benchmarks.case import Options, check
from benchmarks.hog import photograph
from benchmarks.timing import interleaved, seconds
from lift import vision
from tests import networks

_TARGET = 10
_COLD_SECONDS = 60
_REGIONS = 2000
_SAMPLE = 64
"""The regions that go through the network one by one. Its time doesn't depend on which."""
_BATCHES = (1, 4, 16)
_MEAN, _DEVIATION = 128, 64
_PYRAMIDS: dict[str, dict[str, int]] = {
    "the default": {},
    "5 to an octave": {"interval": 5},
    "5 octaves of 5": {"interval": 5, "octaves": 5},
}


def _boxes() -> NDArray[np.int64]:
    """Anywhere in 640x480, with sides from 20 pixels to all of it, even in their logarithms."""
    generator, whole = np.random.default_rng(0), np.array([640, 480])
    sides = np.exp(generator.uniform(np.log(20), np.log(whole), (_REGIONS, 2))).astype(np.int64)
    corners = generator.integers(0, whole - sides + 1)
    return np.hstack([corners, corners + sides])


def _dense(net: vision.DenseNetwork, image: Any, boxes: Any, **options: int) -> Any:
    return net.pyramid(image, **options).warped(boxes)


def _each(network: lift.Compiled, batches: Any) -> Any:
    return [network(batch) for batch in batches]


def _check_dense(model: onnx.ModelProto, net: vision.DenseNetwork, image: Any) -> None:
    """The cells of the unscaled level that see no border."""
    level = next(each for each in net.pyramid(image).levels if each.scale == 1)
    (truth,) = networks.features(model, net.layer, (np.float32(image[None]) - _MEAN) / _DEVIATION)
    check("the pyramid", level.features[2:-3, 2:-3], truth[2:-3, 2:-3])


def _speeds(rounds: int) -> Iterator[str]:
    """Warping the regions is left out of the peer's time, and it has its best size of batch."""
    model, image, boxes = networks.light_model("alexnet"), photograph(), _boxes()
    net = vision.dense_network(model, _MEAN, deviation=_DEVIATION)
    _check_dense(model, net, image)
    warps = [vision.resize(image[y:v, x:u], *net.size) for x, y, u, v in boxes[:_SAMPLE]]
    regions = (np.stack(warps) - _MEAN) / _DEVIATION
    truth = networks.features(model, net.layer, regions).transpose(0, 3, 1, 2)
    regions = np.ascontiguousarray(regions.transpose(0, 3, 1, 2))
    program, peers = lift.from_onnx(networks.cut(model, net.layer)), {}
    for n in _BATCHES:
        batches = np.split(regions, _SAMPLE // n)
        peers[f"in batches of {n}"] = peer = partial(_each, program.compile(batches[0]), batches)
        check(f"batches of {n}", np.concatenate(peer()), truth)
    ours = {name: partial(_dense, net, image, boxes, **how) for name, how in _PYRAMIDS.items()}
    levels = {name: len(net.pyramid(image, **how).levels) for name, how in _PYRAMIDS.items()}
    times = interleaved(ours | peers, rounds)
    best = min(peers, key=times.__getitem__)
    each = times[best] * _REGIONS / _SAMPLE
    against = f"each region, {best}: {report.duration(each)}, from a sample of {_SAMPLE}"
    yield report.header(f"{_REGIONS:,} regions of 640x480", "scales", "dense", against, "target")
    for name in ours:
        ratio, time = each / times[name], report.duration(times[name])
        cells = str(levels[name]), time, report.ratio(ratio), report.at_least(_TARGET, ratio)
        yield report.row(name, *cells)


def _waits() -> Iterator[str]:
    columns = "the network", "its first pyramid", "first of another size", "target"
    yield report.header("a new process", *columns)
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(networks.light_model("alexnet"), path := f"{folder}/alexnet.onnx")
        for name in ("from cold", "from the cache"):
            command = [sys.executable, "-m", __name__, path]
            env = os.environ | {"LIFT_CACHE_DIR": f"{folder}/cache"}
            done = subprocess.run(command, env=env, stdout=subprocess.PIPE, text=True, check=True)
            times = list(map(float, done.stdout.split()))
            verdict = report.verdict(f"{_COLD_SECONDS} s", sum(times[:2]) <= _COLD_SECONDS)
            yield report.row(name, *map(report.duration, times), verdict)


def table(options: Options) -> Iterator[str]:
    if options.only in "first pyramid":
        yield from _waits()
        yield ""
    if options.only in "2,000 regions":
        yield from _speeds(options.rounds)


def _wait(path: str) -> None:
    images, start = (photograph(), photograph(375, 500)), time.perf_counter()
    net = vision.dense_network(path, _MEAN, deviation=_DEVIATION)
    print(time.perf_counter() - start, *(seconds(partial(net.pyramid, each)) for each in images))


if __name__ == "__main__":
    _wait(sys.argv[1])
