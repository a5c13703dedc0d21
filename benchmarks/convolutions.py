"""Convolutions from real networks, with bias and ReLU. Both sides get the same ONNX model."""

from __future__ import annotations

import csv
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from onnx import ModelProto, TensorProto, helper, numpy_helper

import lift
from benchmarks.case import Array, Case, Cases, operands, wide
from benchmarks.onnx_peer import runtime_call
from benchmarks.throughput import Throughput


@dataclass(frozen=True)
class Layer:
    batch: int
    in_channels: int
    size: int
    out_channels: int
    kernel: int
    stride: int
    pad: int

    def __str__(self) -> str:
        stride = f"/{self.stride}" * (self.stride > 1)
        image = f"{self.in_channels}x{self.size}x{self.size}"
        return f"{image} to {self.out_channels}, {self.kernel}x{self.kernel}{stride}"

    @property
    def terms(self) -> int:
        return self.in_channels * self.kernel**2

    def arrays(self) -> tuple[Array, Array, Array]:
        """The images, the filters and the bias."""
        images = self.batch, self.in_channels, self.size, self.size
        filters = self.out_channels, self.in_channels, self.kernel, self.kernel
        bias = np.linspace(-1, 1, self.out_channels, dtype=np.float32)
        return *operands(images, filters, self.terms), bias

    def truth(self, images: Array, filters: Array, bias: Array) -> object:
        padded = np.pad(wide(images), [(0, 0)] * 2 + [(self.pad, self.pad)] * 2)
        windows = sliding_window_view(padded, filters.shape[2:], (2, 3))
        windows = windows[:, :, :: self.stride, :: self.stride]
        sums = np.einsum("ncyxij,ocij->noyx", windows, wide(filters), optimize=True)
        return np.maximum(sums + bias[:, None, None], 0)

    def model(self, images: Array, filters: Array, bias: Array) -> ModelProto:
        geometry = {"pads": [self.pad] * 4, "strides": [self.stride] * 2}
        graph = helper.make_graph(
            [
                helper.make_node("Conv", ["images", "filters", "bias"], ["sums"], **geometry),
                helper.make_node("Relu", ["sums"], ["result"]),
            ],
            "layer",
            [helper.make_tensor_value_info("images", TensorProto.FLOAT, images.shape)],
            [helper.make_tensor_value_info("result", TensorProto.FLOAT, [None] * 4)],
            [numpy_helper.from_array(filters, "filters"), numpy_helper.from_array(bias, "bias")],
        )
        # The newest versions that onnx writes are often ahead of those that onnxruntime reads.
        return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])

    def case(self) -> Case:
        arrays = images, _, _ = self.arrays()
        model, truth = self.model(*arrays), self.truth(*arrays)
        peer = runtime_call(model, images)
        return Case(lift.from_onnx(model), (images,), peer, truth, 2 * self.terms * np.size(truth))


def _layers() -> list[Layer]:
    lines = Path(__file__).with_suffix(".csv").read_text().splitlines()
    rows = csv.DictReader(line for line in lines if not line.startswith("#"))
    return [Layer(**{name: int(value) for name, value in row.items()}) for row in rows]


LAYERS = _layers()
CASES: Cases = {str(layer): layer.case for layer in LAYERS}

table = Throughput(CASES, "onnxruntime", mean=0.8, with_c=False)
