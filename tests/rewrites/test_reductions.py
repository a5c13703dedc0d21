"""Scans, histograms and folds in chunks: the left fold's result, at any length."""

import functools
import itertools
from dataclasses import replace

import numpy as np
import pytest
from backends import AVX2, AVX512, TARGETS, TINY, rules_of, whole_numbers
from numpy.testing import assert_allclose, assert_array_equal

import lift
from lift.driver.targets import CTarget, OpenCLTarget
from lift.runtime.devices import opencl_device
from lift.runtime.toolchain import c_toolchain

LENGTHS = [0, 1, 47, 96, 1001]
AFFINE = "((a, b), (c, d)) => (a * c, b * c + d)"
LAST_NONZERO = "(a, b) => if b != 0 then b else a"
NO_LESS = "BitAnd(b, 3) >= BitAnd(a, 3)"
MOMENTS = "Reduce(((s, q), x) => (s + x, q + x * x), (3, 5))"


def compile_for(source, *inputs, machine=TINY, target="c", **options):
    if target == "c":
        chosen = CTarget(c_toolchain(), machine)
    else:
        chosen = OpenCLTarget(opencl_device(), machine)
    return lift.parse(source).compile(*inputs, target=chosen, **options)


def assert_uses(compiled, *rules):
    assert set(rules) <= set(rules_of(compiled))


def scanned(function, start, xs):
    return list(itertools.accumulate(xs, function, initial=start))[1:]


def binned(count, function, start, keys, values):
    groups = (values[keys == key] for key in range(count))
    return [functools.reduce(function, group, start) for group in groups]


def affine(first, second):
    return first[0] * second[0], first[1] * second[0] + second[1]


def signs(count):
    return np.where(whole_numbers(count, seed=1) < 0, np.float32(-1), np.float32(1))


@pytest.mark.parametrize("count", LENGTHS)
@pytest.mark.parametrize("dtype", [np.int32, np.float32])
def test_a_scan_uses_its_start_once(count, dtype):
    xs = whole_numbers(count, dtype=dtype)
    compiled = compile_for("xs >> Map(x => 2 * x) >> Scan(Add, 5)", xs)
    assert_array_equal(compiled(xs), 5 + np.cumsum(2 * xs))
    assert ("scan-chunks" in rules_of(compiled)) == (count > 1)


@pytest.mark.parametrize("target", TARGETS)
def test_scans_keep_their_order(target):
    xs, scales = whole_numbers(1001), signs(1001)
    compiled = compile_for(f"Zip(ms, xs) >> Scan({AFFINE}, (2, 3))", scales, xs, target=target)
    expected = scanned(affine, (2, 3), zip(scales, xs, strict=True))
    assert_array_equal(np.transpose(compiled(scales, xs)), expected)
    assert_uses(compiled, "scan-chunks", "parallelise")

    sparse = (xs * (xs > 3) * np.arange(1001)).astype(np.int32)
    compiled = compile_for(f"xs >> Scan({LAST_NONZERO}, 7)", sparse, target=target)
    assert_array_equal(compiled(sparse), scanned(lambda a, b: b or a, 7, sparse))
    assert_uses(compiled, "scan-chunks", "parallelise")


def test_each_long_row_is_scanned_in_chunks():
    rows = whole_numbers(5, 333)
    compiled = compile_for("rows >> Map(Scan(Add, 1))", rows)
    assert_array_equal(compiled(rows), 1 + rows.cumsum(1))
    assert_uses(compiled, "scan-chunks")


@pytest.mark.parametrize("target", TARGETS)
def test_twenty_million_ones(target):
    ones = np.ones(20_000_000, np.float32)
    sums = compile_for("xs >> Scan(Add, 0)", ones, machine=AVX2, target=target)(ones)
    assert_array_equal(sums[::-1001], np.arange(len(ones), 0, -1001).astype(np.float32))
    source = f"(xs >> {MOMENTS}, xs >> Map(x => (1, x)) >> ReduceByIndex(2, Add, 0))"
    moments, bins = compile_for(source, ones, machine=AVX2, target=target)(ones)
    assert_allclose(moments, [20_000_003, 20_000_005], rtol=2e-7)
    assert_array_equal(bins, [0, 20_000_000])


