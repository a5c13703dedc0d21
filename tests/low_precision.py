"""Each scheme of `lift.quantize` in plain NumPy, written from its definition."""

import ml_dtypes
import numpy as np

SCHEMES = ("int8", "fixed-point", "float16", "float8", "power-of-two", "one-bit")
PER_CHANNEL = {"int8", "power-of-two", "one-bit"}
POWERS = np.array([0, *(2.0 ** np.arange(7))])


def normal(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def _integers(x, scale, bits):
    most = 2 ** (bits - 1)
    return np.clip(np.rint(x * np.float32(1 / scale)), -most, most - 1) * np.float64(scale)


def _minifloats(x, scale, dtype):
    most = float(ml_dtypes.finfo(dtype).max)
    return np.clip(x / np.float32(scale), -most, most).astype(dtype).astype(np.float64) * scale


def _nearest(x, choices):
    return choices[np.abs(np.asarray(x)[..., None] - choices).argmin(-1)]


def _rounded_row(w, scheme, bits):
    largest = np.abs(w).max()
    if largest == 0:
        return np.zeros(w.shape)
    match scheme:
        case "int8":
            return _integers(w, largest / np.float32(127), 8)
        case "fixed-point":
            return _integers(w, 2 ** np.ceil(np.log2(largest / (2 ** (bits - 1) - 1))), bits)
        case "float16":
            return _minifloats(w, max(1, 2 ** np.ceil(np.log2(largest / 65504))), np.float16)
        case "float8":
            return _minifloats(w, 2 ** np.ceil(np.log2(largest / 448)), ml_dtypes.float8_e4m3fn)
        case "power-of-two":
            top = _nearest(largest, 2.0 ** np.arange(-60, 60))
            return np.sign(w) * _nearest(np.abs(w), POWERS * top / 64)
    return np.where(w < 0, -1, 1) * np.abs(w).mean(dtype=np.float64)


def rounded_weights(w, scheme, per_channel=None, bits=8):
    """The channels are along the first axis."""
    if per_channel or (per_channel is None and scheme in PER_CHANNEL):
        return np.stack([_rounded_row(row, scheme, bits) for row in w])
    return _rounded_row(w, scheme, bits)


def rounded_inputs(x, scheme, scale, bits=8, signed=True):
    x = np.asarray(x, np.float32)
    match scheme:
        case "float16":
            return _minifloats(x, scale, np.float16)
        case "float8":
            return _minifloats(x, scale, ml_dtypes.float8_e4m3fn)
        case "one-bit":
            return (np.where(x < 0, -1, 1) if signed else x > scale / 2) * np.float64(scale)
    return _integers(x, scale, bits)


def scales_of(quantized):
    """Of each layer's activations, as the derivation has them."""
    steps = [step for step in quantized.derivation if step.rule.startswith("quantize-")]
    return [step.parameters["scale"] for step in steps]


def convolve(x, w, stride=1, padding=0, dilation=1, groups=1):
    x = np.pad(x, [(0, 0), (0, 0), (padding, padding), (padding, padding)])
    span = [dilation * (n - 1) + 1 for n in w.shape[2:]]
    windows = np.lib.stride_tricks.sliding_window_view(x, span, (2, 3))
    windows = windows[:, :, ::stride, ::stride, ::dilation, ::dilation]
    parts = zip(np.split(windows, groups, 1), np.split(w, groups), strict=True)
    return np.concatenate([np.einsum("ncyxij,ocij->noyx", *part) for part in parts], 1)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=2e-6 * np.abs(expected).max() + 1e-25)
