"""An ONNX model, exported with its weights."""

from pathlib import Path

import numpy as np
import onnx
from networks import onnxruntime_results
from onnx import helper, numpy_helper


def test_a_block_with_batch_normalisation_runs_without_python(lift, workshop):
    rng = np.random.default_rng(0)
    shapes = {"w": (8, 8, 3, 3), **dict.fromkeys(["scale", "bias", "mean", "variance"], (8,))}
    weights = [numpy_helper.from_array(rng.random(s, np.float32), n) for n, s in shapes.items()]
    nodes = [
        helper.make_node("Conv", ["x", "w"], ["sums"], pads=[1] * 4),
        helper.make_node("BatchNormalization", ["sums", *list(shapes)[1:]], ["normal"]),
        helper.make_node("Add", ["normal", "x"], ["y"]),
    ]
    x, y = (helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, [1, 8, 9, 9]) for n in "xy")
    graph = helper.make_graph(nodes, "block", [x], [y], weights)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    onnx.save(model, "block.onnx")
    np.save("x.npy", image := rng.random((1, 8, 9, 9), np.float32))

    lift("export block.onnx x=x.npy -o out")
    assert Path("out/kernels/setup.c").exists()
    assert "agrees with the stored result" in workshop.make("out", "check")
    (expected,) = onnxruntime_results(model, {"x": image})
    stored = np.fromfile("out/example/result0.bin", np.float32)
    np.testing.assert_allclose(stored, expected.ravel(), rtol=1e-4)