@pytest.mark.parametrize("count", LENGTHS)
@pytest.mark.parametrize(
    ("operator", "function"),
    [
        ("Add", np.add),
        ("(a, x) => Max(a, x * x)", lambda a, x: max(a, x * x)),
        (LAST_NONZERO, lambda a, b: b or a),
    ],
)
def test_each_bin_uses_its_start_once(count, operator, function):
    keys, values = (whole_numbers(count, seed=seed, dtype=np.int32) for seed in (1, 2))
    keys = np.where(keys == 1, 3, keys)
    compiled = compile_for(f"Zip(ks, xs) >> ReduceByIndex(4, {operator}, 7)", keys, values)
    assert_array_equal(compiled(keys, values), binned(4, function, 7, keys, values))
    assert ("private-bins" in rules_of(compiled)) == (count > 1)


@pytest.mark.parametrize("target", TARGETS)
def test_a_histogram_never_stores_its_pairs(target):
    pixels = np.random.default_rng(0).integers(0, 256, 3_000_001, np.uint8)
    source = "let pairs = xs >> Map(x => (x / 2, 1)) in pairs >> ReduceByIndex(128, Add, 0)"
    compiled = compile_for(source, pixels, machine=AVX2, target=target)
    assert_array_equal(compiled(pixels), np.bincount(pixels // 2))
    assert_uses(compiled, "private-bins", "parallelise")
    assert compiled.stats.temporary_bytes < pixels.nbytes


@pytest.mark.parametrize("target", TARGETS)
def test_bins_of_arrays_and_tuples(target):
    keys, points = whole_numbers(503, dtype=np.int32), whole_numbers(503, 3)
    source = """Zip(ks, points) >> Map((k, p) => (k, (p, 1))) >>
        ReduceByIndex(4, ((p, m), (q, n)) => (VVAdd(p, q), m + n), (Generate(3, _ => 1), 2))"""
    compiled = compile_for(source, keys, points, target=target)
    totals, counts = compiled(keys, points)
    assert_array_equal(totals, [1 + points[keys == key].sum(0) for key in range(4)])
    assert_array_equal(counts, [2 + np.sum(keys == key) for key in range(4)])
    assert_uses(compiled, "private-bins", "parallelise")


@pytest.mark.parametrize("count", [*LENGTHS, 20_011])
def test_folds_over_tuples(count):
    xs = whole_numbers(count)
    extremes = "Reduce(((lo, hi), x) => (Min(lo, x), Max(hi, x)), (3, -9))"
    compiled = compile_for(f"(xs >> {MOMENTS}, xs >> {extremes})", xs)
    expected = [[3 + xs.sum(), 5 + xs @ xs], [xs.min(initial=3), xs.max(initial=-9)]]
    assert_array_equal(compiled(xs), expected)
    assert ("fold-chunks" in rules_of(compiled)) == (count > 47)


@pytest.mark.parametrize("target", TARGETS)
def test_a_commutative_fold_fills_vectors(target):
    xs = whole_numbers(300_007, dtype=np.int32) * np.arange(300_007, dtype=np.int32)
    source = f"(xs >> {MOMENTS}, xs >> Reduce((a, b) => if a > b then a else b, 0))"
    compiled = compile_for(source, xs, machine=AVX2, target=target)
    (total, squares), greatest = compiled(xs)
    assert (total - 3, squares - 5, greatest) == (xs.sum(dtype=np.int32), xs @ xs, xs.max())
    assert rules_of(compiled).count("fold-lanes") >= 2
    assert_uses(compiled, "fold-chunks", "parallelise", "vectorise")


def test_the_folds_of_rows_fill_vectors():
    rows = whole_numbers(7, 1003)
    compiled = compile_for(f"rows >> Map({MOMENTS})", rows, machine=AVX2)
    assert_array_equal(compiled(rows), [3 + rows.sum(1), 5 + (rows * rows).sum(1)])
    assert_uses(compiled, "fold-lanes", "vectorise")


@pytest.mark.parametrize("target", TARGETS)
def test_the_first_of_equal_extremes_or_of_nans(target):
    xs = whole_numbers(200_003)
    compiled = compile_for("(ArgMin(xs), ArgMax(xs))", xs, machine=AVX2, target=target)
    assert_uses(compiled, "fold-chunks", "fold-lanes", "parallelise", "vectorise")
    for position, value in [(0, 0), (-1, 9), (70_017, 9), (70_015, 9), (1500, np.nan), (9, np.nan)]:
        xs[position] = value
        assert compiled(xs) == (xs.argmin(), xs.argmax())


@pytest.mark.parametrize(
    ("operator", "function"),
    [
        (LAST_NONZERO, lambda a, b: b or a),
        ("(a, b) => if a != 0 then a else b", lambda a, b: a or b),
        (f"(a, b) => if {NO_LESS} then b else a", lambda a, b: b if b % 4 >= a % 4 else a),
    ],
)
def test_a_choice_in_vectors_settles_ties_by_position(operator, function):
    numbers = np.random.default_rng(0)
    rows = numbers.integers(1, 1000, (50, 301), np.int32) * (numbers.random((50, 301)) < 0.02)
    compiled = compile_for(f"rows >> Map(Reduce({operator}, 0))", rows)
    assert_array_equal(compiled(rows), [functools.reduce(function, row, 0) for row in rows])
    assert_uses(compiled, "fold-lanes", "vectorise")


def test_a_fold_that_does_not_commute_keeps_its_order():
    xs, scales = whole_numbers(5003), signs(5003)
    compiled = compile_for(f"Zip(ms, xs) >> Reduce({AFFINE}, (2, 3))", scales, xs)
    assert compiled(scales, xs) == functools.reduce(affine, zip(scales, xs, strict=True), (2, 3))
    assert_uses(compiled, "fold-chunks")
    assert "fold-lanes" not in rules_of(compiled)


@pytest.mark.parametrize(
    ("operator", "function", "exact"),
    [
        ("Sub", np.subtract, False),
        ("(a, x) => x - a", lambda a, x: x - a, False),
        ("(a, x) => Max(a + x, 0)", lambda a, x: max(a + x, 0), False),
        ("Add", np.add, True),
    ],
)
def test_what_is_not_proved_stays_in_order(operator, function, exact):
    xs = whole_numbers(500)
    source = f"""(xs >> Scan({operator}, 1), xs >> Reduce({operator}, 1),
        xs >> Map(x => (Int(x), x)) >> ReduceByIndex(3, {operator}, 1))"""
    compiled = compile_for(source, xs, exact=exact)
    steps, total, bins = compiled(xs)
    assert_array_equal(steps, scanned(function, 1, xs))
    assert total == steps[-1]
    assert_array_equal(bins, binned(3, function, 1, xs, xs))
    assert not {"scan-chunks", "fold-chunks", "private-bins"} & set(rules_of(compiled))


def test_a_read_that_a_branch_guards_is_not_moved_out_of_it():
    xs = np.full(500, 10_000, np.int32)
    xs[0] = 0
    compiled = compile_for("xs >> Reduce((a, i) => if a != 0 then a else xs[i] + 1, 0)", xs)
    assert compiled(xs) == 1


@pytest.mark.parametrize(
    "source",
    [
        "xs >> Scan(Add, 1)",
        f"xs >> {MOMENTS}",
        "ArgMax(xs)",
        "xs >> Map(x => (Int(x), Int(x))) >> ReduceByIndex(3, (a, b) => a + b + 1, 2)",
    ],
)
def test_every_step_is_a_program_with_the_same_result(source):
    xs = whole_numbers(1605)
    for step in compile_for(source, xs, machine=replace(TINY, l2_bytes=2048)).derivation:
        printed = lift.parse(str(step.program))
        assert_array_equal(printed.interpret(xs), lift.parse(source).interpret(xs))


SEGMENTED = "Zip(hs, xs) >> Scan(((f, a), (g, b)) => (f || g, if g then b else a + b), (False, 0))"


@pytest.mark.parametrize(("count", "machine"), [(96, TINY), (1001, TINY), (500_009, AVX2)])
@pytest.mark.parametrize("target", TARGETS)
def test_a_segmented_scan_stores_only_what_its_reader_keeps(target, count, machine):
    heads, xs = whole_numbers(count, seed=1) > 3, whole_numbers(count)
    source = f"{SEGMENTED} >> Map(Second)"
    compiled = compile_for(source, heads, xs, machine=machine, target=target)
    expected = scanned(lambda a, x: x[1] if x[0] else a + x[1], 0, zip(heads, xs, strict=True))
    assert_array_equal(compiled(heads, xs), expected)
    assert_uses(compiled, "scan-chunks", "map-chunks", "parallelise")
    # Each worker has the arrays of one strip of chunks, however long the scan is.
    assert machine is TINY or compiled.stats.temporary_bytes < 3 << 19
    assert machine is TINY or "sink-loop" in rules_of(compiled)


def test_the_padding_of_a_scan_is_never_used_as_an_index():
    ones, table = np.ones(1001, np.int32), whole_numbers(1001)
    source = "let t = xs >> Scan(Add, -1) in Generate(1001, i => table[t[i]] + Float32(i))"
    compiled = compile_for(source, ones, table, exact=True)
    assert_array_equal(compiled(ones, table), table + np.arange(1001))
    assert_uses(compiled, "map-chunks")


@pytest.mark.parametrize(
    ("reader", "expected"),
    [
        ("t >> Reverse >> Map(x => x + 1)", lambda t: t[::-1] + 1),
        ("(t, t >> Map(x => x + 1))", lambda t: (t, t + 1)),
        ("t >> Map(x => x - t[1000])", lambda t: t - t[-1]),
        ("t >> Map(x => x - t[Int(x) % 1001])", lambda t: t - t[np.int32(t) % 1001]),
    ],
)
def test_a_scan_that_is_read_elsewhere_stays_stored(reader, expected):
    xs = whole_numbers(1001)
    compiled = compile_for(f"let t = xs >> Scan(Add, 0) in {reader}", xs)
    assert_array_equal(compiled(xs), expected(xs.cumsum()))
    assert "map-chunks" not in rules_of(compiled)


SIGNED_SUMS = "Scan((a, b) => b - a, 0)"


def signed_sums(xs):
    signs = (-1) ** np.arange(xs.shape[-1])
    return signs * np.cumsum(signs * xs, axis=-1)


@pytest.mark.parametrize("target", TARGETS)
def test_recurrences_run_across_rows_forwards_and_backwards(target):
    xs = whole_numbers(67, 5, 301)
    source = (
        f"xs >> Map2D(r => VVSub(r >> {SIGNED_SUMS}, r >> Reverse >> Scan(Max, -9) >> Reverse))"
    )
    compiled = compile_for(source, xs, machine=AVX2, target=target)
    behind = np.maximum.accumulate(xs[..., ::-1], axis=-1)[..., ::-1]
    assert_array_equal(compiled(xs), signed_sums(xs) - behind)
    assert_uses(compiled, "sink-loop")


def test_scans_down_columns_are_never_transposed():
    xs = whole_numbers(203, 301)
    compiled = compile_for(f"Transpose(xs) >> Map({SIGNED_SUMS}) >> Transpose", xs, machine=AVX2)
    assert_array_equal(compiled(xs), signed_sums(xs.T).T)
    assert_uses(compiled, "sink-loop", "relayout", "drop-copy")
    assert "transpose-tile" not in rules_of(compiled)


def test_scans_that_a_fold_reads_beside_another_array_lie_as_that_one_does():
    xs, ys = whole_numbers(203, 301), whole_numbers(301, 203, seed=1)
    source = "Zip2D(Transpose(xs) >> Map(Scan(Add, 0)), ys) >> Join >> Map(Sub) >> Reduce(Max, 0)"
    compiled = compile_for(source, xs, ys, machine=AVX2)
    assert compiled(xs, ys) == (np.cumsum(xs.T, axis=1) - ys).max()
    assert "relayout" not in rules_of(compiled)


def test_long_sums_down_columns_run_in_lanes_chunk_by_chunk():
    xs = whole_numbers(33_001, 16)
    compiled = compile_for("Transpose(xs) >> Map(Scan(Add, 5)) >> Transpose", xs, machine=AVX2)
    assert_array_equal(compiled(xs), 5 + xs.cumsum(0))
    assert_uses(compiled, "scan-chunks", "sink-loop")


def test_a_nan_stays_in_its_own_short_row():
    xs = whole_numbers(2003, 11)
    xs[[0, 9, -1], [3, 10, 0]] = np.nan, -np.inf, np.nan
    compiled = compile_for('import "nn.lift"\ndef f(xs) = xs >> Map(Softmax)', xs, machine=AVX2)
    assert_allclose(compiled(xs), np.exp(xs) / np.exp(xs).sum(1, keepdims=True), rtol=1e-5)
    assert_uses(compiled, "sink-loop")


@pytest.mark.parametrize(("columns", "machine"), [(3, AVX2), (5, AVX512)])
def test_the_columns_of_a_tall_matrix_are_folded_in_chunks_of_whole_vectors(columns, machine):
    xs = whole_numbers(50_021, columns)
    compiled = compile_for("Transpose(xs) >> Map(Reduce(Add, 5))", xs, machine=machine)
    assert_array_equal(compiled(xs), 5 + xs.sum(0))
    assert_uses(compiled, "spread-fold", "parallelise", "collapse")


def test_the_first_of_equal_maxima_wins_across_chunks():
    xs = whole_numbers(30_011, 8)
    compiled = compile_for("Transpose(xs) >> Map(ArgMax)", xs, machine=AVX2)
    assert_array_equal(compiled(xs), xs.argmax(0))
    assert_uses(compiled, "spread-fold")


def test_a_product_with_few_results_shares_its_steps():
    xs = whole_numbers(9001, 16)
    compiled = compile_for("MatMul(Transpose(xs), xs)", xs, machine=AVX2)
    assert_array_equal(compiled(xs), xs.T @ xs)
    assert_uses(compiled, "spread-fold", "register-tile")


def test_a_fold_down_columns_makes_its_own_rows():
    a, x = np.sign(whole_numbers(5003, 203)), np.sign(whole_numbers(203))
    compiled = compile_for("MVMul(Transpose(a), MVMul(a, x) >> Map(Relu))", a, x, machine=AVX2)
    assert_array_equal(compiled(a, x), np.maximum(a @ x, 0) @ a)
    assert_uses(compiled, "spread-fold", "compute-at")


def test_what_follows_the_folds_of_rows_is_a_vector():
    a, x = whole_numbers(4001, 32), whole_numbers(32) / np.float32(64)
    compiled = compile_for("MVMul(a, x) >> Map(Tanh)", a, x, machine=AVX2)
    assert_allclose(compiled(a, x), np.tanh(a @ x), atol=1e-6)
    assert "tanh" not in compiled.source


def test_a_varying_number_of_steps_is_shared_too():
    source = "def f(xs: [N][5]Float32) = Transpose(xs) >> Map(Reduce(Add, 5))"
    compiled = compile_for(source, whole_numbers(50_021, 5), machine=AVX2, vary=["N"])
    assert_uses(compiled, "spread-fold")
    for xs in (whole_numbers(rows, 5) for rows in (1, 9, 70_001)):
        assert_array_equal(compiled(xs), 5 + xs.sum(0))


def test_a_few_long_sums_that_make_one_tile_share_their_steps():
    xs, ys = whole_numbers(100_003), whole_numbers(100_003, seed=1)
    source = "Generate(5, p => Zip(xs, ys) >> Map((x, y) => Max(x, Float32(p)) * y) >> Sum)"
    compiled = compile_for(source, xs, ys, machine=AVX2)
    assert_uses(compiled, "spread-fold", "parallelise")
    assert_array_equal(compiled(xs, ys), np.maximum(xs, np.arange(5)[:, None]) @ ys)


def test_sums_of_complex_numbers_down_columns_run_in_vectors():
    zs = whole_numbers(61, 515, 2)
    squares = "zs >> Map2D(z => [z[0] * z[0] - z[1] * z[1], 2 * z[0] * z[1]])"
    compiled = compile_for(
        f"{squares} >> Transpose >> Map(Transpose >> Map(Sum))", zs, machine=AVX2
    )
    assert_uses(compiled, "scalarise", "vectorise")
    assert_array_equal(compiled(zs).view(np.complex64), (zs.view(np.complex64) ** 2).sum(0))
