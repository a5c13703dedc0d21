"""Passes whose strides follow from a step's number, repeated functions, and loops over bits."""

import binascii
import itertools
import zlib

import numpy as np
import pytest
from backends import TINY, rules_of

import lift
from lift.driver.targets.c import CTarget
from lift.ir.bounds import integer_arithmetic
from lift.ir.errors import LiftError, RewriteError
from lift.ir.primitives import index_variable
from lift.ir.scalars import OPERATIONS
from lift.ir.sizes import size
from lift.ir.terms import Idx, idx
from lift.runtime.toolchain import c_toolchain

STOCKHAM = """def f(x: [N][2]Float64) =
  (x, N / 2) >> While((_, m) => m > 0, (y, m) => (Generate(N, n =>
    let at = 2 * m * (n % (N / 2) / m) + n % m in
    let t = -6.283185307179586 * Float64(n / m * m) / Float64(N) in
    let a = y[at] in let b = y[at + m] in
    [a[0] + Cos(t) * b[0] - Sin(t) * b[1], a[1] + Cos(t) * b[1] + Sin(t) * b[0]]),
    m / 2)) >> First"""
HADAMARD = """def f(rows: [B][32]Int) = rows >> Map(row => Fold(5, row, (x, s) =>
  let h = Pow(2, s) in
  Generate(32, i => x[BitAnd(i, BitNot(h))] + x[BitOr(i, h)] * (1 - BitAnd(i, h) / h * 2))))"""
DOUBLING = """def f(xs: [N]Int) = (xs, 1) >> Iterate(6, (x, d) =>
  (Generate(N, i => if i >= d then x[i - d] + x[i] else x[i]), 2 * d)) >> First"""


def compile_small(source, *inputs, **options):
    target = CTarget(c_toolchain(), TINY)
    return lift.parse(source).compile(*inputs, target=target, **options)


def integers(*shape, dtype=np.int32):
    return np.random.default_rng(0).integers(-128, 128, shape).astype(dtype)


def final(compiled):
    return str(compiled.derivation[-1].program)


def hadamard(rows):
    return rows @ (1 - 2 * (np.bitwise_count(np.arange(32)[:, None] & range(32)) % 2).astype(int))


def fourier(x):
    return np.fft.fft(x.view(complex)[:, 0]).view(float).reshape(-1, 2)


@pytest.mark.parametrize(
    ("source", "xs", "expected"),
    [
        (STOCKHAM, integers(32, 2, dtype=np.float64), fourier),
        (HADAMARD, integers(3, 32), hadamard),
        (DOUBLING, integers(45), np.cumsum),
    ],
    ids=["stockham", "hadamard", "doubling"],
)
def test_passes_lose_their_checks(source, xs, expected):
    compiled = compile_small(source, xs)
    assert "specialise-steps" in rules_of(compiled)
    assert "InRange" not in final(compiled)
    np.testing.assert_allclose(compiled(xs), expected(xs), rtol=0, atol=1e-10)


def test_both_halves_of_a_butterfly_are_computed_together():
    source = """def f(x: [4][N]Int, w: [6]Int) =
      Generate(6, h => Generate(N, i => x[0][i] + x[1][i] + w[h] * (x[2][i] - x[3][i])))"""
    compiled = compile_small(source, x := integers(4, 203), w := integers(6))
    assert "GenerateUnroll(3" in final(compiled)
    np.testing.assert_array_equal(compiled(x, w), x[0] + x[1] + w[:, None] * (x[2] - x[3]))


def test_a_written_out_step_still_reports_a_bad_index():
    source = """def f(xs: [N]Int) =
      Fold(5, xs, (x, s) => Generate(N, i => x[BitXor(i, ShiftLeft(1, s))] + 1))"""
    compiled = compile_small(source, xs := integers(48))
    assert "specialise-steps" in rules_of(compiled)
    with pytest.raises(LiftError, match="48"):
        compiled(xs)


@pytest.mark.parametrize(
    "loop",
    [
        "Iterate(5, x => Generate(N, i => x[xs[i] % N]), xs)",
        "Fold(500, xs, (x, s) => Generate(N, i => x[ShiftRight(i, s)]))",
        "(xs, 1) >> While((x, m) => m < x[0], (x, m) => (Generate(N, i => x[i / m]), 2 * m))",
        "Generate(0, _ => Fold(2, xs, (x, s) => Generate(N, i => x[ShiftRight(i, s)])))",
        "Generate(0, i => Iterate(8, c => 2 * c, xs[i]))",
    ],
    ids=["gathers by data", "long", "ends by data", "never runs", "bits that never run"],
)
def test_other_loops_stay(loop):
    compiled = compile_small(f"def f(xs: [N]Int) = {loop}", integers(64))
    assert {"specialise-steps", "bit-tables"}.isdisjoint(rules_of(compiled))


def test_shifts_and_masks_of_an_index_are_those_of_numpy():
    i, values = index_variable("i", 100), np.arange(100)
    masks = [0, 1, 4, 7, 24, -1, -2, -9, -16, 2**30, -(2**31), 2**31 - 1]
    cases = itertools.chain(
        itertools.product(["BitAnd", "BitOr", "BitXor"], masks),
        itertools.product(["ShiftLeft", "ShiftRight"], [0, 3, 20]),
    )
    for name, constant in cases:
        result = integer_arithmetic(OPERATIONS[name](Idx(size(i) - 37), idx(constant)))
        expected = OPERATIONS[name].meaning(np.int32(values - 37), np.int32(constant))
        np.testing.assert_array_equal(result.size.evaluate(lambda _: values), expected)
    assert integer_arithmetic(OPERATIONS["ShiftLeft"](i.use, idx(30))) is None


