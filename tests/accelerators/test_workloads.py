"""Whole workloads on every target, against NumPy. `LIFT_TEST_SCALE=8` runs each on all of them."""

import numpy as np
import pytest
import workloads as w
from backends import EXAMPLES, SMALL_EXAMPLES
from example_inputs import inputs_of
from workloads import BOUNDS, TARGETS, Workload, error, spread

import lift
from examples.reference import truth
from lift import LiftError
from lift.ir.types import flatten

LAYERS = {
    "dense": w.dense(33, 100),
    "one input": w.dense(129, 1),
    "mlp": w.mlp(100, 33, 17),
    "batched mlp": w.mlp(20, 33, 5, batch=7),
    "product": w.product(33, 17, 100),
    "transposed product": w.product(17, 33, 5, "aBc"),
    "dot product": w.product(1, 1, 281),
    "batched product": w.products(3, 5, 17, 9),
    "convolution": w.conv(3, 7, 6, 5),
    "strided convolution": w.conv(1, 9, 9, 2, stride=2, pad=0),
    "pointwise convolution": w.conv(4, 5, 5, 3, size=1, pad=0),
    "channels last": w.conv_nhwc(2, 6, 7, 3, 5, stride=2),
    "one dimension": w.conv_1d(20, 3, 5, 4),
    "depthwise": w.depthwise(3, 5, 6),
    "one layer": w.mlp(40, 33, batch=5),
}
"""Every machine has their operations."""

NETWORKS = {
    "convolutional": (w.conv_net(2, 6, 4, 5), ["diannao", "fpga-npu", "gemmini", "tpu"]),
    "rnn": (w.rnn(33, 17, 2, "Reduce"), ["gemmini"]),
    "all states": (w.rnn(9, 17, 2, "Scan"), ["gemmini", "diannao"]),
    "iterated": (w.rnn(9, 17, 2, "Iterate"), ["gemmini"]),
    "gru": (w.gru(33, 17), ["gemmini", "diannao"]),
    "lstm": (w.lstm(9, 17, 2), ["gemmini", "diannao"]),
}
"""With the machines that lack one of their operations."""


def check(case, target, **options):
    compiled, found = case.run(target, **options)
    assert found <= BOUNDS[target]
    assert compiled.stats.utilisation > 0
    return compiled


def is_bound(name, target):
    return (len(name) + len(target)) % 2 == 0


@pytest.mark.parametrize(("name", "target"), spread(LAYERS, 1, TARGETS[6:] + TARGETS[:6]))
def test_layers(name, target):
    compiled = check(LAYERS[name].case(), target, bind=is_bound(name, target), host=False)
    has_windows = name in ("convolution", "strided convolution", "channels last", "one dimension")
    assert "im2col" in [step.rule for step in compiled.derivation] or not has_windows


@pytest.mark.parametrize(("name", "target"), spread(NETWORKS, 1, TARGETS[2:] + TARGETS[:2]))
def test_networks(name, target):
    workload, lacking = NETWORKS[name]
    compiled = check(workload.case(), target, bind=is_bound(name, target))
    assert bool(compiled.stats.host) == (target in lacking)


@pytest.mark.parametrize("target", ["tpu", "davinci"])
def test_a_state_of_zeros_stays_on_the_units(target):
    check(w.rnn(9, 5, 1, "Reduce").case(), target, host=False)


@pytest.mark.parametrize("target", ["simple", "myriad", "davinci", "brainwave"])
def test_max_pooling(target):
    assert w.max_pool(3, 7, 9, size=3).case().run(target, host=False)[1] <= 1e-3


INTEGER_TARGETS = ["myriad", "davinci", "diannao", "fpga-npu", "gemmini", "tpu"]
SINGLE_LAYERS = [name for name in LAYERS if "mlp" not in name]


@pytest.mark.parametrize(("name", "target"), spread(SINGLE_LAYERS, 1, INTEGER_TARGETS))
def test_widened_bytes_are_exact(name, target):
    check(LAYERS[name].case("Int8", "Int"), target, bind=is_bound(name, target), host=False)


