"""The inline elementary functions: their error over all exponents, and their special values."""

import re
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import scipy.special
from backends import AVX2, TARGETS, TINY, rules_of, run
from numpy.testing import assert_allclose, assert_array_equal

import lift
from lift.driver.targets import CTarget
from lift.ir.scalars import OPERATIONS
from lift.runtime.toolchain import c_toolchain

FUNCTIONS = [name for name, op in OPERATIONS.items() if op.is_elementary and len(op.params) == 1]
PAGE = (Path(__file__).parents[2] / "docs" / "accuracy.md").read_text("utf-8")
BOUNDS = {name: float(ulps) for name, ulps in re.findall(r"\| `(\w+)` \| ([\d.]+) \|", PAGE)}
DOUBLE_BOUNDS = {
    name: float(ulps) for name, ulps in re.findall(r"\| `(\w+)` \| [\d.]+ \| ([\d.]+) \|", PAGE)
}
TRUTHS = {name: getattr(np, name.lower(), None) for name in FUNCTIONS}
TRUTHS |= {"Erf": scipy.special.erf, "Erfc": scipy.special.erfc}
EDGES = [0, 1e-45, 1.1754944e-38, 0.625, 1, 2, 4, 10, 87.33655, 88.72284, 103.97208, 104, 25000]
EDGES += [0.34657359, 9.194549, 10.1, 18, 89]


def sweep():
    """Floats of every sign and exponent, and the neighbours of each place that is hard."""
    spread = np.arange(0, 2**32, 4099).astype(np.uint32).view(np.float32)
    hard = np.float32(
        [*EDGES, np.inf, *np.arange(16_000) * np.pi / 2, *2.0 ** np.arange(-149, 128)]
    )
    near = (
        (hard.view(np.int32)[:, None] + np.arange(-2, 3, dtype=np.int32)).view(np.float32).ravel()
    )
    return np.concatenate([spread, np.linspace(-5, 5, 200_001, dtype=np.float32), near, -near])


def assert_within_its_bound(name, xs, actual):
    with np.errstate(all="ignore"):
        exact = TRUTHS[name](xs.astype(np.float64))
        rounded = exact.astype(np.float32)
    special = ~np.isfinite(rounded) | (exact == 0)
    assert_array_equal(actual[special], rounded[special])
    assert_array_equal(np.signbit(actual[exact == 0]), np.signbit(exact[exact == 0]))
    ulps = 2.0 ** np.maximum(np.frexp(exact[~special])[1] - 24, -149)
    errors = np.abs(actual[~special] - exact[~special]) / ulps
    assert errors.max() <= BOUNDS[name], xs[~special][errors.argmax()]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_documented_bound_holds(name, target):
    xs = sweep()
    if name in ("Sin", "Cos"):
        xs = xs[~(np.abs(xs) > 25000)]
    compiled = lift.parse(f"xs >> Map({name})").compile(xs, target=target)
    assert rules_of(compiled).count("polynomials") == 1
    assert_within_its_bound(name, xs, compiled(xs))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_bound_holds_without_fused_multiply_adds(name):
    xs = sweep()
    last = lift.parse(f"xs >> Map({name})").compile(xs, target="c").derivation[-1]
    assert last.rule == "polynomials"
    assert_within_its_bound(name, xs, last.program.interpret(xs))


def long_erf(xs, complement):
    """In `longdouble`, which SciPy lacks: a series below 1.25, and a continued fraction beyond."""
    a = np.minimum(np.abs(xs), 30)
    term, total, fraction = a, a, a
    for k in range(1, 40):
        term = term * 2 * a * a / (2 * k + 1)
        total = total + term
    for k in range(250, 0, -1):
        fraction = a + k / 2 / fraction
    high = np.floor(a * 2**20) / 2**20
    scale = np.exp(-high * high) * np.exp((high - a) * (high + a)) / np.sqrt(np.arccos(a * 0 - 1))
    erf = np.where(a < 1.25, 2 * total * scale, 1 - scale / fraction)
    erfc = np.where(a < 1.25, 1 - erf, scale / fraction)
    return np.where(xs < 0, 2 - erfc, erfc) if complement else np.copysign(erf, xs)


def double_sweep():
    """As `sweep`, with random fractions, which are densest where the polynomials are at work."""
    numbers = np.random.default_rng(0)
    spread = numbers.integers(0, 2**63, 100_000).view(np.float64)
    usual = [numbers.uniform(0, most, 80_000) for most in (1, 3, 40, 750, 25000)]
    small = 2 ** numbers.uniform(-60, 0, 50_000)
    edges = [0, 0.625, 20, 38, 708.3964185322641, 709.782712893384, 710, 745.1332191019411, 746]
    turns = np.arange(16_000) * np.arccos(np.longdouble(0))
    steps = np.arange(2200) * np.log(2) / 2
    powers = 2.0 ** np.arange(-1074, 1024)
    hard = np.float64([*edges, np.inf, *turns, *steps, *powers, *powers * np.sqrt(2)])
    near = (hard.view(np.int64)[:, None] + np.arange(-2, 3)).view(np.float64).ravel()
    sizes = np.concatenate([spread, *usual, small, 1 - small, near])
    return np.concatenate([sizes, -sizes])


