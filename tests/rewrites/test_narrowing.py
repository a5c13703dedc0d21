"""Bytes and 16-bit integers: they fill whole vectors, and narrow arithmetic changes no value."""

import re
from dataclasses import replace

import numpy as np
import pytest
from backends import AVX2, AVX512, TARGETS, rules_of, run
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_array_equal
from rewriting import derivation_of

import lift
from lift.driver.targets import CTarget
from lift.ir.interpreter import interpret
from lift.ir.patterns import FOLD
from lift.ir.primitives import TUPLE, is_call
from lift.ir.terms import Var, idx, let, transform, unlet, walk
from lift.rewrites.rules.narrowing import narrowed
from lift.runtime.toolchain import c_toolchain

BYTES = np.arange(256).astype(np.uint8)

# Each is a function of two bytes x and y as Ints, its truth, and its lanes in 32 bytes.
PIXELS = {
    "if x > 100 then UInt8(255) else UInt8(y)": (lambda x, y: np.where(x > 100, 255, y), 32),
    "UInt8(x * y + 300)": (lambda x, y: (x * y + 300) % 256, 32),
    "UInt8(Min(x + y, 255))": (lambda x, y: np.minimum(x + y, 255), 16),
    "UInt8(Abs(x - y))": (lambda x, y: abs(x - y), 16),
    "UInt8((x * y + 127) / 255)": (lambda x, y: (x * y + 127) // 255, 16),
    "Int16((x - 3 * y) / 7 + (x - y) % 5)": (lambda x, y: (x - 3 * y) // 7 + (x - y) % 5, 16),
    "Int16(ShiftRight(x - y, 2) + ShiftLeft(y, 5))": (lambda x, y: ((x - y) >> 2) + 32 * y, 16),
    "x + y > 300 && BitXor(x, y) != 7": (lambda x, y: (x + y > 300) & ((x ^ y) != 7), 16),
    "UInt8(Max(x * y - 200, 0) / 256)": (lambda x, y: np.maximum(x * y - 200, 0) // 256, 8),
    "UInt8(Min(x * 258, 65535) / 256)": (lambda x, y: np.minimum(x * 258, 65535) // 256, 8),
}


def for_pixels(*bodies):
    stages = (f"Zip(xs, ys) >> Map((a, b) => let (x, y) = (Int(a), Int(b)) in {b})" for b in bodies)
    return lift.parse(f"({', '.join(stages)})")


def lanes_of(program, *inputs, machine=AVX2):
    code = program.emit(*inputs, target=CTarget(c_toolchain(), machine))
    return max(int(lanes) for lanes in re.findall(r"char(\d+)u \*\)", code))


@pytest.mark.parametrize("body", PIXELS)
def test_a_vector_has_as_many_lanes_as_the_values_allow(body):
    xs = np.zeros(4096, np.uint8)
    assert lanes_of(for_pixels(body), xs, xs) == PIXELS[body][1]


@pytest.mark.parametrize(("target", "bodies"), [("c", [*PIXELS]), ("opencl", [*PIXELS][:6:5])])
def test_every_pair_of_bytes(target, bodies):
    # Each result has its own length, so that it is a loop of its own, with a tail.
    xs, ys = (np.resize(each, 65_536 + 37) for each in np.meshgrid(BYTES, BYTES))
    stages = [
        f"Zip(xs, ys) >> Drop({k}) >> Map((a, b) => let (x, y) = (Int(a), Int(b)) in {body})"
        for k, body in enumerate(bodies)
    ]
    compiled = lift.parse(f"({', '.join(stages)})").compile(xs, ys, target=target)
    assert "narrow" in rules_of(compiled)
    for k, (body, result) in enumerate(zip(bodies, compiled(xs, ys), strict=True)):
        assert_array_equal(result, PIXELS[body][0](np.int64(xs[k:]), np.int64(ys[k:])), body)


def test_bytes_are_compared_with_any_int():
    program = lift.parse("def f(xs: [N]UInt8, limit: Int) = xs >> Map(x => limit < Int(x))")
    compiled = program.compile(BYTES, 0, target="c")
    for limit in (-(2**31), -65_530, -1, 0, 254, 255, 65_540):
        assert_array_equal(compiled(BYTES, limit), limit < np.int64(BYTES))
    assert lanes_of(program, BYTES, 0) == 16


BLUR = """
def weights = [1, 4, 6, 4, 1]
def blur(image: [H][W]UInt8) =
  image >> Map2D(Int) >> Pad2D(2, 2, Reflect) >> Slide2D(5, 1)
  >> Map2D(w => UInt8((Dot(weights, w >> Map(row => Dot(weights, row))) + 128) / 256))
"""


def test_a_blur_whose_sum_just_fits_16_bits():
    image = np.random.default_rng(0).integers(0, 256, (9, 301), np.uint8)
    image[:, 100:120] = 255
    weights = np.array([1, 4, 6, 4, 1])
    windows = sliding_window_view(np.pad(image, 2, "reflect"), (5, 5))
    compiled = lift.parse(BLUR).compile(image, target=CTarget(c_toolchain(), AVX2))
    assert_array_equal(compiled(image), (windows @ weights @ weights + 128) // 256)
    assert "ushort16" in compiled.source


@pytest.mark.parametrize("target", TARGETS)
def test_64_lanes_with_borders_channels_and_tests_of_the_index(target):
    source = """def f(image: [2][65][3]UInt8) = Generate(2, y =>
      let row = Join(image[y]) in GenerateVec(64, x =>
      let (near, far) = (image[y][Max(x - 1, 0)][0], row[Max(x - 2, 0)]) in
      [if x * x < 900 * y then near else far, Min(near, far) / 3]))"""
    image = np.random.default_rng(0).integers(0, 256, (2, 65, 3), np.uint8)
    y, x = np.ogrid[:2, :64]
    near, far = image[y, np.maximum(x - 1, 0), 0], image.reshape(2, -1)[y, np.maximum(x - 2, 0)]
    expected = np.stack([np.where(x * x < 900 * y, near, far), np.minimum(near, far) // 3], -1)
    compiled = lift.parse(source).compile(image, target=target, strategy="none")
    assert_array_equal(compiled(image), expected)
    assert lanes_of(for_pixels("Max(a, b)"), BYTES, BYTES, machine=AVX512) == 64


def test_an_instruction_that_has_no_form_so_wide_goes_lane_by_lane():
    halves = np.random.default_rng(0).integers(-999, 999, (2, 32, 2), np.int16)
    xs, ys = halves.view(np.int32)[..., 0]
    result = run("GenerateVec(32, j => PairDot(xs[j], ys[j]))", xs, ys, target="c")
    assert_array_equal(result, halves.prod(axis=0).sum(axis=1))


def test_copies_of_a_term_may_bind_the_same_names():
    """A rule that copies a term keeps its variables, which then have a range in each copy."""
    source = """def f(xs: [256]UInt8) = let t = Generate(256, i => Int(xs[i])) in
      Generate(256, i => let v = t[i] + 1 in Fold(2, 0, (s, k) => s + v) / 2)"""
    function = derivation_of(source).function
    ((t, ints),), stage = unlet(function.body)
    fold = next(node for node in walk(stage) if is_call(node, FOLD))
    longer = transform(stage, {fold: FOLD(idx(300), *fold.args[1:])}.get)
    a, b = Var("a", stage.type), Var("b", stage.type)
    program = let([(t, ints), (a, stage), (b, longer)], TUPLE(a, b))
    for names in (["t", "a"], ["t", "a", "b"]):
        results = interpret(replace(function, body=narrowed(program, names)), [BYTES])
        assert_array_equal(results, np.outer([1, 150], np.int64(BYTES) + 1))
