"""The estimate counts what can be counted by hand, and ranks what is known to be faster."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from backends import SMALL_EXAMPLES
from example_inputs import inputs_of
from rewriting import derivation_of

import lift
from lift.analysis.estimate import estimate
from lift.api.program import generic_of
from lift.ir.machine import Machine
from lift.ir.profiles import PROFILES
from lift.rewrites.derivation import Derivation
from lift.rewrites.schedules.default import default
from lift.rewrites.strategy import apply

CPU = Machine(cores=4, vector_bytes=32, registers=16, l1_bytes=32 << 10, l2_bytes=512 << 10)
GPU = PROFILES["desktop"]
EXAMPLES = Path(__file__).parents[2] / "examples"
N = 1024


def cost(body, machine=CPU, is_final=False):
    source = f"def f(A: [{N}][{N}]Float32, xs: [{N * N}]Float32) = {body}"
    return estimate(derivation_of(source).function, machine, is_final=is_final)


def start(name, inputs, machine):
    program = lift.load(EXAMPLES / f"{name}.lift")
    generic = generic_of(program)
    function = generic.for_call(*inputs).function
    return Derivation(function, generic.rules, machine)


@pytest.mark.parametrize(
    ("body", "operations", "accesses"),
    [
        ("xs >> Map(x => x * x + 1)", 2, 2),
        ("xs >> Map(x => x * x) >> Map(x => x + 1)", 2, 4),
        ("A >> Join >> Reverse >> Split(4) >> Map(Map(x => x + 1))", 1, 2),
        ("Dot(xs, xs)", 2, 3),
        (
            "A >> Map(a => A >> Map(b => Zip(a, b) >> Reduce((s, (x, y)) => s + x * y, 0)))",
            2 * N,
            2 * N + 1,
        ),
        ("Iterate(5, Map(x => x + 1), xs)", 5, 14),
    ],
)
def test_operations_and_bytes_are_counted(body, operations, accesses):
    found = cost(body)
    assert (found.operations, found.bytes) == (operations * N * N, 4 * accesses * N * N)


def nest(outer, inner, read="A[i][8 * o + j]"):
    return f"{outer}({N}, i => Generate({N // 8}, o => {inner}(8, j => {read} * 2)))"


def grid(read):
    return f"GenerateGlobal({N}, i => GenerateGlobal({N}, j => {read} * 2))"


@pytest.mark.parametrize(
    ("better", "worse", "machine"),
    [
        ("xs >> Map(x => x * x + 1)", "xs >> Map(x => x * x) >> Map(x => x + 1)", CPU),
        ("A >> Map(Sum)", "A >> Transpose >> Map(Sum)", CPU),
        ("xs >> Map(Abs)", "xs >> Map(Exp)", CPU),
        (nest("GeneratePar", "Generate"), nest("Generate", "Generate"), CPU),
        (nest("Generate", "GenerateVec"), nest("Generate", "Generate"), CPU),
        (nest("Generate", "GenerateVec"), nest("Generate", "GenerateVec", "A[8 * o + j][i]"), CPU),
        ("Generate(8, i => xs[i] + 1)", "GeneratePar(8, i => xs[i] + 1)", CPU),
        (grid("A[i][j]"), grid("A[j][i]"), GPU),
        (grid("A[i][j]"), nest("GenerateGlobal", "Generate"), GPU),
        (nest("GenerateGlobal", "Generate"), nest("Generate", "Generate"), GPU),
    ],
)
def test_what_is_known_to_be_faster_costs_less(better, worse, machine):
    assert 1.3 * cost(better, machine).cycles < cost(worse, machine).cycles


def test_cutting_a_sum_does_not_shorten_its_chain_of_additions():
    whole = cost(f"Fold({N}, 0, (s, k) => s + xs[k])")
    cut = cost(f"Fold({N // 4}, 0, (s, o) => Fold(4, s, (t, k) => t + xs[4 * o + k]))")
    assert cut.cycles == pytest.approx(whole.cycles, rel=0.05)


def each(element, count=N):
    return f"Generate({N}, i => Generate({count}, j => {element}))"


def rows(step):
    return f"Generate({N}, i => Fold({N}, 0.0, (s, k) => {step}))"


def vectors(element, count=N):
    return f"Generate({N}, i => Generate({count // 8}, o => GenerateVec(8, j => {element})))"


@pytest.mark.parametrize(
    ("better", "worse"),
    [
        (rows("s + A[i][k] / xs[k]"), rows("(s + A[i][k]) / xs[k]")),
        (rows("s + A[i][k]"), rows("Max(s, A[i][k])")),
        (each("Fold(8, 0.0, (s, k) => s + A[i][8 * j + k])", N // 8), rows("s + A[i][k]")),
        (each("A[i][j] * Exp(xs[i])"), each("A[i][j] * Exp(xs[j])")),
        (each("xs[i + j]"), each("xs[(i + j) % 1000 / 7]")),
        (each("xs[1040 * j + i]", 128), each("xs[1024 * j + i]", 128)),
        (vectors("A[i][8 * o + j]", 16), vectors("A[i][Min(8 * o + j, 10)]", 16)),
    ],
    ids=["chain", "latency", "short folds", "hoisting", "divisions", "sets", "ragged rows"],
)
def test_what_a_core_does_faster_costs_less(better, worse):
    assert 1.3 * cost(better).cycles < cost(worse).cycles


def test_a_result_with_a_scalar_in_it_can_be_read_again():
    pair = "if xs[0] > 0 then (xs[1], A[0] >> Map(Abs)) else (xs[2], A[1])"
    found = cost(f"let pair = {pair} in (pair, First(pair) + 1)")
    assert found.operations == pytest.approx(N / 2, abs=4)


def test_a_common_subexpression_is_computed_once():
    twice, named = "Exp(A[i][j]) * Exp(A[i][j])", "let e = Exp(A[i][j]) in e * e"
    assert cost(each(twice)).cycles == cost(each(named)).cycles


@pytest.mark.parametrize(
    "half",
    [
        each("if j <= i then Exp(A[i][j]) else 0.0"),
        each("if j % 2 == 0 && i >= 0 then Exp(A[i][j]) else 0.0"),
        f"Generate({N}, i => Fold(i + 1, 0.0, (s, k) => s + Exp(A[i][k])))",
    ],
)
def test_tests_and_lengths_from_indices_count_as_they_come_out(half):
    assert 0.4 < cost(half).cycles / cost(each("Exp(A[i][j])")).cycles < 0.75


def test_a_second_pass_over_a_row_finds_it_in_the_cache():
    def passes(second):
        total = (
            f"Fold({N // 8}, GenerateVec(8, j => 0), (s, k) => GenerateVec(8, j => s[j] + {{}}))"
        )
        parts = total.format("Bits(A[i][8 * k + j])"), total.format(f"Bits({second})")
        return cost(f"Generate({N}, i => ({parts[0]}, {parts[1]}))", replace(CPU, l3_bytes=1 << 20))

    assert 1.3 * passes("A[i][8 * k + j]").cycles < passes(f"xs[{N} * i + 8 * k + j]").cycles


def test_only_a_final_program_counts_on_the_c_compiler_and_calls_the_library():
    plain, maths = each("xs[j] * xs[j] + xs[i] / xs[j]"), vectors("Exp(A[i][8 * o + j])")
    assert 2 * cost(plain, is_final=True).cycles < cost(plain).cycles
    assert cost(maths, is_final=True).cycles > 8 * cost(maths).cycles


@pytest.mark.parametrize("machine", [CPU, GPU])
def test_the_default_schedule_of_a_product_is_far_cheaper_and_not_beyond_the_peak(machine):
    naive = start("gemm", [np.zeros((512, 512), np.float32)] * 2, machine)
    scheduled = estimate(default()(naive).function, machine)
    assert 20 * scheduled.cycles < estimate(naive.function, machine).cycles
    lanes = 4 * machine.gpu.warp if machine.gpu else machine.vector_bytes // 4
    assert scheduled.cycles > 512**3 / (2 * lanes * machine.cores)


@pytest.mark.parametrize("name", [path.stem for path in SMALL_EXAMPLES])
def test_every_example_has_a_cost_as_written_and_as_scheduled(name):
    written = start(name, inputs_of(name, 1), CPU)
    before, after = (estimate(each.function, CPU) for each in (written, default()(written)))
    assert 0 < after.cycles < 2 * before.cycles < np.inf
    on_gpu = default()(start(name, inputs_of(name, 1), GPU))
    assert 0 < estimate(on_gpu.function, GPU).cycles < np.inf


def test_winograd_saves_operations_since_its_fallback_is_rare():
    source = """def f(x: [64][34][34]Float32, w: [64][64][3][3]Float32) =
      Generate(64, o => Generate(32, y => Generate(32, z =>
        Fold(576, 0, (s, k) =>
          s + x[k / 9][y + k / 3 % 3][z + k % 3] * w[o][k / 9][k / 3 % 3][k % 3]))))"""
    stencil = derivation_of(source)
    before, after = (
        estimate(each.function, CPU, ["w"]).operations
        for each in (stencil, apply("winograd")(stencil))
    )
    assert before == 2 * 64 * 32 * 32 * 576
    assert before / 4 < after < before


def test_a_stage_that_reads_only_bound_inputs_is_free():
    source = "def f(ws: [64]Float32, xs: [64]Float32) = let t = ws >> Map(Exp) in VVAdd(t, xs)"
    function = derivation_of(source).function
    assert [estimate(function, CPU, bound).operations for bound in ((), ["ws"])] == [128, 64]


def test_an_open_size_counts_as_64_and_an_empty_array_is_free():
    def of(length):
        return estimate(derivation_of(f"def f(xs: [{length}]Int) = Dot(xs, xs)").function, CPU)

    assert of("N") == of(64)
    assert of(0).cycles == 0
