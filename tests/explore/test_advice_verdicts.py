"""Each verdict, on real kernels with given times and peaks."""

from dataclasses import replace

import numpy as np
import pytest
from example_inputs import inputs_of
from given_peaks import CPU_PEAKS, GPU, GPU_PEAKS, busiest, counted, shaped

from explore.advice.verdicts import judge
from lift.display.quantities import figure, quantity

MATRICES = shaped(384, 384), shaped(384, 384)
PRODUCT = 2 * 384**3
LONG = shaped(1 << 26)
TWO = np.float32(2)


def verdict(seconds, *program, peaks=CPU_PEAKS, **options):
    return judge(busiest(counted(*program, **options)), seconds, peaks)


def test_a_tiled_product_is_at_the_arithmetic_roof():
    found = verdict(PRODUCT / 180e9, "gemm", *MATRICES)
    assert (found.bottleneck, found.is_at_roof, found.faults) == ("compute", True, set())
    assert found.of_roof == pytest.approx(0.9, rel=0.01)


def test_a_long_map_is_at_the_roof_of_the_main_memory():
    found = verdict(2 * LONG.nbytes / 18e9, "scal", TWO, LONG)
    assert (found.bottleneck, found.level.name, found.is_at_roof) == ("memory", "memory", True)
    assert found.of_roof == pytest.approx(0.9, rel=0.01)


def test_data_that_fits_a_cache_has_that_roof():
    found = verdict(800_000 / 190e9, "scal", TWO, shaped(100_000))
    assert (found.level.name, found.of_roof) == ("L2", pytest.approx(0.95, rel=0.01))
    # Half of it comes from each level.
    assert CPU_PEAKS.level_for(2 << 20).bandwidth == pytest.approx(2 / (1 / 200e9 + 1 / 20e9))


def test_a_plain_product_is_a_chain_on_one_core_with_no_vectors():
    found = verdict(PRODUCT / 2 * 1.1e-9, "gemm", *MATRICES, scheduled=False)
    assert found.bottleneck == "chain"
    assert {"chain", "cores", "lanes"} <= found.faults
    assert "additions" in found.evidence[0]
    assert found.evidence[1].startswith("one core of 2 and no vectors")


def test_peaks_from_a_busy_machine_do_not_hide_the_chain():
    busy = replace(CPU_PEAKS, arithmetic={"Float32": 50e9})
    assert "chain" in verdict(0.2, "gemm", *MATRICES, scheduled=False, peaks=busy).faults
    assert "chain" not in verdict(0.2, "gemm", *MATRICES, peaks=busy).faults


def test_plain_arithmetic_has_too_little_parallelism():
    source = "def f(xs: [N]Float32) = xs >> Map(x => Exp(x) / x)"
    found = verdict(6e-3, source, shaped(1_000_000), scheduled=False)
    assert found.bottleneck == "parallelism"
    assert {"cores", "lanes"} <= found.faults


def test_a_loop_that_the_c_compiler_vectorised_still_lacks_cores():
    source = "def f(xs: [N]Float32) = xs >> Map(x => x / 3)"
    # Scalar code would need 128 µs.
    found = verdict(20e-6, source, shaped(100_000), scheduled=False)
    assert (found.bottleneck, found.evidence[0].partition(":")[0]) == (
        "parallelism",
        "one core of 2",
    )


def test_a_tiny_kernel_is_all_launch():
    assert verdict(11e-6, "dot", shaped(50), shaped(50)).bottleneck == "launch"


def test_a_transpose_that_nothing_else_explains_is_memory():
    source = "def f(A: [N][N]Float32) = Generate(N, i => Generate(N, j => A[j][i]))"
    found = verdict(0.1, source, shaped(2048, 2048), scheduled=False)
    assert found.bottleneck == "memory"
    assert "far-apart elements of A" in found.evidence[0]


def test_a_loop_of_unknown_length_is_not_taken_for_a_launch():
    found = verdict(1e-3, "mandelbrot", *inputs_of("mandelbrot", 2), scheduled=False)
    assert found.bottleneck in ("parallelism", "chain")


def test_a_gpu_needs_many_work_items():
    source = """def f(A: [K][N]Float32) =
      GenerateGlobal(N, j => Generate(K, k => Exp(A[k][j])))"""
    few = verdict(60e-6, source, shaped(1000, 64), machine=GPU, peaks=GPU_PEAKS, scheduled=False)
    assert (few.bottleneck, "work-items: 64" in few.evidence[0]) == ("parallelism", True)
    many = verdict(2 * LONG.nbytes / 450e9, "scal", TWO, LONG, machine=GPU, peaks=GPU_PEAKS)
    assert (many.bottleneck, many.is_at_roof) == ("memory", True)


def test_figures_read_well():
    times = [quantity(t, "s") for t in (0, 9.4e-10, 0.00099996, 0.0125, 4321)]
    assert times == ["0 s", "0.94 ns", "1 ms", "12.5 ms", "4,320 s"]
    assert [quantity(n) for n in (0.5, 999, 268435456)] == ["0.5", "999", "268 M"]
    assert [figure(x) for x in (10, 0.08333, 100)] == ["10", "0.0833", "100"]
