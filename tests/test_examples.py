"""Each example against its definition in NumPy, also under Oclgrind."""

from dataclasses import replace

import pytest
from backends import (
    AVX2,
    EXAMPLES,
    SMALL_EXAMPLES,
    TARGETS,
    TINY,
    in_turn,
    run,
    whole_numbers,
)
from example_inputs import inputs_of

import lift
from examples.reference import truth
from lift.driver.targets import OpenCLTarget
from lift.ir.compare import difference
from lift.runtime.devices import opencl_device

NAMES = [path.stem for path in SMALL_EXAMPLES]


def case(name, scale=1):
    inputs = inputs_of(name, scale)
    return lift.load(EXAMPLES / f"{name}.lift"), inputs, truth(name, *inputs)


@pytest.mark.parametrize("name", NAMES)
def test_interpreted(name):
    program, inputs, expected = case(name)
    assert difference(program.interpret(*inputs), expected) < 1e-4


@pytest.mark.parametrize("strategy", [None, pytest.param("none", marks=pytest.mark.slow)])
@pytest.mark.parametrize(("name", "target"), in_turn(NAMES, {name: name for name in TARGETS}))
def test_compiled(name, target, strategy):
    program, inputs, expected = case(name, scale=11)
    compiled = program.compile(*inputs, target=target, strategy=strategy)
    assert difference(compiled(*inputs), expected) < 1e-3


@pytest.fixture
def oclgrind():
    return opencl_device("oclgrind")


@pytest.mark.parametrize(
    ("name", "machine"), in_turn(NAMES, {"tiny": TINY, "wide": replace(AVX2, grain=8)})
)
def test_clean_under_oclgrind(name, machine, oclgrind, capfd):
    program, inputs, expected = case(name)
    compiled = program.compile(*inputs, target=OpenCLTarget(oclgrind, machine))
    assert difference(compiled(*inputs), expected) < 1e-4
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("right", "wrong", "report"),
    [("xs[i]", "xs[i + 1]", "Invalid read"), ("result[i]", "result[0]", "data race")],
)
def test_oclgrind_reports_a_bad_kernel(right, wrong, report, oclgrind, capfd):
    class Spoilt(OpenCLTarget):
        def load(self, kernels, interface):
            assert right in kernels.source
            spoilt = replace(kernels, source=kernels.source.replace(right, wrong))
            return super().load(spoilt, interface)

    run("GeneratePar(4, i => xs[i])", whole_numbers(4), target=Spoilt(oclgrind, TINY))
    assert report in capfd.readouterr().err
