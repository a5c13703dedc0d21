"""A network's convolutional layer, with its weights known beforehand to both sides."""

from __future__ import annotations

import numpy as np
import onnxruntime
from numpy.lib.stride_tricks import sliding_window_view
from onnx import TensorProto, helper, numpy_helper

import lift
from benchmarks.case import EXAMPLES, Array, Case, Cases, operands, wide
from benchmarks.throughput import Throughput
from benchmarks.timing import Call

_CHANNELS, _SIDE, _FILTERS = 128, 28, 192


def _layer() -> Case:
    terms = _CHANNELS * 3 * 3
    image, filters = operands((_CHANNELS, _SIDE, _SIDE), (_FILTERS, _CHANNELS, 3, 3), terms)
    bias = np.linspace(-1, 1, _FILTERS, dtype=np.float32)
    windows = sliding_window_view(np.pad(wide(image), ((0, 0), (1, 1), (1, 1))), (3, 3), (1, 2))
    sums = np.einsum("cyxij,ocij->oyx", windows, wide(filters), optimize=True)
    truth = np.maximum(sums + bias[:, None, None], 0)
    program = lift.load(EXAMPLES / "conv.lift").bind(filters=filters, bias=bias)
    return Case(program, (image,), _peer(image, filters, bias), truth, 2 * terms * truth.size)


def _peer(image: Array, filters: Array, bias: Array) -> Call:
    graph = helper.make_graph(
        [
            helper.make_node("Conv", ["image", "filters", "bias"], ["sums"], pads=[1, 1, 1, 1]),
            helper.make_node("Relu", ["sums"], ["result"]),
        ],
        "conv",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, [1, *image.shape])],
        [helper.make_tensor_value_info("result", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(filters, "filters"), numpy_helper.from_array(bias, "bias")],
    )
    # The newest versions that onnx writes are often ahead of those that onnxruntime reads.
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    runner = onnxruntime.InferenceSession(
        model.SerializeToString(), providers=["CPUExecutionProvider"]
    )
    return lambda: runner.run(None, {"image": image[None]})[0][0]


CASES: Cases = {f"conv.lift {_CHANNELS}x{_SIDE}x{_SIDE} to {_FILTERS}": _layer}

table = Throughput(CASES, "onnxruntime", each=0.6)
