"""The networks that come with the onnx package, with random weights. Benchmarks use them too."""

import math
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

FILES = {
    "alexnet": "bvlc_alexnet",
    "zfnet": "zfnet512",
    "googlenet": "inception_v1",
    "vgg19": "vgg19",
    "resnet50": "resnet50",
    "squeezenet": "squeezenet",
    "shufflenet": "shufflenet",
    "densenet121": "densenet121",
}
NAMES = tuple(FILES)


def light_model(name, seed=0, logits=False):
    """A network whose activations stay near 1 for standard normal images.

    A final Softmax makes every error small, so `logits` leaves it out.
    """
    folder = Path(onnx.__file__).parent / "backend/test/data/light"
    model = onnx.load(folder / f"light_{FILES.get(name, name)}.onnx")
    graph, rng = model.graph, np.random.default_rng(seed)
    given = {each.name: numpy_helper.to_array(each) for each in graph.initializer}
    shapes = {n.output[0]: given[n.input[0]] for n in graph.node if n.op_type == "ConstantOfShape"}
    shapes |= {key: array.shape for key, array in given.items() if array.dtype == np.float32}
    nodes = [node for node in graph.node if node.op_type != "ConstantOfShape"]
    inputs = [each for each in graph.input if each.name not in given]
    if logits and nodes[-1].op_type == "Softmax":
        graph.output[0].name = nodes.pop().input[0]
    readers = {each: (node, k) for node in nodes for k, each in enumerate(node.input)}
    result = helper.make_model(
        helper.make_graph(nodes, name, inputs, graph.output),
        opset_imports=model.opset_import,
        ir_version=7,
    )
    for key in readers:
        if key in shapes:
            array = _weights(rng, tuple(shapes[key]), key, readers)
            result.graph.initializer.append(numpy_helper.from_array(array, key))
        elif key in given:
            result.graph.initializer.append(numpy_helper.from_array(given[key], key))
    return result


def _weights(rng, shape, name, readers):
    node, position = readers[name]
    while node.op_type in ("Reshape", "Unsqueeze"):
        node, position = readers[node.output[0]]
    values = rng.random(shape, np.float32)
    match node.op_type, position:
        case ("Conv" | "Gemm", 1):
            # He's variance. GoogLeNet's last matrix has the shape 1×1×1000×1024.
            fan_in = shape[-1] if node.op_type == "Gemm" else math.prod(shape[1:])
            values -= 0.5
            values *= math.sqrt((24 if _is_rectified(node, readers) else 12) / fan_in)
            return values
        case ("BatchNormalization", 1):
            # A small scale on each branch keeps residual sums from growing.
            after = readers[node.output[0]][0].op_type
            return (0.5 + values) * np.float32(0.4 if after == "Sum" else 1)
        case ("BatchNormalization", 4) | ("Mul", _):
            return 0.5 + values
    return 0.4 * (values - 0.5)


def _is_rectified(node, readers):
    while node.output[0] in readers:
        node = readers[node.output[0]][0]
        if node.op_type not in ("BatchNormalization", "Mul", "Add"):
            break
    return node.op_type == "Relu"


def random_inputs(model, seed=0, **sizes):
    """Standard normal inputs, by name. A symbolic length is 1, unless `sizes` gives it."""
    rng, weights = np.random.default_rng(seed), {each.name for each in model.graph.initializer}
    return {
        each.name: rng.standard_normal(
            [d.dim_value or sizes.get(d.dim_param, 1) for d in each.type.tensor_type.shape.dim],
            np.float32,
        )
        for each in model.graph.input
        if each.name not in weights
    }


def onnxruntime_results(model, inputs):
    """The list of a model's outputs, for inputs by name."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return session.run(None, inputs)


def cut(model, layer):
    """The nodes up to a tensor, for any number of images of any size."""
    nodes = list(model.graph.node)
    nodes = nodes[: 1 + next(k for k, node in enumerate(nodes) if layer in node.output)]
    read = {name for node in nodes for name in node.input}
    weights = [each for each in model.graph.initializer if each.name in read]
    image, float32 = model.graph.input[0], onnx.TensorProto.FLOAT
    shape = ["N", image.type.tensor_type.shape.dim[1].dim_value, "H", "W"]
    inputs = [helper.make_tensor_value_info(image.name, float32, shape)]
    outputs = [helper.make_tensor_value_info(layer, float32, None)]
    graph = helper.make_graph(nodes, model.graph.name, inputs, outputs, weights)
    return helper.make_model(graph, opset_imports=model.opset_import, ir_version=model.ir_version)


def features(model, layer, images):
    """onnxruntime's values of a tensor. Both they and the images have their channels last."""
    inputs = {model.graph.input[0].name: np.float32(images).transpose(0, 3, 1, 2)}
    return onnxruntime_results(cut(model, layer), inputs)[0].transpose(0, 2, 3, 1)
