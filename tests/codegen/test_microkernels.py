"""On OpenCL, a full register tile of a ragged kernel is computed by a function of its own."""

import numpy as np
import pytest
from backends import AVX2, whole_numbers
from given_peaks import derived

import lift
from explore.advice.counts import count_kernels
from lift.codegen.build import build_module
from lift.codegen.dialects import OpenCL
from lift.driver.targets import OpenCLTarget
from lift.runtime.devices import opencl_device

DOT = "Dot(A[i], B[j])"
NEST = "def f(A: [M][K]Float32, B: [N][K]Float32) = Generate(M, i => Generate(N, j => {}))"


def compile_for_avx2(source, *inputs, **options):
    target = OpenCLTarget(opencl_device(), AVX2)
    return lift.parse(source).compile(*inputs, target=target, **options)


@pytest.mark.parametrize(
    ("source", "truth", "vary"),
    [
        (NEST.format(DOT), lambda C: C, False),
        (NEST.format(DOT), lambda C: C, True),
        (NEST.format(f"if j <= i then {DOT} else 0"), np.tril, False),
    ],
)
def test_a_ragged_product(source, truth, vary):
    A, B = whole_numbers(96, 200), whole_numbers(93, 200)
    compiled = compile_for_avx2(source, A, B, vary=vary)
    assert "_part0(" in compiled.source
    np.testing.assert_array_equal(compiled(A, B), truth(A @ B.T))


@pytest.mark.parametrize(("columns", "steps"), [(96, 192), (93, 20)])
def test_whole_tiles_and_short_loops_stay_in_their_kernel(columns, steps):
    A, B = whole_numbers(96, steps), whole_numbers(columns, steps)
    code = lift.parse(NEST.format(DOT)).emit(A, B, target=OpenCLTarget(opencl_device(), AVX2))
    assert "tile_9" in code
    assert "_part0(" not in code


def test_the_work_of_a_tile_is_counted_wherever_it_is():
    function = derived(NEST.format(DOT), whole_numbers(96, 200), whole_numbers(93, 200)).function
    counts = count_kernels(build_module(function, AVX2, dialect=OpenCL()), AVX2)
    assert sum(each.operations for each in counts) == pytest.approx(2 * 96 * 93 * 200, rel=0.1)
