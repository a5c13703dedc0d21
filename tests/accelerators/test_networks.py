"""Small networks of the library's layers, in Float32 and quantised, on every target."""

import numpy as np
import pytest
from workloads import BOUNDS, TARGETS, error, spread

import lift

HAS_INT8 = ["tpu", "davinci", "gemmini", "fpga-npu", "diannao", "myriad", "simple"]


def network(body, **shapes):
    """With weights that keep the activations near 1, and an input `x`."""
    rng = np.random.default_rng(0)
    values = {name: rng.uniform(-1, 1, shape).astype(np.float32) for name, shape in shapes.items()}
    x = values.pop("x")
    weights = {
        k: v * np.float32(np.sqrt(3 / v[0].size)) if v.ndim > 1 else v for k, v in values.items()
    }
    program = lift.parse(f'import "nn.lift"\ndef net({", ".join(shapes)}) = {body}')
    return program.bind(**weights), x


def conv(x, F, stride=(1, 1), padding=(1, 1, 1, 1), dilation=(1, 1), groups=1):
    body = f"x >> GeneralConv(F, b, {stride}, {padding}, {dilation}, {groups})"
    return body, {"x": x, "F": F, "b": F[:1]}


CONVOLUTIONS = {
    "strided batch": conv((2, 3, 9, 8), (8, 3, 3, 2), stride=(2, 1), padding=(1, 0, 2, 1)),
    "dilated": conv((1, 4, 9, 9), (5, 4, 3, 3), padding=(2, 2, 2, 2), dilation=(2, 3)),
    "grouped batch": conv((2, 6, 5, 5), (4, 3, 3, 3), groups=2),
    "depthwise": conv((1, 3, 7, 7), (6, 1, 3, 3), stride=(2, 2), groups=3),
}


@pytest.mark.parametrize(("name", "target"), spread(CONVOLUTIONS, 2))
def test_convolutions_run_on_the_matrix_unit(name, target):
    body, shapes = CONVOLUTIONS[name]
    program, x = network(body, **shapes)
    compiled, truth = program.compile(x, target=target, host=False), program.interpret(x)
    assert error(compiled(x), truth) <= BOUNDS[target]
    useful = compiled.stats.as_json()["roofline"]["multiply_adds"]
    assert useful == truth.size * np.prod(shapes["F"][1:])


RESIDUAL = """
  let stem = x >> Conv(F, b, 2, 1) >> BatchNorm(b, b, b, b >> Map(Abs), 1) >> Map4D(Relu) in
  let pool = stem >> MaxPool(3, 1, 1) in
  let shortcut = pool >> Conv(G, c, 1, 0) in
  let block = Zip4D(pool >> Conv(H, c, 1, 1), shortcut) >> Map4D(Add >> Relu) in
  let mean = block >> GlobalAveragePool in
  let classes = mean >> Flatten >> Dense(W, b) in
  classes
"""
SHAPES = {"x": (1, 3, 9, 9), "F": (4, 3, 3, 3), "b": (4,), "G": (6, 4, 1, 1), "H": (6, 4, 3, 3)}
SHAPES |= {"c": (6,), "W": (4, 6)}
WORK = {"stem": 25 * 4 * 27, "shortcut": 25 * 6 * 4, "block": 25 * 6 * 36, "classes": 4 * 6}


def check_layers(stats):
    layers = {layer.name: layer for layer in stats.layers}
    assert {name: layers[name].multiply_adds for name in WORK} == WORK
    assert set(layers) <= {*WORK, "pool", "mean"}
    assert all(layers[name].cycles > 0 for name in ("stem", "block", "classes"))
    assert sum(layer.cycles for layer in stats.layers) == stats.cycles
    assert [name for layer in stats.layers for name in layer.host] == [n for n, _ in stats.host]
    return [layer.name for layer in stats.layers if layer.host]


@pytest.mark.parametrize(("_", "target"), spread(["residual"], 1, ["tpu", *TARGETS]))
def test_each_layer_has_its_own_name_and_work(_, target):
    program, x = network(RESIDUAL, **SHAPES)
    compiled = program.compile(x, target=target)
    assert error(compiled(x), program.interpret(x)) <= BOUNDS[target]
    hosted = check_layers(compiled.stats)
    assert target != "tpu" or hosted == ["pool", "mean"]


@pytest.mark.parametrize(("_", "target"), spread(["residual"], 2, HAS_INT8))
def test_so_has_each_quantised_layer(_, target):
    program, x = network(RESIDUAL, **SHAPES)
    quantised = lift.quantize(program, [x], target="c").program
    compiled = quantised.compile(x, target=target)
    assert error(compiled(x), quantised.interpret(x)) <= 5e-3
    hosted = check_layers(compiled.stats)
    assert target != "tpu" or hosted == ["pool", "mean"]


def test_the_products_of_a_pipeline_are_numbered():
    """The first also converts the second's operand, on this machine, but is no part of that."""
    body = "x >> Conv(F, b, 1, 1) >> Map4D(Relu) >> Conv(H, c, 1, 1)"
    program, x = network(body, **{name: SHAPES[name] for name in "xFbHc"})
    layers = program.compile(x, target="davinci").stats.layers
    found = [(layer.name, layer.multiply_adds) for layer in layers]
    assert found == [("result.1", 81 * 4 * 27), ("result.2", 81 * 6 * 36)]
