"""Whatever a search overrides, a strategy's derivation keeps the meaning, and its plan replays."""

import os
from dataclasses import replace
from random import Random

import pytest
from backends import AVX2, EXAMPLES, SMALL_EXAMPLES, TINY, TINY_GPU, whole_numbers
from example_inputs import inputs_of

import lift
from examples.reference import truth
from lift.driver.targets import CTarget, OpenCLTarget, find_target
from lift.ir.compare import difference
from lift.rewrites.decisions import Decider, around
from lift.runtime.devices import opencl_device
from lift.runtime.toolchain import c_toolchain
from lift.strategies import Strategy, replay

NAMES = [path.stem for path in SMALL_EXAMPLES]
WALKS = round(float(os.environ.get("LIFT_TEST_SCALE", "1")))
SMALL_CACHES = replace(AVX2, l1_bytes=1024, l2_bytes=8192, grain=8)


def overriding(target, decider):
    return Strategy(lambda start: target.strategy()(replace(start, decider=decider)))


def walk(program, inputs, target, random, steps=3):
    """Override a few decisions at a time, among them those that earlier overrides brought up."""
    overrides, compiled = {}, None
    for step in range(steps + 1):
        decider = Decider(overrides)
        build = program.compile if step == steps else program.emit
        compiled = build(*inputs, target=target, strategy=overriding(target, decider))
        decisions = list(decider.decisions.values())
        for decision in random.sample(decisions, -(-len(decisions) // 4) * (step < steps)):
            overrides[decision.name] = random.choice(list(decision.options))
    return compiled, overrides


@pytest.mark.parametrize("seed", range(WALKS))
@pytest.mark.parametrize(
    "name", [*NAMES[::2], *(pytest.param(name, marks=pytest.mark.slow) for name in NAMES[1::2])]
)
def test_on_a_cpu(name, seed):
    random = Random(f"{name} {seed}")
    inputs = inputs_of(name, random.choice([4, 5, 8]))
    target = CTarget(c_toolchain(), random.choice([TINY, SMALL_CACHES]))
    program = lift.load(EXAMPLES / f"{name}.lift")
    compiled, overrides = walk(program, inputs, target, random)
    assert difference(compiled(*inputs), truth(name, *inputs)) < 1e-3, overrides
    assert program.emit(*inputs, target=target, strategy=replay(compiled.plan)) == compiled.source


@pytest.mark.parametrize("seed", range(WALKS))
@pytest.mark.parametrize("name", ["gemm", "conv", "blur", "dot", "softmax", "prefixsum"])
def test_on_a_gpu(name, seed, capfd):
    inputs, target = inputs_of(name, 1), OpenCLTarget(opencl_device("oclgrind"), TINY_GPU)
    compiled, overrides = walk(lift.load(EXAMPLES / f"{name}.lift"), inputs, target, Random(seed))
    assert difference(compiled(*inputs), truth(name, *inputs)) < 1e-3, overrides
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("seed", range(WALKS))
@pytest.mark.parametrize("target", ["simple", "gemmini", "myriad"])
def test_on_an_accelerator(target, seed):
    A, B = whole_numbers(70, 100), whole_numbers(90, 100)
    gemm = lift.load(EXAMPLES / "gemm.lift")
    compiled, overrides = walk(gemm, [A, B], find_target(target), Random(seed), steps=2)
    assert difference(compiled(A, B), gemm.compile(A, B, target=target)(A, B)) < 1e-4, overrides


@pytest.mark.parametrize("target", ["c", "cuda", "tpu"])
@pytest.mark.parametrize("name", ["conv", "harris", "mlp"])
def test_with_no_overrides_it_is_the_default(name, target):
    program, inputs = lift.load(EXAMPLES / f"{name}.lift"), inputs_of(name, 3)
    watched = overriding(find_target(target), Decider({}))
    assert program.emit(*inputs, target=target, strategy=watched) == program.emit(
        *inputs, target=target
    )


def test_rows_at_a_time_of_a_single_column():
    A, B, target = whole_numbers(16, 3), whole_numbers(1, 3), CTarget(c_toolchain(), TINY)
    decider = Decider({"result.i: rows at a time": 4})
    gemm = lift.parse("def f(A, B) = A >> Map(a => B >> Map(Dot(a)))")
    compiled = gemm.compile(A, B, target=target, strategy=overriding(target, decider))
    assert decider.decisions["result.i: rows at a time"].taken == 4
    assert difference(compiled(A, B), A @ B.T) == 0


def test_an_override_that_is_not_on_offer_gives_the_nearest_number_or_the_default():
    decider = Decider({"rows": 100, "loop": "k", "pack": 1})
    assert decider.decide("rows", 4, lambda: around(4, 20), 1) == 20
    assert decider.decide("loop", "i", lambda: ["i", "j"], 1) == "i"
    assert decider.decide("pack", False, lambda: [False, True], 1) is False


def test_the_facets_that_are_left_open_go_to_the_cheapest():
    costs = {(1, 1): 9, (1, 2): 5, (2, 1): 4, (2, 2): 2}
    facets = {"first": lambda pair: pair[0], "second": lambda pair: pair[1]}
    decider = Decider({"tile: first": 1})
    assert decider.among("tile", costs, costs.get, facets, 1) == (1, 2)
    assert decider.decisions["tile: first"].options == {1: 2.5, 2: 1}