@pytest.mark.skipif(np.finfo(np.longdouble).nmant < 63, reason="it needs a wider float as truth")
@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_documented_bound_holds_in_float64(name):
    xs = double_sweep()
    if name in ("Sin", "Cos"):
        xs = xs[~(np.abs(xs) > 25000)]
    truth = TRUTHS[name]
    if name in ("Erf", "Erfc"):
        edges = np.array([0, 5e-324, 1, 6, 27.2, 27.3, 1e308, np.inf, np.nan])
        xs = np.concatenate([xs[::401], edges, -edges])
        truth = partial(long_erf, complement=name == "Erfc")
    with np.errstate(all="ignore"):
        exact = truth(xs.astype(np.longdouble))
        rounded = exact.astype(np.float64)
    special = ~np.isfinite(rounded) | (exact == 0)
    ulps = 2.0 ** np.maximum(np.frexp(exact[~special])[1] - 53, -1074)
    builds = [lift.parse(f"xs >> Map({name})").compile(xs, target=target) for target in TARGETS]
    assert all(rules_of(compiled)[-1] == "polynomials" for compiled in builds)
    for function in (*builds, builds[-1].derivation[-1].program.interpret):
        actual = function(xs)
        assert_array_equal(actual[special], rounded[special])
        assert_array_equal(np.signbit(actual[rounded == 0]), np.signbit(rounded[rounded == 0]))
        errors = np.abs(actual[~special] - exact[~special]) / ulps
        assert errors.max() <= DOUBLE_BOUNDS[name], xs[~special][errors.argmax()]


@pytest.mark.parametrize("vary", [[], ["N"]])
@pytest.mark.parametrize("target", [*TARGETS, "opencl-gpu", TINY, AVX2])
def test_both_widths_in_one_program(target, vary):
    target = target if isinstance(target, str) else CTarget(c_toolchain(), target)
    xs = np.linspace(-9, 9, 1003)
    xs[::97] *= 1e9
    program = lift.parse(
        "def f(xs: [N]Float64) = xs >> Map(x => (Sigmoid(x), Sin(x), Erf(x), Tanh(Float32(x))))"
    )
    sigmoids, sines, erfs, tanhs = program.compile(xs, target=target, vary=vary)(xs)
    assert_allclose(sigmoids, scipy.special.expit(xs), rtol=1e-15)
    assert_allclose(sines, np.sin(xs), rtol=1e-15)
    assert_allclose(erfs, scipy.special.erf(xs), rtol=4e-15)
    assert_allclose(tanhs, np.tanh(xs), rtol=5e-7)


@pytest.mark.parametrize("target", TARGETS)
def test_powers_keep_their_bound_and_their_special_values(target):
    numbers = np.random.default_rng(0)
    xs = np.float32(2 ** np.concatenate([numbers.uniform(-n, n, 150_000) for n in (1, 35)]))
    ys = np.float32(numbers.uniform(-4.5, 4.5, len(xs)))
    power = "Zip(xs, ys) >> Map(Pow)"
    exact = xs.astype(np.float64) ** ys
    is_normal = (exact > 1e-37) & (exact < 1e38)
    errors = np.abs(run(power, xs, ys, target=target) - exact) / 2.0 ** (np.frexp(exact)[1] - 24)
    assert errors[is_normal].max() <= BOUNDS["Pow"]
    special = np.float32([0, -0.0, 1, -1, 9, -3, 16, np.inf, -np.inf, np.nan])
    exponents = np.float32([0, 1, -1, 0.5, 3, 4, -0.75, np.inf, -np.inf, np.nan])
    xs, ys = (each.ravel() for each in np.meshgrid(special, exponents))
    with np.errstate(all="ignore"):
        assert_allclose(run(power, xs, ys, target=target), xs.astype(np.float64) ** ys, rtol=5e-7)
    assert_array_equal(run(power, np.float32([9, 3] * 8), np.float32([0.5, 3] * 8)), [3, 27] * 8)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_whole_powers_are_exact_where_they_can_be_and_else_within_the_bound(dtype):
    bases = [*range(-7, 8), -0.0, np.inf, -np.inf, np.nan, *np.random.default_rng(0).random(2000)]
    xs, ys = (dtype(each).ravel() for each in np.meshgrid(bases, range(9)))
    result, exact = run("Zip(xs, ys) >> Map(Pow)", xs, ys, target="c"), np.longdouble(xs) ** ys
    is_plain = ~((xs > 0) & (xs < 1))
    assert_array_equal(result[is_plain], exact[is_plain])
    assert_array_equal(np.signbit(result[xs == 0]), np.signbit(exact[xs == 0]))
    result, exact = result[~is_plain], exact[~is_plain]
    assert (np.abs(result - exact) / np.spacing(dtype(exact))).max() <= BOUNDS["Pow"]