TYPES = {
    "Int8": INTEGER_TARGETS,
    "UInt8": INTEGER_TARGETS,
    "Int16": ["myriad", "diannao"],
    "Int": ["myriad"],
    "UInt8 Int": ["simple", "myriad", "davinci", "diannao"],
    "Float16": TARGETS,
    "Float16 Float32": TARGETS,
    "Float64": [],
}
"""With the machines whose units hold their products."""


@pytest.mark.parametrize(
    ("types", "target"),
    spread(
        TYPES,
        1,
        ["fpga-npu", "tpu", "diannao", "myriad", "davinci", "brainwave", "gemmini", "simple"],
    ),
)
def test_other_types(types, target):
    compiled, found = w.mlp(40, 33, batch=5).case(*types.split()).run(target)
    assert found <= {"Float16": max(2e-3, BOUNDS[target]), "Float64": 1e-14}.get(
        types, BOUNDS[target]
    )
    assert (compiled.stats.utilisation > 0) == (target in TYPES[types])


def test_a_layer_that_narrows_its_results_feeds_the_next():
    source = "x >> Map(MVMul(W) >> Map(e => Int(Int8(e))) >> Reverse >> MVMul(V))"
    shapes = {"x": (3, 9), "W": (20, 9), "V": (4, 20)}
    workload = Workload(source, shapes, lambda x, W, V: (x @ W.T).astype(np.int8)[:, ::-1] @ V.T)
    check(workload.case("Int8", "Int"), "tpu", host=False)


@pytest.mark.parametrize(
    ("target", "n", "k"),
    [("simple", 513, 300), ("diannao", 700, 1100), ("gemmini", 600, 513), ("davinci", 1030, 600)],
)
def test_weights_larger_than_the_chip(target, n, k):
    check(w.mlp(k, n, batch=3).case(), target, bind=True, host=False)


EMPTY = {
    "no outputs": w.dense(0, 5),
    "no inputs": w.dense(5, 0),
    "no depth": w.product(3, 4, 0),
    "no rows": w.product(0, 4, 2),
}


@pytest.mark.parametrize(("name", "target"), spread(EMPTY, 2))
def test_empty_arrays(name, target):
    assert EMPTY[name].case().run(target)[1] <= 1e-3


def test_a_sum_longer_than_one_instruction_stays_on_a_chain():
    check(w.mlp(4200, 9).case(), "brainwave", host=False)


@pytest.mark.parametrize(
    ("name", "target"),
    sorted({*spread([path.stem for path in SMALL_EXAMPLES], 1), ("lstm", "tpu")}),
)
def test_examples(name, target):
    if (name, target) == ("harris", "brainwave"):
        pytest.skip("its results are beyond Float16")
    inputs = inputs_of(name, 1)
    compiled = lift.load(EXAMPLES / f"{name}.lift").compile(*inputs, target=target)
    actual, expected = flatten(compiled(*inputs)), flatten(truth(name, *inputs))
    expected = [np.asarray(x, ours.dtype) for x, ours in zip(expected, actual, strict=True)]
    # One scale serves a whole array, which is coarse for the far-flung forces of nbody.
    bound = max(BOUNDS[target] * (3 if name == "nbody" else 1), 1e-4)
    assert error(tuple(actual), tuple(expected)) <= bound


# Hard cases

MATRIX = {"W": (9, 20), "x": (20,), "b": (9,)}
ODDITIES = {
    "a bias twice": ("Zip(W, b) >> Map((w, c) => c + Dot(w, x) + c)", lambda y, b: y + 2 * b),
    "two biases": ("VVAdd(VVAdd(MVMul(W, x), b), Reverse(b))", lambda y, b: y + b + b[::-1]),
    "a list": ("[MVMul(W, x), b]", lambda y, b: np.array([y, b])),
    "windows of a result": ("Slide(8, 1, MVMul(W, x))", lambda y, b: np.array([y[:8], y[1:]])),
    "an empty store": ("Concat(toDram(Take(0, b)), MVMul(W, x))", lambda y, b: y),
}


@pytest.mark.parametrize(("name", "target"), spread(ODDITIES, 1, ["davinci", "tpu"]))
def test_work_around_a_product(name, target):
    source, finish = ODDITIES[name]
    workload = Workload(source, MATRIX, lambda W, x, b: finish(W @ x, b))
    check(workload.case(), target, host=False)


