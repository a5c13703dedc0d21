"""Programs with more kernels than PoCL keeps loaded."""

import gc
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import lift
from lift.driver.targets import OpenCLTarget
from lift.runtime.devices import opencl_device


def loaded_kernels():
    return set(re.findall(r"\S+/stage\d+\.so", Path("/proc/self/maps").read_text()))


def loaded_since(before):
    """By name: a cache that two installations share has each kernel twice."""
    return {Path(path).name for path in loaded_kernels() - before}


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="it reads /proc")
@pytest.mark.slow
def test_their_code_stays_loaded_until_the_program_is_dropped():
    if not opencl_device().listing.is_pocl:
        pytest.skip("only PoCL is known to unload kernels")
    count, xs = 140, np.zeros(8, np.float32)
    stages = (f"let x{k + 1} = GeneratePar(8, i => x{k}[7 - i] + {k}) in " for k in range(count))
    before = loaded_kernels()
    # A team would run them all as one kernel.
    target = OpenCLTarget(opencl_device(), replace(opencl_device().machine, has_team=False))
    program = lift.parse(f"def f(x0: [8]Float32) = {''.join(stages)} x{count}")
    compiled = program.compile(xs, target=target)
    np.testing.assert_array_equal(compiled(xs), xs + sum(range(count)))
    assert len(loaded_since(before)) == count
    del compiled
    gc.collect()
    assert len(loaded_since(before)) < count
