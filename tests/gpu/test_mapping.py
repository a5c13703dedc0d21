"""The default GPU mapping, on PoCL and under Oclgrind, where any report is a failure."""

import numpy as np
import pytest
from backends import EXAMPLES, SMALL_EXAMPLES, TINY_GPU, in_turn
from example_inputs import inputs_of
from generator import samples
from hypothesis import given
from hypothesis import strategies as st
from rewriting import assert_same
from test_properties import examples, reference

import lift
from examples.reference import truth
from lift.driver.targets import OpenCLTarget
from lift.ir.compare import difference
from lift.ir.profiles import PROFILES
from lift.runtime.devices import opencl_device

pytestmark = pytest.mark.filterwarnings("ignore:The recursion limit will not be reset")

NAMES = [path.stem for path in SMALL_EXAMPLES]
MACHINES = {"tiny": TINY_GPU, **PROFILES}


def error_of(name, scale, target):
    inputs = inputs_of(name, scale)
    compiled = lift.load(EXAMPLES / f"{name}.lift").compile(*inputs, target=target)
    return difference(compiled(*inputs), truth(name, *inputs))


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_examples(name):
    assert error_of(name, 11, OpenCLTarget(opencl_device(), PROFILES["desktop"])) < 1e-3


@pytest.mark.parametrize(("name", "machine"), in_turn(NAMES, {name: name for name in MACHINES}))
def test_examples_under_oclgrind(name, machine, capfd):
    assert error_of(name, 1, OpenCLTarget(opencl_device("oclgrind"), MACHINES[machine])) < 1e-4
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(("device", "count"), [(None, 6), ("oclgrind", 40)])
def test_random_programs(device, count, capfd):
    @examples(count)
    @given(samples(), st.sampled_from(list(MACHINES.values())), st.booleans())
    def agrees(sample, machine, exact):
        program, expected = reference(sample)
        target = OpenCLTarget(opencl_device(device), machine)
        compiled = program.compile(**sample.inputs, target=target, exact=exact)
        assert_same(compiled(**sample.inputs), expected)
        assert capfd.readouterr().err == ""

    agrees()


@pytest.mark.parametrize("source", ["xs >> Map(Int64) >> Sum", "xs >> Scan(Add, 0)"])
def test_more_steps_than_an_int_counts_are_still_shared(source):
    xs = np.broadcast_to(np.uint8(0), (2**31 + 5,))
    code = lift.parse(source).emit(xs, target=OpenCLTarget(None, PROFILES["desktop"]))
    assert "barrier(" in code
    assert f"< {xs.size};" not in code