@pytest.mark.skipif(np.finfo(np.longdouble).nmant < 63, reason="it needs a wider float as truth")
@pytest.mark.parametrize(
    ("name", "dtype"), [("Atan2", np.float32), ("Atan2", np.float64), ("Pow", np.float64)]
)
def test_functions_of_two_arguments(name, dtype):
    numbers, format = np.random.default_rng(0), np.finfo(dtype)
    edges = [0, format.smallest_subnormal, format.tiny, 0.5, 0.75, 1, 3, format.max, np.inf, np.nan]
    xs = 2 ** np.concatenate([numbers.uniform(-n, n, 10_000) for n in (1, 4, format.maxexp / 4)])
    xs *= numbers.choice([1, -1 if name == "Atan2" else 1], len(xs))
    pairs = xs, numbers.uniform(-4.1, 4.1, len(xs))
    grid = np.meshgrid(*[[*edges, *np.negative(edges)]] * 2)
    xs, ys = (dtype(np.append(*both)) for both in zip(pairs, grid, strict=True))
    with np.errstate(all="ignore"):
        exact = (np.arctan2 if name == "Atan2" else np.power)(np.longdouble(xs), np.longdouble(ys))
        rounded = exact.astype(dtype)
    special = ~np.isfinite(rounded) | (rounded == 0)
    powers = np.maximum(np.frexp(exact[~special])[1] - 1, format.minexp) - format.nmant
    builds = [lift.parse(f"Zip(xs, ys) >> Map({name})").compile(xs, ys, target=t) for t in TARGETS]
    assert rules_of(builds[-1])[-1] == "polynomials"
    for function in (*builds, builds[-1].derivation[-1].program.interpret):
        actual = function(xs, ys)
        assert_array_equal(actual[special], rounded[special])
        assert_array_equal(np.signbit(actual[rounded == 0]), np.signbit(rounded[rounded == 0]))
        errors = np.abs(actual[~special] - exact[~special]) / 2.0**powers
        assert errors.max() <= (BOUNDS if dtype == np.float32 else DOUBLE_BOUNDS)[name]


@pytest.mark.parametrize("target", TARGETS)
def test_wide_angles_among_narrow_ones(target):
    xs = np.linspace(-3, 3, 4096, dtype=np.float32)
    xs[::37] *= np.float32(10) ** np.linspace(3, 38, len(xs[::37]), dtype=np.float32)
    xs[5], xs[100] = np.inf, np.nan
    sines, cosines = run("xs >> Map(x => (Sin(x), Cos(x)))", xs, target=target)
    with np.errstate(invalid="ignore"):
        assert_allclose(sines, np.sin(xs.astype(np.float64)), rtol=5e-7)
        assert_allclose(cosines, np.cos(xs.astype(np.float64)), rtol=5e-7)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("target", TARGETS)
def test_whole_results_are_exact(target, dtype):
    format = np.finfo(dtype)
    powers = np.arange(format.minexp - format.nmant, format.maxexp, dtype=dtype)
    assert_array_equal(run("xs >> Map(Log2)", 2**powers, target=target), powers)
    source = "xs >> Map(x => (Exp(x), Cos(x), Tanh(x + 20), Erf(x + 7), 2 * Sigmoid(x)))"
    assert_array_equal(run(source, np.zeros(64, dtype), target=target), 1)


@pytest.mark.parametrize("target", TARGETS)
def test_nested_calls_leave_no_call_in_the_code(target):
    xs = np.linspace(-9, 9, 1000, dtype=np.float32)
    compiled = lift.parse("xs >> Map(x => x * Tanh(Log(2 + Exp(x))))").compile(xs, target=target)
    assert not re.search(r"(exp|log|tanh)f?\(", compiled.source)
    assert_allclose(compiled(xs), xs * np.tanh(np.log(2 + np.exp(xs))), rtol=2e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_exact_compilations_keep_the_library(dtype):
    xs = np.linspace(-9, 9, 1000, dtype=dtype)
    compiled = lift.parse("xs >> Map(Exp)").compile(xs, target="c", exact=True)
    assert "polynomials" not in rules_of(compiled)
    assert_allclose(compiled(xs), np.exp(xs), rtol=4 * np.finfo(dtype).eps)


@pytest.mark.parametrize("strategy", [None, "none"])
@pytest.mark.parametrize("target", TARGETS)
def test_the_bits_of_a_float(target, strategy):
    xs = np.float32([0, -0.0, 1, -2.5, 1e-45, np.inf, 3e38, 7] * 8)
    source = "xs >> Map(x => (Bits(x), FromBits(Bits(x) / 2), FromBits(Bits(1))))"
    expected = xs.view(np.int32), (xs.view(np.int32) // 2).view(np.float32), np.ones_like(xs)
    assert_array_equal(run(source, xs, target=target, strategy=strategy), expected)
    assert_array_equal(lift.parse(source).interpret(xs), expected)
    xs, source = np.float64(xs), "xs >> Map(x => (Bits64(x), FromBits64(Bits64(x) / 2)))"
    bits, floats = run(source, xs, target=target, strategy=strategy)
    assert_array_equal(bits, xs.view(np.int64))
    assert_array_equal(floats.view(np.int64), bits // 2)
