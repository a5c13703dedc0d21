"""The convolutions on a real GPU, beside cuDNN in Float32, which is reached through PyTorch."""

from __future__ import annotations

from collections.abc import Iterator
from statistics import geometric_mean

import lift
from benchmarks import report
from benchmarks.case import Array, Options, check
from benchmarks.convolutions import LAYERS, Layer
from benchmarks.gpu_sides import find_sides
from benchmarks.timing import Call, interleaved

_TARGET = 0.5


def _cudnn(layer: Layer, arrays: tuple[Array, ...], truth: object) -> Call:
    import torch

    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    on_device = [torch.from_numpy(array).cuda() for array in arrays]

    def call() -> torch.Tensor:
        result = torch.conv2d(*on_device, stride=layer.stride, padding=layer.pad).relu_()
        torch.cuda.synchronize()
        return result

    check("cuDNN", call().cpu().numpy(), truth)
    return call


def table(options: Options) -> Iterator[str]:
    if not (layers := options.select({str(layer): layer for layer in LAYERS})):
        return
    sides, absent = find_sides()
    if "cuda" in absent:
        yield f"These rows can't run here: {absent['cuda']}.\n"
        return
    yield f"On {sides[0].name}.\n"
    yield report.header("work", "cuDNN", "cuda", "speed / peer's", "target")
    speeds = []
    for name, layer in layers.items():
        arrays = layer.arrays()
        truth = layer.truth(*arrays)
        ours, fetch = sides[0].prepare(lift.from_onnx(layer.model(*arrays)), arrays[:1])
        check("cuda", fetch(), truth)
        times = interleaved({"cuDNN": _cudnn(layer, arrays, truth), "cuda": ours}, options.rounds)
        speeds.append(times["cuDNN"] / times["cuda"])
        yield report.row(name, *map(report.duration, times.values()), report.ratio(speeds[-1]), "")
    mean = geometric_mean(speeds)
    verdict = report.at_least(_TARGET, mean)
    yield report.row(f"geometric mean of {len(speeds)}", "", "", report.ratio(mean), verdict)
