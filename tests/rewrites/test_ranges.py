"""A triangle, a band or a masked tail costs only its own steps, and keeps its tiles."""

from dataclasses import replace

import numpy as np
import pytest
from backends import AVX2, AVX512, TINY, TINY_GPU, rules_of, whole_numbers

import lift
from lift.driver.targets import CTarget, OpenCLTarget
from lift.rewrites.strategy import apply, attempt
from lift.runtime.devices import opencl_device
from lift.runtime.toolchain import c_toolchain

HEAD = "def f(A: [M][K]Float32, B: [N][K]Float32, n: [M]Int) = Generate(M, i => Generate(N, j => "
TERM = "A[i][k] * B[j][k]"
M, N, K = 53, 45, 47
i, j, k = np.ogrid[:M, :N, :K]
n = np.resize(np.array([3, -(2**31), 40, 2**31 - 1, 0, K, -1], np.int32), M)
FOLDS = {
    f"Sum(Generate(K, k => if k <= i then {TERM} else 0.0))": k <= i,
    f"Fold(K, 0.0, (a, k) => if k > i || k < j then a else a + {TERM})": (j <= k) & (k <= i),
    f"Fold(K, 0.0, (a, k) => a + (if Abs(j - k) < 6 then {TERM} else 0.0))": abs(j - k) < 6,
    f"Fold(K, 0.0, (a, k) => if k / 8 <= j / 4 && (i + k) % 3 > 0 then a + {TERM} else a)": (
        (k // 8 <= j // 4) & ((i + k) % 3 > 0)
    ),
    f"Fold(K, 0.0, (a, k) => if k < n[i] then a + {TERM} else a)": k < n[i],
    f"Fold(K - i - 1, 0.0, (a, t) => let k = i + 1 + t in a + {TERM})": k > i,
    f"if j <= i then Fold(K, 0.0, (a, k) => a + {TERM}) else 0.0": j <= i,
}
TARGETS = {"avx2": AVX2, "avx512": AVX512, "tiny": TINY, "opencl": None}
GPU = replace(TINY_GPU, gpu=replace(TINY_GPU.gpu, local_bytes=4096))
CASES = list(zip(FOLDS, ["gpu", "avx512", "avx2", "opencl", "avx2", "avx2", "avx2"], strict=True))
CASES.append((list(FOLDS)[-1], "tiny"))


def target(name):
    if name == "gpu":
        return OpenCLTarget(opencl_device(), GPU)
    return CTarget(c_toolchain(), TARGETS[name]) if TARGETS[name] else name


@pytest.mark.parametrize(("fold", "where"), CASES, ids=range(len(CASES)))
def test_a_masked_product_reads_only_its_own_elements(fold, where):
    A, B = whole_numbers(M, K), whole_numbers(N, K, seed=1)
    A[20, 21], A[33, 5], B[7, 42], B[44, 40] = np.nan, np.inf, np.nan, -np.inf
    compiled = lift.parse(f"{HEAD}{fold}))").compile(A, B, n, target=target(where))
    with np.errstate(invalid="ignore"):
        expected = np.where(FOLDS[fold], A[:, None] * B, 0).sum(2)
    np.testing.assert_array_equal(compiled(A, B, n), expected)
    if where != "tiny":
        assert {"narrow-fold", "register-tile"} <= set(rules_of(compiled))


@pytest.mark.parametrize(
    "row",
    [
        "Fold(N, -Inf, (m, j) => if j < i then Max(m, Dot(A[i], B[j])) else m)",
        "Fold(i, -Inf, (m, j) => Max(m, Dot(A[i], B[j])))",
    ],
    ids=["test", "length"],
)
def test_a_triangle_of_products_that_is_reduced_keeps_its_tiles(row):
    A, B = whole_numbers(301, 256), whole_numbers(301, 256, seed=1)
    B[150, 3] = np.nan
    source = f"def f(A: [N][K]Float32, B: [N][K]Float32) = Generate(N, i => {row})"
    compiled = lift.parse(source).compile(A, B, target=target("avx2"))
    assert {"mask-fold", "pack", "narrow-fold"} <= set(rules_of(compiled))
    expected = np.where(np.tri(301, k=-1, dtype=bool), A @ B.T, -np.inf).max(1)
    np.testing.assert_array_equal(compiled(A, B), expected)


def test_a_tail_ends_where_a_scalar_says():
    source = """def f(xs: [N]Float32, last: Int) =
      Generate(N, t => if t <= last then xs[t] else -Inf) >> Reduce(Max, -Inf)"""
    xs = np.arange(1003, dtype=np.float32)
    compiled = lift.parse(source).compile(xs, 0, target=target("avx2"))
    assert "narrow-fold" in rules_of(compiled)
    for last in (-(2**31), -1, 0, 31, 32, 100, 1001, 1002, 2**31 - 1):
        assert compiled(np.where(xs > last, np.nan, xs), last) == xs[xs <= last].max(
            initial=-np.inf
        )


def test_a_dear_branch_is_skipped_where_no_lane_takes_it():
    source = """def f(A: [M][N]Float32) =
      Generate(M, i => Generate(N, j => if j < i then Exp(A[i][j]) else 1.0))"""
    A = np.where(np.tri(M, 64, -1, dtype=bool), whole_numbers(M, 64), np.nan)
    compiled = lift.parse(source).compile(A, target=target("avx2"))
    assert "if (lift_any" in compiled.source
    np.testing.assert_allclose(compiled(A), np.exp(np.nan_to_num(A)), rtol=1e-6)


def test_an_exact_sum_keeps_the_zeros_that_it_adds():
    source = """def f(xs: [N]Float32, z: Float32) =
      Fold(N, z, (a, k) => a + (if k < 20 then xs[k] else 0.0))"""
    xs = np.full(40, -0.0, np.float32)
    assert not np.signbit(lift.parse(source).compile(xs, -0.0, exact=True)(xs, -0.0))


def test_a_large_triangle_is_packed_and_dealt_out():
    A = whole_numbers(512, 512)
    program = lift.parse(f"{HEAD}{next(iter(FOLDS)).replace('<= i', '<= j')}))")
    compiled = program.compile(A, A, np.zeros(512, np.int32), target=target("avx2"))
    assert "pack" in rules_of(compiled)
    assert "_round" in compiled.plan
    np.testing.assert_array_equal(compiled(A, A, np.zeros(512, np.int32)), A @ np.tril(A).T)


def pairwise(step, scalar="Float32"):
    return lift.parse(f"""def f(X: [N][K]{scalar}) = Generate(N, i => Generate(N, j =>
      Fold(K, 0.0, (a, k) => a + Float32({step})) + Float32(i)))""")


def test_a_symmetric_fold_is_computed_for_one_triangle():
    X = whole_numbers(157, 200)
    compiled = pairwise("let d = X[i][k] - X[j][k] in d * d").compile(X, target=target("avx2"))
    assert "store-triangle" in rules_of(compiled)
    assert 'array": "triangle' in compiled.plan, "it is mirrored in squares"
    np.testing.assert_array_equal(compiled(X), ((X[:, None] - X) ** 2).sum(2) + np.c_[:157])


@pytest.mark.parametrize(
    ("step", "scalar", "truth"),
    [
        ("(X[i][k] - X[j][k]) * Abs(X[j][k] - X[i][k])", "Int", lambda a, b: (a - b) * abs(a - b)),
        ("X[i][k] * (X[j][k] + 1)", "Int", lambda a, b: a * (b + 1)),
        ("Abs(X[i][k] - X[j][k])", "UInt8", lambda a, b: a - b),
    ],
)
def test_a_fold_that_only_looks_symmetric_is_not_mirrored(step, scalar, truth):
    X = np.arange(6, dtype=np.int32 if scalar == "Int" else np.uint8).reshape(3, 2)
    strategy = apply("index-form") >> attempt(apply("store-triangle"))
    compiled = pairwise(step, scalar).compile(X, target=target("avx2"), strategy=strategy)
    np.testing.assert_array_equal(compiled(X), truth(X[:, None], X).sum(2) + np.c_[:3])
