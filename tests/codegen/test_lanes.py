"""Vectors whose lanes go different ways: gathers, branches, and loops of different lengths."""

import numpy as np
import pytest
from backends import AVX2, EXAMPLES, TARGETS, rules_of, run

import lift
from lift.driver.targets import CTarget
from lift.runtime.toolchain import c_toolchain

TABLE = np.array([5, -3, 8, 1, 0, 7, 2], np.int32)
INDICES = np.array([3, 0, 6, 6, 1, 5, 2, 4, 0, 3, 1, 2, 5, 6, 4, 1], np.int32)
WILD = np.array([3, -1, 6, 7, 2**31 - 1, 0, -(2**31), 2] * 2, np.int32)


def in_lanes(body, ks, target, width=8, table=TABLE):
    """`body` for each `k` in `ks`; it may use the table `t`, and `j`, the number of its lane."""
    loops = f"Generate(16 / {width}, i => GenerateVec({width}, j =>"
    source = f"def main(t, ks) = Join({loops} let k = ks[{width} * i + j] in {body})))"
    return lift.parse(source).compile(table, ks, target=target)(table, ks)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("width", "dtype"), [(2, np.int64), (4, np.uint8), (8, np.uint32), (16, np.int32)]
)
def test_a_gather(width, dtype, target):
    result = in_lanes("t[k] + t[Abs(t[k]) % 7]", INDICES.astype(dtype), target, width)
    np.testing.assert_array_equal(result, TABLE[INDICES] + TABLE[abs(TABLE[INDICES]) % 7])


@pytest.mark.parametrize("target", TARGETS)
def test_a_gather_of_rows(target):
    rows = np.arange(7 * 8, dtype=np.float32).reshape(7, 8)
    result = in_lanes("let row = t[k] in row[j] + Reduce(Add, 0, row)", INDICES, target, table=rows)
    truth = rows[INDICES, np.arange(16) % 8] + rows[INDICES].sum(axis=1)
    np.testing.assert_array_equal(result, truth)


@pytest.mark.parametrize("target", TARGETS)
def test_a_gather_with_a_stride_in_the_lane(target):
    rows = np.arange(7 * 16, dtype=np.float32).reshape(7, 16)
    result = in_lanes("t[k][2 * j]", INDICES, target, table=rows)
    np.testing.assert_array_equal(result, rows[INDICES, np.arange(16) % 8 * 2])


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("body", "index"),
    [
        ("t[k]", -1),
        ("if k > 0 then t[k] else 0", 7),
        ("if k == 2 then t[t[2]] else 0", 8),
        ("Iterate(k % 4, a => a + t[a], 0)", 12),
    ],
)
def test_the_first_active_lane_reports_its_index(body, index, target):
    with pytest.raises(lift.LiftError, match=f"index {index} is out of range for length 7"):
        in_lanes(body, WILD, target)


def collatz(k):
    return 0 if k == 1 else 1 + collatz(3 * k + 1 if k % 2 else k // 2)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("body", "truth"),
    [
        ("if k >= 0 && k < 7 then t[k] else -9", lambda k, j: TABLE[k] if 0 <= k < 7 else -9),
        ("if k == 99 then t[t[2]] else k", lambda k, j: k),
        ("if k == 99 then While(a => a < t[0], a => a, 0) else k", lambda k, j: k),
        (
            "if k == 99 then Iterate(Int64(t[0]) * 1000000000000, a => a * a + 1, 2) else k",
            lambda k, j: k,
        ),
        (
            "if k < 1 || k > 9 then -1 else Second(While((a, n) => a != 1,"
            " (a, n) => (if a % 2 == 1 then 3 * a + 1 else a / 2, n + 1), (k, 0)))",
            lambda k, j: collatz(k) if 1 <= k <= 9 else -1,
        ),
        ("Iterate(Min(k, 5), Mul(2), 1)", lambda k, j: 2 ** max(0, min(k, 5))),
        ("Iterate(UInt8(k), Add(1), 0)", lambda k, j: k % 256),
        ("Fold(j, 0, (a, m) => 2 * a + t[j - 1 - m])", lambda k, j: TABLE[:j] @ 2 ** np.arange(j)),
        (
            "Fold(2, 0, (b, n) => Fold(j, b, (a, m) => a + Iterate(m + k % 2, Add(1), n)))",
            lambda k, j: sum(n + m + k % 2 for n in range(2) for m in range(j)),
        ),
        (
            "While(a => a < 7 && t[a] != 0, Add(1), j)",
            lambda k, j: 4 if j <= 4 else 7,
        ),
    ],
)
def test_lanes_that_scalar_code_would_not_run_do_no_harm(body, truth, target):
    expected = [truth(int(k), position % 8) for position, k in enumerate(WILD)]
    np.testing.assert_array_equal(in_lanes(body, WILD, target), expected)