def test_a_function_of_few_indices_leaves_the_nest():
    source = """def f(x: [H][T][D]Float32, v: [T]Float32) =
      Generate(H, h => Generate(T, t => Generate(D, d =>
        let rate = Exp(-Float32(d / 2)) in let angle = v[t] * rate in
        if t > 0 then x[h][t][d] * Cos(angle) + Tanh(v[t - 1]) else 0)))"""
    x, v = integers(30, 21, 11, dtype=np.float32), integers(21, dtype=np.float32) / 64
    v[5] = np.nan
    compiled = compile_small(source, x, v)
    last = final(compiled).rpartition("\n  let ")[2]
    assert "Exp" not in last
    assert "Cos" not in last
    expected = (
        x * np.cos(v[:, None] * np.exp(-(np.arange(11) // 2))) + np.tanh(np.roll(v, 1))[:, None]
    )
    expected[:, 0] = 0
    np.testing.assert_allclose(compiled(x, v), expected, atol=1e-4)


def test_a_function_of_a_byte_is_a_table():
    source = """def f(xs: [N]Int8, ys: [N]Float32) =
      Generate(N, i => Log(Float32(xs[i])) + ys[i])"""
    xs, ys = integers(9001, dtype=np.int8), np.linspace(0, 1, 9001, dtype=np.float32)
    compiled = compile_small(source, xs, ys)
    assert "tabulate" in rules_of(compiled)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(compiled(xs, ys), np.log(np.float32(xs)) + ys, rtol=1e-6)


def test_a_product_is_the_same_in_a_table_and_outside_it():
    source = """def f(xs: [N]UInt8) = let scaled = x => Float32(x) * 0.3 in
      let top = xs >> Map(scaled) >> Reduce(Max, 0) in xs >> Map(x => Expm1(scaled(x) - top))"""
    compiled = compile_small(source, xs := integers(9001, dtype=np.uint8))
    assert "tabulate" in rules_of(compiled)
    assert compiled(xs).max() == 0


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (
            """data >> Reduce((crc, b) => Fold(8, BitXor(crc, UInt32(b)), (c, _) =>
               if c % 2 != 0 then BitXor(c / 2, 0xedb88320) else c / 2), 0xffffffff) >> BitNot""",
            zlib.crc32,
        ),
        (
            """data >> Reduce((crc, b) => Fold(8, crc, (c, k) =>
               let top = BitXor(ShiftRight(c, 15), Int(ShiftRight(b, 7 - k))) in
               BitAnd(BitXor(2 * c, BitAnd(-BitAnd(top, 1), 0x1021)), 0xffff)), 0)""",
            lambda data: binascii.crc_hqx(data, 0),
        ),
        (
            "Generate(N, i => Fold(10, 0, (r, k) => 2 * r + BitAnd(ShiftRight(i, k), 1)))",
            lambda data: [int(f"{i:010b}"[::-1], 2) for i in range(len(data))],
        ),
    ],
    ids=["crc32", "crc16", "reversal"],
)
def test_a_linear_loop_over_bits_becomes_tables(source, expected):
    data = integers(777, dtype=np.uint8)
    compiled = compile_small(f"def f(data: [N]UInt8) = {source}", data)
    assert "bit-tables" in rules_of(compiled)
    assert ("peel-fold" in rules_of(compiled)) == source.startswith("data")
    np.testing.assert_array_equal(compiled(data), expected(data))


def test_a_fold_that_may_be_regrouped_is_not_sliced():
    source = """def f(xs: [N]Int) =
      Fold(N, 0, (a, k) => BitXor(a, Iterate(3, c => BitXor(c, 2 * c), xs[k])))"""
    compiled = compile_small(source, xs := integers(777))
    assert "peel-fold" not in rules_of(compiled)
    assert compiled(xs) == np.bitwise_xor.reduce(xs ^ 2 * xs ^ 4 * xs ^ 8 * xs)


def test_nested_loops_over_bits_are_not_sampled_without_end():
    source = """def f(xs: [1]Int) =
      Iterate(64, a => Iterate(64, b => Iterate(64, c => BitXor(c, 2 * c), b), a), xs[0])"""
    with pytest.raises(RewriteError, match="too many steps"):
        lift.parse(source).rewrite("bit-tables", at=0)


@pytest.mark.parametrize(
    "step",
    [
        "c + ShiftRight(c, 1)",
        "3 * c",
        "BitAnd(c, ShiftRight(c, 1))",
        "if BitAnd(c, 3) == 1 then 5 else 0",
        "if c < 0 then c else BitXor(c, y)",
        "if c < 7 then 1 else 0",
        "ShiftLeft(c, y)",
        "Int(Float32(c))",
    ],
)
def test_other_loops_over_bits_are_refused(step):
    program = lift.parse(f"def f(xs: [2]Int) = let y = xs[1] in Iterate(3, c => {step}, xs[0])")
    with pytest.raises(RewriteError, match="exclusive ors"):
        program.rewrite("bit-tables")
