"""Properties of random programs: printing, rewriting and compiling all keep their meaning.

By default the programs are always the same ones. For a long run on others, multiply their number:

    LIFT_TEST_SCALE=50 pytest tests/test_properties.py --hypothesis-seed=7

With `CC="cc -fsanitize=address"`, and that compiler's libasan in `LD_PRELOAD`, the tests on C also
catch any access out of range. A failure prints its program, and the call that makes it again.
"""

from __future__ import annotations

import os
from random import Random
from typing import Any

import pytest
from generator import Sample, samples, seeds
from generator.walks import walk
from hypothesis import HealthCheck, given, note, settings
from hypothesis import strategies as st
from rewriting import assert_same, derivation_of

import lift
from lift.driver.targets import CTarget, OpenCLTarget, Target
from lift.ir.errors import InputError
from lift.ir.interpreter import interpret
from lift.ir.machine import Machine
from lift.ir.types import flatten, leaves
from lift.rewrites.derivation import Derivation
from lift.rewrites.units import find_units
from lift.runtime.devices import opencl_device
from lift.runtime.toolchain import c_toolchain
from lift.strategies import Strategy, replay

SCALE = float(os.environ.get("LIFT_TEST_SCALE", "1"))

# Lift raises the limit in its first call, which hypothesis remarks on.
pytestmark = pytest.mark.filterwarnings("ignore:The recursion limit will not be reset")

tiny_machines = st.builds(
    Machine,
    cores=st.sampled_from([3, 2, 1]),
    vector_bytes=st.sampled_from([16, 32, 64]),
    registers=st.sampled_from([8, 16, 32]),
    l1_bytes=st.just(64),
    l2_bytes=st.sampled_from([512, 128, 4096]),
    grain=st.sampled_from([8, 500]),
)
"""They force tiles, tails, blocks and parallel loops at small sizes."""


def examples(count: int) -> settings:
    return settings(
        max_examples=max(1, round(count * SCALE)),
        derandomize=SCALE == 1,
        database=None,
        deadline=None,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )


def target_for(name: str, machine: Machine | None = None) -> Target:
    if name == "c":
        return CTarget(c_toolchain(), machine)
    return OpenCLTarget(opencl_device(), machine)


def reference(sample: Sample) -> tuple[lift.Program, Any]:
    program = lift.parse(sample.source)
    return program, program.interpret(**sample.inputs)


def assert_steps_keep_the_meaning(derivation: Derivation, sample: Sample, expected: Any) -> None:
    inputs = list(sample.inputs.values())
    for step in derivation.steps:
        note(f"{step.rule} {step.parameters} at {step.site} gives\n{step.after}")
        assert step.after.body.type == sample.result
        assert_same(interpret(step.after, inputs), expected)
        assert_same(lift.parse(str(step.after)).interpret(*inputs), expected)


@examples(100)
@given(samples())
def test_a_program_has_the_type_that_it_was_built_for(sample: Sample) -> None:
    results = flatten(reference(sample)[1])
    wanted = [(shape, scalar.dtype) for shape, scalar in leaves(sample.result)]
    assert [(result.shape, result.dtype) for result in results] == wanted


@examples(100)
@given(samples())
def test_printing_round_trips(sample: Sample) -> None:
    program, expected = reference(sample)
    note(text := str(program))
    again = lift.parse(text)
    assert str(again) == text
    assert_same(again.interpret(**sample.inputs), expected)


@examples(30)
@given(samples(), seeds, st.integers(1, 10))
def test_random_rules_keep_the_meaning(sample: Sample, seed: int, steps: int) -> None:
    program, expected = reference(sample)

    def wander(start: Derivation) -> Derivation:
        *_, end = start, *walk(start, Random(seed), steps)
        assert_steps_keep_the_meaning(end, sample, expected)
        return end

    compiled = program.compile(**sample.inputs, target="c", strategy=Strategy(wander))
    assert_same(compiled(**sample.inputs), expected)
    for step in compiled.derivation[-1:]:
        as_printed = step.program.compile(**sample.inputs, target="c", strategy="none")
        assert_same(as_printed(**sample.inputs), expected)


