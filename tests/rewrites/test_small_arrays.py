"""Small arrays, constant branches, parities and channels in a nest leave its vectors on."""

import numpy as np
import pytest
from backends import AVX2, TARGETS, TINY, rules_of, whole_numbers
from scipy import ndimage

import lift
from lift.driver.targets.c import CTarget
from lift.ir.errors import RewriteError
from lift.runtime.toolchain import c_toolchain

WINDOWS = "im >> Pad2D(1, 1, Clamp) >> Slide2D(3, 1)"
MEDIAN = f"""
def lo(a, b, c) = Min(a, Min(b, c))
def hi(a, b, c) = Max(a, Max(b, c))
def mid(a, b, c) = Max(Min(a, b), Min(Max(a, b), c))
def f(im: [H][W]UInt8) = {WINDOWS} >> Map2D(w =>
  let col = g => Generate(3, j => g(w[0][j], w[1][j], w[2][j])) in
  let l = col(lo) in let m = col(mid) in let h = col(hi) in
  mid(hi(l[0], l[1], l[2]), mid(m[0], m[1], m[2]), lo(h[0], h[1], h[2])))"""
SORTED = f"""def f(im: [H][W]UInt8) = {WINDOWS} >> Map2D(w =>
  Fold(9, Join(w), (s, k) => Generate(9, c =>
    if (c + k) % 2 == 0 then Min(s[c], s[Min(c + 1, 8)]) else Max(s[c], s[Max(c - 1, 0)])))[4])"""
CROSS = f"""def f(im: [H][W]Int) = {WINDOWS} >> Map2D(w =>
  let (s, n) = Generate(3, i => Generate(3, j =>
    if i != 1 && j != 1 then (0, 0) else (w[i][j], 1))) >> Join >>
    Reduce(((a, b), (c, d)) => (a + c, b + d), (0, 0)) in s * n)"""
MOSAIC = """def f(im: [H][W]Int) = Generate(H, y => Generate(W, x =>
  let c = im[y][x] in let h = (im[y][Max(x - 1, 0)] + im[y][Min(x + 1, W - 1)]) / 2 in
  (if y % 2 == 0 then (if x % 2 == 0 then [c, h, c % 4] else [h, c, 7]) else [0, h, c])
  >> Map(Int16)))"""
PICKED = """def f(im: [H][W]Int) = im >> Map2D(v => let t = [v, 2 * v, v * v] in t[Abs(v) % 3])"""
STATE = """def f(im: [H][W]Int) = im >> Map2D(v =>
  Fold(40, [v, 1], (s, k) => let t = s[0] + s[1] * k in Generate(2, c => t - s[1 - c])) >> Sum)"""


def median(im):
    return ndimage.median_filter(im, 3, mode="nearest")


def cross(im):
    return 5 * ndimage.correlate(im, [[0, 1, 0], [1, 1, 1], [0, 1, 0]], mode="nearest")


def mosaic(c):
    padded = np.pad(c, ((0, 0), (1, 1)), "edge")
    h, (y, x) = (padded[:, :-2] + padded[:, 2:]) // 2, np.indices(c.shape)[..., None] % 2
    even = np.where(x == 0, np.dstack([c, h, c % 4]), np.dstack([h, c, 0 * c + 7]))
    return np.where(y == 0, even, np.dstack([0 * c, h, c])).astype(np.int16)


def state(v):
    a, b = v, np.ones_like(v)
    for k in range(40):
        a, b = a + b * k - b, b * k
    return a + b


CASES = {
    "median": (MEDIAN, np.uint8, median),
    "sorted": (SORTED, np.uint8, median),
    "cross": (CROSS, np.int32, cross),
    "mosaic": (MOSAIC, np.int32, mosaic),
    "picked": (PICKED, np.int32, lambda v: np.choose(abs(v) % 3, [v, 2 * v, v * v])),
    "state": (STATE, np.int32, state),
}


def image(shape, dtype):
    return np.random.default_rng(0).integers(-128, 128, shape).astype(dtype)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", CASES)
def test_a_nest_with_small_arrays_is_vectorised(name, target):
    source, dtype, expected = CASES[name]
    im = image((7, 150), dtype)
    compiled = lift.parse(source).compile(im, target=target, exact=target == "c")
    assert "vectorise" in rules_of(compiled)
    np.testing.assert_array_equal(compiled(im), expected(im))