@pytest.mark.parametrize("target", TARGETS)
def test_the_default_strategy_vectorises_a_while(target):
    source = "ks >> Map(k => While(a => a * a < k, Add(1), 0))"
    ks = np.arange(1003, dtype=np.int32)
    compiled = lift.parse(source).compile(ks, target=target)
    np.testing.assert_array_equal(compiled(ks), np.ceil(np.sqrt(ks)))
    assert "vectorise" in rules_of(compiled)


def test_gathers_are_vectorised_only_where_there_is_other_work_to_share():
    target = CTarget(c_toolchain(), AVX2)
    ks = np.tile(INDICES, 64)
    look_up = lift.parse("ks >> Map(k => t[k] * k + 1)").compile(ks, TABLE, target=target)
    np.testing.assert_array_equal(look_up(ks, TABLE), TABLE[ks] * ks + 1)
    assert "vectorise" in rules_of(look_up)

    inputs = np.float32(ks), ks, np.arange(0, 1025, 4, dtype=np.int32), np.float32(TABLE)
    product = lift.load(EXAMPLES / "spmv.lift").compile(*inputs, target=target)
    np.testing.assert_array_equal(product(*inputs), (ks * TABLE[ks]).reshape(-1, 4).sum(axis=1))
    assert "vectorise" not in rules_of(product)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("name", "truth"), [("Floor", np.floor), ("Ceil", np.ceil), ("Round", np.rint)]
)
def test_rounding_in_vectors(name, truth, dtype, target):
    edge = 2.0 ** np.finfo(dtype).nmant
    sizes = np.array([0, 0.3, 0.5, 1.5, 2.5, edge - 0.5, edge + 1, np.inf], dtype)
    ks = np.concatenate([sizes, -sizes])
    result = in_lanes(f"{name}(k)", ks, target)
    np.testing.assert_array_equal(result, truth(ks))
    np.testing.assert_array_equal(np.signbit(result), np.signbit(ks))


def test_the_lanes_at_the_end_of_a_row_survive_the_c_compiler():
    """GCC 12 made gathers of the loops that load them, and gave some the wrong mask."""
    x = np.arange(131_072 * 21, dtype=np.float32).reshape(-1, 21)
    result = run("Transpose(x) >> toDram >> Map2D(Abs)", x, target="c")
    np.testing.assert_array_equal(result, x.T)


@pytest.mark.parametrize("target", TARGETS)
def test_bools_that_stay_in_registers_or_are_only_copied(target):
    source = """def f(flags: [5][8]Bool) =
      (Fold(5, GenerateVec(8, j => False), (odd, k) => GenerateVec(8, j => odd[j] != flags[k][j])),
       Generate(5, k => GenerateVec(8, j => flags[k][j])))"""
    stored = np.random.default_rng(0).choice(np.uint8([0, 1, 2, 255]), (5, 8))
    odd, copied = run(source, stored.view(bool), target=target)
    np.testing.assert_array_equal(odd.view(np.uint8), (stored > 0).sum(0) % 2)
    np.testing.assert_array_equal(copied.view(np.uint8), stored > 0)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.int32, np.uint64])
def test_the_bits_of_each_lane_are_counted_apart(dtype):
    bits = np.random.default_rng(0).bytes(32 * np.dtype(dtype).itemsize)
    xs = np.frombuffer(bits, dtype) | np.repeat([0, -1, 0, 0], 8).astype(dtype)
    parts = (
        f"Generate(32 / {n}, i => GenerateVec({n}, j => PopCount(xs[{n} * i + j])))" for n in (2, 8)
    )
    for counts in run(f"def f(xs) = ({', '.join(parts)})", xs, target="c"):
        np.testing.assert_array_equal(counts.ravel(), np.bitwise_count(xs.view(f"u{xs.itemsize}")))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("stride", "lanes"), [(6, 16), (-5, 16), (3, 8)])
def test_bytes_a_few_apart_are_shuffled_out_of_whole_vectors(stride, lanes, target):
    xs, first = np.arange(200, dtype=np.uint8), 199 if stride < 0 else 3
    body = f"xs[{first} + {stride} * ({lanes} * i + j)]"
    program = lift.parse(f"def f(xs) = Join(Generate(2, i => GenerateVec({lanes}, j => {body})))")
    compiled = program.compile(xs, target=target)
    assert "lift_shuffle" in compiled.source
    assert ("no-sse4a" in compiled.source) == (target == "opencl" and lanes == 8)
    np.testing.assert_array_equal(compiled(xs), xs[first::stride][: 2 * lanes])