@examples(10)
@given(samples(open_sizes=True), tiny_machines)
def test_sizes_that_vary_keep_the_meaning(sample: Sample, machine: Machine) -> None:
    program, expected = reference(sample)
    compiled = program.compile(**sample.inputs, target=target_for("c", machine), vary=True)
    assert_same(compiled(**sample.inputs), expected)


@examples(60)
@given(samples())
def test_finding_units_keeps_the_meaning(sample: Sample) -> None:
    program, expected = reference(sample)

    def find(start: Derivation) -> Derivation:
        assert_steps_keep_the_meaning(end := find_units(start), sample, expected)
        return end

    program.emit(**sample.inputs, target="c", strategy=Strategy(find))


@examples(30)
@given(samples(), seeds, st.integers(1, 6), tiny_machines)
def test_the_default_strategy_goes_on_from_random_rules(
    sample: Sample, seed: int, steps: int, machine: Machine
) -> None:
    program, expected = reference(sample)
    wander = Strategy(lambda start: [start, *walk(start, Random(seed), steps)][-1])
    strategy, target = wander >> lift.strategies.default(), target_for("c", machine)
    compiled = program.compile(**sample.inputs, target=target, strategy=strategy)
    assert_same(compiled(**sample.inputs), expected)


@examples(40)
@given(samples(open_sizes=True), seeds, st.integers(1, 5))
def test_random_rules_keep_the_meaning_while_sizes_are_open(
    sample: Sample, seed: int, steps: int
) -> None:
    _, expected = reference(sample)
    start = derivation_of(sample.source)
    for derivation in walk(start, Random(seed), steps):
        step, function = derivation.steps[-1], derivation.function
        note(f"{step.rule} {step.parameters} at {step.site} gives\n{function}")
        try:
            actual = lift.parse(str(function)).interpret(*sample.inputs.values())
        except InputError:
            if len(function.requirements) == len(step.before.requirements):
                raise
            return
        assert_same(actual, expected)


@examples(8)
@given(samples(), tiny_machines)
def test_each_step_of_the_default_derivation_keeps_the_meaning(
    sample: Sample, machine: Machine
) -> None:
    program, expected = reference(sample)

    def checked(derivation: Derivation) -> Derivation:
        assert_steps_keep_the_meaning(derivation, sample, expected)
        as_printed = lift.parse(str(derivation.function))
        compiled = as_printed.compile(**sample.inputs, target=target, strategy="none")
        assert_same(compiled(**sample.inputs), expected)
        return derivation

    target, strategy = target_for("c", machine), lift.strategies.default() >> Strategy(checked)
    program.emit(**sample.inputs, target=target, strategy=strategy)


@pytest.mark.parametrize("target", ["c", "opencl"])
@pytest.mark.parametrize("strategy", [None, "none"], ids=["default", "none"])
@examples(12)
@given(sample=samples())
def test_this_machine_agrees_with_the_interpreter(
    target: str, strategy: str | None, sample: Sample
) -> None:
    program, expected = reference(sample)
    compiled = program.compile(**sample.inputs, target=target, strategy=strategy)
    assert_same(compiled(**sample.inputs), expected)


def assert_tiny_machine_agrees(target: Target, sample: Sample, exact: bool, binds: bool) -> None:
    program, expected = reference(sample)
    inputs = dict(sample.inputs)
    if binds:
        program = program.bind(x0=inputs.pop("x0"))
    compiled = program.compile(**inputs, target=target, exact=exact)
    # The second call finds the temporaries as the first left them.
    for _ in range(2):
        assert_same(compiled(**inputs), expected)
    replayed = program.emit(**inputs, target=target, exact=exact, strategy=replay(compiled.plan))
    assert replayed == compiled.source


seldom = st.sampled_from([False, False, False, True])


@examples(60)
@given(samples(), tiny_machines, seldom, seldom)
def test_c_for_a_tiny_machine_agrees_with_the_interpreter(
    sample: Sample, machine: Machine, exact: bool, binds: bool
) -> None:
    assert_tiny_machine_agrees(target_for("c", machine), sample, exact, binds)


@examples(20)
@given(samples(), tiny_machines, seldom, seldom)
def test_opencl_for_a_tiny_machine_agrees_with_the_interpreter(
    sample: Sample, machine: Machine, exact: bool, binds: bool
) -> None:
    assert_tiny_machine_agrees(target_for("opencl", machine), sample, exact, binds)
