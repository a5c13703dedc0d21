"""Checking what a program gives, both as it is written and as it prints."""

import numpy as np
import pytest

import lift

V = np.array([3, -1, 4, 1, -5, 9], np.float32)
W = np.array([2, 7, -1, 8, 2, 0.5], np.float32)
K = np.array([3, -1, 4, 1, -5, 9], np.int32)
A = np.arange(12, dtype=np.float32).reshape(3, 4) - 4
B = np.arange(8, dtype=np.float32).reshape(2, 4) % 3
INPUTS = {"v": V, "w": W, "k": K, "A": A, "B": B}
"""A program in a table gets these for inputs of these names."""


def table(*rows):
    """Parametrise over rows of a source, its result and, optionally, more inputs by name."""
    cases = [
        pytest.param(source, expected, dict(*more), id=" ".join(source.split())[:90])
        for source, expected, *more in rows
    ]
    return pytest.mark.parametrize(("source", "expected", "inputs"), cases)


def run(program, inputs=()):
    given = INPUTS | dict(inputs)
    return program.interpret(*(given[name] for name in program.inputs))


def assert_same(actual, expected, rtol=2e-6):
    """Python's numbers stand for Int and Float32; NumPy's must have the very type."""
    if isinstance(expected, tuple):
        assert isinstance(actual, tuple)
        for part, wanted in zip(actual, expected, strict=True):
            assert_same(part, wanted, rtol)
        return
    if not hasattr(expected, "dtype"):
        expected = np.array(expected)
        expected = expected.astype({"i": "i4", "f": "f4", "b": "?"}[expected.dtype.kind])
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if actual.dtype == np.float32:
        np.testing.assert_allclose(actual, expected, rtol=rtol)
    elif actual.dtype.kind in "iub":
        np.testing.assert_array_equal(actual, expected)
    else:
        np.testing.assert_array_equal(actual.astype(np.float64), expected.astype(np.float64))


def check(source, expected, inputs=()):
    program = lift.parse(source)
    result = run(program, inputs)
    assert_same(result, expected)
    printed = lift.parse(str(program))
    assert (str(printed), printed.inputs) == (str(program), program.inputs)
    assert_same(run(printed, inputs), result, rtol=0)
