"""Each scheme's results, against NumPy's."""

import numpy as np
import pytest
from low_precision import (
    SCHEMES,
    assert_close,
    convolve,
    normal,
    rounded_inputs,
    rounded_weights,
    scales_of,
)

import lift

DENSE = lift.parse("def dense(W: [N][K]Float32, x: [M][K]Float32) = MMMul(x, W)")
CONVOLUTION = """import "nn.lift"
def conv(W: [O][K][R][S]Float32, b: [O]Float32, x: [N][C][H][V]Float32) =
  x >> GeneralConv(W, b, ({stride}, {stride}), ({padding}, {padding}, {padding}, {padding}),
                   ({dilation}, {dilation}), {groups})"""


def quantized(W, samples, scheme, **options):
    return lift.quantize(DENSE.bind(W=W), samples, scheme, target="c", **options)


@pytest.mark.parametrize(
    ("scheme", "options"),
    [
        *((scheme, {}) for scheme in SCHEMES),
        *((scheme, {"per_channel": False}) for scheme in ("int8", "power-of-two", "one-bit")),
        ("float8", {"per_channel": True}),
        *(("fixed-point", {"bits": bits}) for bits in (2, 5, 12, 16)),
    ],
)
def test_a_dense_layer(scheme, options):
    W, samples = normal(0, 11, 75) * np.exp(normal(1, 11, 1)), normal(2, 3, 5, 75)
    W[3] = 0
    q, x = quantized(W, samples, scheme, **options), 1.5 * normal(3, 5, 75)
    inputs = rounded_inputs(x, scheme, *scales_of(q), options.get("bits", 8))
    expected = inputs @ rounded_weights(W, scheme, **options).T
    assert_close(q.program.interpret(x), expected)
    if not options:
        assert_close(q.program(x), expected)


@pytest.mark.parametrize("scheme", ["int8", "one-bit"])
@pytest.mark.parametrize(
    ("filters", "options"),
    [
        ((5, 3, 3, 3), {"stride": 2, "padding": 1}),
        ((6, 4, 3, 2), {"padding": 2, "dilation": 2, "groups": 2}),
        ((4, 1, 3, 3), {"padding": 1, "groups": 4}),
        ((3, 64, 3, 3), {"padding": 1}),
    ],
)
def test_a_convolution_whose_padding_counts_for_nothing(filters, options, scheme):
    options = {"stride": 1, "padding": 0, "dilation": 1, "groups": 1} | options
    W, b = normal(0, *filters), normal(1, filters[0])
    x = normal(2, 2, filters[1] * options["groups"], 6, 7)
    program = lift.parse(CONVOLUTION.format(**options)).bind(W=W, b=b)
    q = lift.quantize(program, [x], scheme, target="c")
    sums = convolve(rounded_inputs(x, scheme, *scales_of(q)), rounded_weights(W, scheme), **options)
    assert_close(q.program.compile(x, target="c")(x), sums + b[:, None, None])


@pytest.mark.parametrize("depth", [1, 32, 33, 64, 129])
def test_one_bit_is_exact_for_signs_at_any_depth(depth):
    W, x = np.sign(normal(0, 6, depth)), np.sign(normal(1, 4, depth))
    x[0, 0] = -1
    np.testing.assert_array_equal(quantized(W, [x], "one-bit").program.interpret(x), x @ W.T)


def test_one_bit_keeps_zeros_where_nothing_is_negative():
    W, x = np.sign(normal(0, 6, 70)), np.float32(3) * (normal(1, 4, 70) > 0)
    np.testing.assert_array_equal(quantized(W, [x], "one-bit").program(x), x @ W.T)


@pytest.mark.parametrize(
    ("scheme", "stored", "kernel"),
    [
        ("int8", "[8][128]Int8", "Int(W_int8["),
        ("float16", "[8][128]Float16", "Float32(W_float16["),
        ("one-bit", "[8][2]UInt64", "PopCount(BitXor(W_bits["),
    ],
)
def test_only_narrow_weights_are_kept(scheme, stored, kernel):
    source = str(quantized(normal(0, 8, 128), normal(1, 1, 2, 128), scheme).program)
    assert stored in source
    assert kernel in source
    assert "[8][128]Float32" not in source


@pytest.mark.parametrize(
    ("scheme", "depth", "bits"), [("int8", 140_000, None), ("fixed-point", 9, 16)]
)
def test_a_sum_that_an_int_could_not_hold(scheme, depth, bits):
    W, x = np.full((2, depth), 0.99, np.float32), np.full((1, depth), 0.99, np.float32)
    q = quantized(W, [x], scheme, bits=bits)
    np.testing.assert_allclose(q.program.compile(x, target="c")(x), 0.9801 * depth, rtol=1e-3)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_zeros_have_a_scale_too(scheme):
    zeros, x = np.zeros((2, 9), np.float32), normal(0, 2, 9)
    with pytest.warns(lift.LiftWarning, match="only zeros in x"):
        q = quantized(np.zeros((3, 9)), [zeros], scheme)
    np.testing.assert_allclose(q.program.interpret(x), 0, atol=1e-20)


@pytest.mark.parametrize("scheme", ["int8", "float16", "float8"])
@pytest.mark.parametrize("size", [1e-3, 1e12])
def test_the_scales_follow_the_range(scheme, size):
    W, x = size * normal(0, 4, 50), size * normal(1, 3, 50)
    result, expected = quantized(W, [x], scheme).program.interpret(x), x.astype(float) @ W.T
    assert np.linalg.norm(result - expected) < 0.06 * np.linalg.norm(expected)


def test_a_constant_activation_is_exact():
    W, x = np.float32([[127, -5, 3]]), np.full((2, 3), 0.3, np.float32)
    assert_close(quantized(W, [x], "int8").program.interpret(x), x @ W.T)


def test_outliers_are_clipped_if_that_lessens_the_error():
    x = np.random.default_rng(0).laplace(size=(4000, 50)).astype(np.float32)
    (scale,) = scales_of(quantized(normal(0, 1, 50), [x], "int8"))

    def error(scale):
        return np.square(rounded_inputs(x, "int8", scale) - x).sum()

    widest = np.abs(x).max() / 127
    assert scale < 0.95 * widest
    assert error(scale) < 1.02 * min(map(error, widest * np.linspace(0.5, 1, 26)))


def test_rounding_errors_cancel_where_neighbouring_activations_are_alike():
    W, x = normal(0, 6, 400), 1 + np.sin(np.arange(400, dtype=np.float32) / 50)[None]
    q = quantized(W, [x], "int8")
    steps = np.abs(W).max(1, keepdims=True) / 127
    codes, owed = np.zeros(W.shape), 0
    for k, column in enumerate((W / steps).T.astype(float)):
        codes[:, k] = np.rint(column + owed)
        owed += column - codes[:, k]
    inputs = rounded_inputs(x, "int8", *scales_of(q))
    assert_close(result := q.program.interpret(x), inputs @ (codes * steps).T)
    nearest, exact = inputs @ rounded_weights(W, "int8").T, inputs @ W.T
    assert np.linalg.norm(result - exact) < 0.3 * np.linalg.norm(nearest - exact)


def test_samples_that_differ_in_range_leave_room_for_more():
    samples = [np.float32([[peak, -peak]]) for peak in (2, 3, 4)]
    assert scales_of(quantized(normal(0, 1, 2), samples, "int8")) == [pytest.approx(5 / 127)]
