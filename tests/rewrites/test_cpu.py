"""What the default strategy decides. Speed itself is measured in benchmarks/."""

import re

import numpy as np
import pytest
from backends import AVX2, AVX512, EXAMPLES, TINY, rules_of, whole_numbers
from numpy.testing import assert_array_equal

import lift
from lift.driver.targets import CTarget
from lift.rewrites.schedules.default import LOOP_RULES
from lift.runtime.toolchain import c_toolchain

TILED = {"split", "interchange", "vectorise", "unroll", "register-tile", "pack", "parallelise"}
PRODUCTS = {
    "prelude": "MatMul(A, B)",
    "indices": "Generate(Length(A), i => Generate(Length(B[0]), j =>"
    " Sum(Generate(Length(B), k => A[i][k] * B[k][j]))))",
    "stored terms": "let t = A >> Map(r => Transpose(B) >> Map(VVMul(r))) in t >> Map2D(Sum)",
    "sum of rows": "A >> Map(row => Zip(row, B) >>"
    " Reduce((acc, (a, b)) => VVAdd(acc, b >> Map(Mul(a))), B[0] >> Map(_ => 0)))",
    "transposed": "A >> MMMul(Transpose(B)) >> Transpose",
    "by rows": "A >> Map(row => let r = row >> Map(x => 2 * x - x) in MVMul(Transpose(B), r))",
}


def compile_for(machine, source, *inputs, **options):
    target = CTarget(c_toolchain(), machine)
    return lift.parse(source).compile(*inputs, target=target, **options)


@pytest.mark.parametrize("machine", [AVX2, AVX512], ids=["avx2", "avx512"])
@pytest.mark.parametrize("spelling", PRODUCTS)
def test_every_spelling_of_a_product_is_tiled_and_stores_no_terms(spelling, machine):
    A, B = whole_numbers(301, 203), whole_numbers(203, 257)
    compiled = compile_for(machine, PRODUCTS[spelling], A, B)
    assert_array_equal(compiled(A, B), A @ B)
    assert set(rules_of(compiled)) >= TILED
    assert compiled.stats.temporary_bytes < 3 * (A.nbytes + B.nbytes)
    accumulators = len(re.findall(r"float\d+ tile\w* =", compiled.source))
    assert machine.registers // 2 <= accumulators < machine.registers


def test_other_operators_are_tiled_by_the_same_rules():
    A, B = whole_numbers(150, 203), whole_numbers(131, 203)
    source = "A >> Map(a => B >> Map(b => VVAdd(a, b) >> Reduce(Min, Inf)))"
    compiled = compile_for(AVX2, source, A, B)
    assert_array_equal(compiled(A, B), (A[:, None] + B).min(-1))
    assert set(rules_of(compiled)) >= TILED


def test_a_fold_without_laws_is_tiled_but_keeps_its_order():
    A, B = whole_numbers(150, 40, dtype=np.int32), whole_numbers(131, 40, dtype=np.int32)
    source = "A >> Map(a => B >> Map(b => VVMul(a, b) >> Reduce((acc, x) => 3 * acc - x, 1)))"
    expected = np.ones((150, 131), np.int32)
    for k in range(40):
        expected = 3 * expected - np.outer(A[:, k], B[:, k])
    compiled = compile_for(AVX2, source, A, B)
    assert_array_equal(compiled(A, B), expected)
    assert "register-tile" in rules_of(compiled)


def test_a_panel_stays_within_the_cache():
    A, B = whole_numbers(64, 40_000), whole_numbers(40_000, 64)
    compiled = compile_for(AVX2, "MatMul(A, B)", A, B)
    assert_array_equal(compiled(A, B), A @ B)
    assert compiled.stats.temporary_bytes <= 4 * AVX2.cores * AVX2.l2_bytes