def test_narrow_and_wide_arrays_side_by_side():
    workload = Workload("Concat(b, MVMul(W, x))", MATRIX, lambda W, x, b: np.r_[b, W @ x])
    check(workload.case("Int8", "Int"), "gemmini", host=False)


@pytest.mark.parametrize("target", ["simple", "tpu"])
def test_an_embedding_is_looked_up_by_the_host(target):
    step = "(h, t) => VVTanh(VVAdd(MVMul(W, E[t]), h))"
    program = lift.parse(f"tokens >> Reduce({step}, Generate(9, _ => 0))")
    W, E = w.product(9, 20, 20).case().inputs.values()
    tokens = np.array([17, 2], np.int32)
    compiled = program.compile(tokens, W, E, target=target)
    assert error(compiled(tokens, W, E), np.tanh(W @ E[2] + np.tanh(W @ E[17]))) <= BOUNDS[target]
    assert compiled.stats.utilisation > 0
    with pytest.raises(LiftError, match="out of range"):
        compiled(tokens + 3, W, E)


@pytest.mark.parametrize("target", ["simple", "gemmini"])
def test_names_that_the_assembly_uses(target):
    shapes = {"for": (9, 20), "end": (20,), "größe": (9,)}
    workload = Workload(
        "let buffer = MVMul(for, end) in VVAdd(buffer, größe)",
        shapes,
        lambda **named: named["for"] @ named["end"] + named["größe"],
    )
    check(workload.case(), target, host=False)


@pytest.mark.parametrize("target", ["simple", "davinci", "brainwave", "tpu", "gemmini"])
def test_nan_and_infinity_give_no_plausible_numbers(target):
    case = w.mlp(20, 9, 4).case()
    compiled, _ = case.run(target)
    for bad in (np.nan, np.inf):
        x = case.inputs["x"].copy()
        x[3] = bad
        assert not np.isfinite(compiled(**case.inputs | {"x": x})).any()


@pytest.mark.parametrize("target", ["simple", "tpu", "brainwave"])
def test_an_exact_compilation_gives_the_left_fold(target):
    source = "W >> Map(w => Zip(w, x) >> Reduce((s, (p, q)) => s + (p * 3 * Abs(q) + q * q), 5))"
    program, inputs = lift.parse(f"{source} >> Map(e => e / 3)"), w.dense(9, 200).case().inputs
    W, x = inputs["W"], inputs["x"]
    compiled = program.compile(W, x, target=target, exact=True)
    np.testing.assert_array_equal(compiled(W, x), program.interpret(W, x, exact=True))


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("MVMul(W, x) >> Map(Erf)", "no instruction does Erf on Float32"),
        ("MVMul(W, x) >> VVSigmoid", "no instruction does Exp on Float32"),
        ("MVMul(W, x) >> Scan(Add, 0)", "no instruction does Scan"),
        ("MVMul(W, x) >> ArgMax", "no instruction does Fold on tuples"),
    ],
)
def test_what_the_host_does_is_named(source, reason):
    program, inputs = lift.parse(source), w.dense(9, 20).case().inputs
    W, x = inputs["W"], inputs["x"]
    stats = program.compile(W, x, target="gemmini").stats
    assert [why.partition(", at ")[0] for _, why in stats.host] == [reason]
    assert stats.utilisation > 0
    with pytest.raises(LiftError, match=reason):
        program.compile(W, x, target="gemmini", host=False)


@pytest.mark.parametrize(
    ("last", "cause"),
    [("Map(y => 2 * Erf(y))", "Erf"), ("Scan(Add, 0)", "Scan"), ("Map(y => x >> Sum)", "Sum")],
)
def test_the_hosts_work_is_placed_in_the_source(last, cause, tmp_path):
    path, line = tmp_path / "layer.lift", f"  MVMul(W, x) >> {last}"
    path.write_text(f"def layer(W, x) =\n{line}\n")
    inputs = w.dense(9, 20).case().inputs
    stats = lift.load(path).compile(inputs["W"], inputs["x"], target="tpu").stats
    assert any(why.endswith(f", at {path}:2:{line.index(cause) + 1}") for _, why in stats.host)