@pytest.mark.parametrize("machine", [TINY, AVX2], ids=["tiny", "avx2"])
@pytest.mark.parametrize("name", CASES)
def test_narrower_vectors_give_the_same(name, machine):
    source, dtype, expected = CASES[name]
    im = image((8, 71), dtype)
    compiled = lift.parse(source).compile(im, target=CTarget(c_toolchain(), machine))
    np.testing.assert_array_equal(compiled(im), expected(im))


@pytest.mark.parametrize("name", CASES)
def test_one_build_serves_all_shapes(name):
    source, dtype, expected = CASES[name]
    compiled = lift.parse(source).compile(image((8, 8), dtype), target="c", vary=["H", "W"])
    assert "vectorise" in rules_of(compiled)
    for shape in (1, 1), (2, 17), (5, 83):
        im = image(shape, dtype)
        np.testing.assert_array_equal(compiled(im), expected(im))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("scalar", "inputs", "outputs"),
    [("UInt8", 3, 3), ("Int16", 4, 3), ("Float16", 3, 4), ("Float32", 3, 2), ("Float64", 2, 3)],
)
def test_channels_are_loaded_and_stored_in_whole_vectors(scalar, inputs, outputs, target):
    source = f"""def f(im: [H][W][{inputs}]{scalar}, M: [{outputs}][{inputs}]Float32) =
      im >> Map2D(p => MVMul(M, p >> Map(Float32)) >> Map({scalar}))"""
    im = abs(whole_numbers(5, 67, inputs)).astype(scalar.lower())
    matrix = abs(whole_numbers(outputs, inputs))
    compiled = lift.parse(source).compile(im, matrix, target=target)
    assert {"scalarise", "vectorise"} <= set(rules_of(compiled))
    np.testing.assert_array_equal(compiled(im, matrix), im @ matrix.T)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int32, np.uint64])
def test_vectors_divide_by_powers_of_two_as_scalars_do(dtype, target):
    source = "def f(xs) = xs >> Map(p => (p[0] / 8, p[1] % 16, p[2] / 1, p[2] % 1))"
    xs = image((203, 3), dtype)
    compiled = lift.parse(source).compile(xs, target=target)
    a, b, c = xs.T
    np.testing.assert_array_equal(compiled(xs), [a // 8, b % 16, c, 0 * c])


def test_long_rows_keep_their_own_vectors():
    source = """def f(A: [N][16]Float32, n: [N]Int) = Zip(A, n) >> Map((row, k) =>
      if k == 0 then row else row >> Map(x => x / Float32(k)))"""
    inputs = whole_numbers(64, 16), whole_numbers(64, dtype=np.int32)
    assert "scalarise" not in rules_of(lift.parse(source).compile(*inputs, target="c"))


def test_the_lanes_of_a_fold_are_not_written_out():
    A, program = whole_numbers(190, 203), lift.parse("def f(A: [M][N]Float32) = A >> Map(ArgMin)")
    compiled = program.compile(A, target=CTarget(c_toolchain(), AVX2))
    assert {"fold-lanes", "scalarise"} & set(rules_of(compiled)) == {"fold-lanes"}
    np.testing.assert_array_equal(compiled(A), A.argmin(1))


def test_an_index_into_a_small_array_is_still_checked():
    program = lift.parse("def f(xs: [N]Int) = xs >> Map(v => let t = [v, 2 * v, 5] in t[v])")
    xs = np.arange(100, dtype=np.int32) % 3
    compiled = program.compile(xs, target="c")
    assert "scalarise" in rules_of(compiled)
    np.testing.assert_array_equal(compiled(xs), np.choose(xs, [0, 2, 5]))
    xs[41] = 3
    with pytest.raises(lift.LiftError, match="3"):
        compiled(xs)


@pytest.mark.parametrize(
    "body",
    [
        "Fold(250, v, (a, k) => if k == 0 then a else Sin(a) + Exp(a * v) * Tanh(a))",
        """let t = Generate(80, j => v * Float32(j)) in
           Fold(80, v, (a, k) => a + t[k] * t[Int(a)])""",
    ],
    ids=["functions", "picks"],
)
def test_a_body_that_would_be_slow_to_compile_is_not_written_out(body):
    program = lift.parse(f"def f(xs: [256]Float32) = Generate(256, i => let v = xs[i] in {body})")
    with pytest.raises(RewriteError, match="operations"):
        program.rewrite("scalarise", loop="i")
    assert "scalarise" not in rules_of(program.compile(np.zeros(256, np.float32), target="c"))


def test_a_long_array_is_refused():
    source = "def f(xs: [4]Int) = Generate(4, i => Generate(300, j => xs[i] + j))"
    with pytest.raises(RewriteError, match="256 items"):
        lift.parse(source).rewrite("scalarise", loop="i")