def test_a_matrix_times_its_own_transpose_packs_each_operand_once():
    A = whole_numbers(301, 257)
    compiled = compile_for(AVX2, "MatMul(Transpose(A), A)", A)
    assert_array_equal(compiled(A), A.T @ A)
    # The panels, and the triangle that the result mirrors.
    assert compiled.stats.temporary_bytes < 2 * A.nbytes + compiled(A).nbytes


@pytest.mark.parametrize(("rows", "columns", "fewest"), [(13_750, 256, 8), (800, 850, 2)])
def test_rows_beyond_the_cache_are_fetched_once_for_several_panels(rows, columns, fewest):
    A, B = np.zeros((rows, 256)), np.zeros((256, columns))
    program = compile_for(AVX2, "MatMul(A, B)", A, B).derivation[-1].program
    assert int(re.search(r"Generate\((\d+), j_tile =>", str(program))[1]) >= fewest


def test_bound_weights_are_packed_once():
    A, B = whole_numbers(200, 300), whole_numbers(250, 300)
    layer = lift.load(EXAMPLES / "gemm.lift").bind(B=B)
    compiled = layer.compile(A, target=CTarget(c_toolchain(), AVX2))
    once, each_call = compiled.source.split("// Run in each call.")
    assert_array_equal(compiled(A), A @ B.T)
    assert "B[" in once
    assert "B[" not in each_call


def test_what_a_loop_doesnt_change_is_computed_before_it():
    xs = np.ones(1_000_000, np.float32)
    compiled = compile_for(AVX2, "xs >> Map(x => x / Sum(xs))", xs)
    assert_array_equal(compiled(xs), xs / xs.sum())


@pytest.mark.parametrize("shape", [(67, 131), (8, 8), (1000, 9), (5, 3, 70, 41)])
def test_transpositions(shape):
    xs = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    source = "Transpose(xs)" if len(shape) == 2 else "xs >> Map2D(Transpose) >> Transpose"
    expected = xs.T if len(shape) == 2 else xs.transpose(1, 0, 3, 2)
    for machine in (TINY, AVX512):
        assert_array_equal(compile_for(machine, source, xs)(xs), expected)


@pytest.mark.parametrize("rule", LOOP_RULES)
def test_each_loop_rule_can_be_left_out(rule):
    A, B = whole_numbers(37, 53), whole_numbers(53, 41)
    compiled = compile_for(TINY, "MatMul(A, B)", A, B, strategy=lift.strategies.default([rule]))
    assert_array_equal(compiled(A, B), A @ B)
    assert rule not in rules_of(compiled)


@pytest.mark.parametrize("count", [10, 16, 17, 32, 64, 128, 4096, 65536, 2**20])
def test_sums_of_awkward_lengths(count):
    xs = whole_numbers(count)
    for machine in (TINY, AVX512):
        assert compile_for(machine, "Sum(xs)", xs)(xs) == xs.sum()


@pytest.mark.parametrize("name", ["gemm", "conv"])
def test_every_step_is_a_program_with_the_same_result(name):
    shapes = {"gemm": [(13, 70), (11, 70)], "conv": [(5, 4, 5), (7, 5, 3, 3), (7,)]}[name]
    inputs = [whole_numbers(*shape) for shape in shapes]
    program = lift.load(EXAMPLES / f"{name}.lift")
    compiled = program.compile(*inputs, target=CTarget(c_toolchain(), TINY))
    assert "register-tile" in rules_of(compiled)
    for step in compiled.derivation:
        assert_array_equal(step.program.interpret(*inputs), program.interpret(*inputs))


def test_a_convolution_pads_once_and_not_in_its_tile():
    image, filters = whole_numbers(16, 14, 14), whole_numbers(48, 16, 3, 3)
    layer = lift.load(EXAMPLES / "conv.lift").bind(filters=filters, bias=whole_numbers(48))
    program = str(
        layer.compile(image, target=CTarget(c_toolchain(), AVX512)).derivation[-1].program
    )
    assert "Fold(" in program
    assert "if " not in program[program.index("Fold(") :]
