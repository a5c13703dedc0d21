"""A product keeps its tiles inside a fold, and with operands that it computes."""

import numpy as np
import pytest
from backends import AVX2, AVX512, TARGETS, TINY, in_turn, rules_of, whole_numbers
from scipy.special import softmax

import lift
from lift.driver.targets import CTarget
from lift.runtime.toolchain import c_toolchain

HEAD = "def f(A: [M][K]Float32, B: [N][K]Float32) = "
DOT = "Fold(K, 0.0, (t, k) => t + A[i][k] * B[j][k])"
REDUCED = {
    "MMMul(A, B) >> Map(Reduce(Min, Inf))": lambda C: C.min(1),
    "MMMul(A, B) >> Map(Reduce(Add, 5.0))": lambda C: C.sum(1) + 5,
    "MMMul(A, B) >> Transpose >> Map(Sum)": lambda C: C.sum(0),
    "MMMul(A, B) >> Join >> Sum": lambda C: C.sum(),
    "MMMul(A, B) >> Map(r => r >> Map(Abs) >> Reduce(Max, 0.0)) >> Sum": lambda C: (
        abs(C).max(1).sum()
    ),
    "MVMul(MMMul(A, B), B >> Map(b => b[0] * 0 + 2))": lambda C: 2 * C.sum(1),
    f"Generate(M, i => Fold(N, 0.0, (s, j) => {DOT} - s))": lambda C: (
        C[:, ::-2].sum(1) - C[:, -2::-2].sum(1)
    ),
    f"Generate(M, i => Fold(N, 0.0, (s, j) => if j < i then s + {DOT} else s))": lambda C: np.tril(
        C, -1
    ).sum(1),
    f"Generate(M, i => let a = A[i][0] in Fold(N, a - a, (s, j) => Max(s, a + {DOT} - a)))": (
        lambda C: C.max(1, initial=0)
    ),
}
COVARIANCES = [
    """let m = X >> Transpose >> Map(c => Sum(c) / Float32(N)) in
       Generate(D, i => Generate(D, j =>
         Fold(N, 0.0, (s, k) => s + (X[k][i] - m[i]) * (X[k][j] - m[j]))))""",
    """let T = Transpose(X) in T >> Map(a => T >> Map(b =>
         let ma = Sum(a) / Float32(N) in let mb = Sum(b) / Float32(N) in
         Zip(a, b) >> Map((x, y) => (x - ma) * (y - mb)) >> Sum))""",
    """let C = X >> Transpose >> Map(c => let m = Sum(c) / Float32(N) in c >> Map(x => x - m)) in
       MMMul(C, C)""",
]
OPTIONS = [
    {"target": "opencl"},
    {"target": "opencl-gpu"},
    {"target": "c", "exact": True},
    {"target": CTarget(c_toolchain(), TINY)},
]


@pytest.mark.parametrize(
    ("number", "options"),
    in_turn(
        range(len(REDUCED)), dict(zip(("opencl", "gpu", "exact", "tiny"), OPTIONS, strict=True))
    ),
)
def test_a_reduced_product_is_right(number, options):
    body = list(REDUCED)[number]
    A, B = whole_numbers(101, 23), whole_numbers(59, 23)
    compiled = lift.parse(HEAD + body).compile(A, B, **options)
    np.testing.assert_array_equal(compiled(A, B), REDUCED[body](A @ B.T))


@pytest.mark.parametrize(
    ("body", "machine"),
    list(zip(REDUCED, [AVX2, AVX512, AVX512, AVX2], strict=False)),
    ids=range(4),
)
def test_a_large_product_is_reduced_tile_by_tile(body, machine):
    A, B = whole_numbers(1152, 16), whole_numbers(1200, 16)
    compiled = lift.parse(HEAD + body).compile(A, B, target=CTarget(c_toolchain(), machine))
    rules = rules_of(compiled)
    assert "store-fold" not in rules
    assert {"split-accumulator", "distribute", "pack"} <= set(rules)
    assert rules.count("register-tile") >= 2
    np.testing.assert_array_equal(compiled(A, B), REDUCED[body](A @ B.T))


def test_a_product_is_not_stored_on_a_close_call():
    A = np.zeros((800, 800), np.float32)
    program = lift.parse(HEAD + "MMMul(A, B) >> Map(Reduce(Min, Inf))")
    assert "totals" not in program.emit(A, A, target=CTarget(c_toolchain(), AVX2))


def test_a_product_is_stored_if_its_fold_must_stay_in_order():
    A, B = whole_numbers(200, 900), whole_numbers(200, 900, seed=1)
    compiled = lift.parse(HEAD + list(REDUCED)[6]).compile(
        A, B, target=CTarget(c_toolchain(), AVX2)
    )
    assert "store-fold" in rules_of(compiled)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("body", COVARIANCES, ids=range(3))
def test_a_covariance_centres_its_data_once(body, target):
    X = whole_numbers(203, 301) + 7
    compiled = lift.parse("def f(X: [N][D]Float32) = " + body).compile(X, target=target)
    assert {"store-operands", "distribute"} & set(rules_of(compiled))
    assert "pack" in rules_of(compiled)
    np.testing.assert_allclose(compiled(X), np.cov(X.T) * 202, atol=0.02)


def test_an_operand_under_a_branch_or_with_an_index_from_data_stays_safe():
    source = """def f(A: [M][K]Float32, B: [N][K]Float32, at: [K]Int) =
      Generate(M, i => Generate(N, j => Fold(K, 0.0, (s, k) =>
        s + (if at[k] < K then A[i][at[k]] / 2 else 0.0) * (B[j][at[k] % K] / 4))))"""
    A, B, at = whole_numbers(40, 30), whole_numbers(50, 30), np.arange(30, dtype=np.int32) * 2
    expected = np.where(at < 30, A[:, at % 30], 0) @ B[:, at % 30].T / 8
    np.testing.assert_array_equal(lift.parse(source).compile(A, B, at)(A, B, at), expected)


@pytest.mark.parametrize(("test", "row"), [("i != j", "i"), ("i > 0", "i - 1")])
def test_a_product_under_a_branch_is_tiled(test, row):
    body = f"Generate(M, i => Generate(N, j => if {test} then Dot(A[{row}], B[j]) else 1.0))"
    A, B = whole_numbers(190, 128), whole_numbers(203, 128)
    compiled = lift.parse(HEAD + body).compile(A, B, target=CTarget(c_toolchain(), AVX2))
    i, j = np.ogrid[:190, :203]
    holds = {"i != j": i != j, "i > 0": i > 0}[test]
    product = np.roll(A, int(row != "i"), 0) @ B.T
    np.testing.assert_array_equal(compiled(A, B), np.where(holds, product, 1))
    assert "mask-fold" in rules_of(compiled)


X = whole_numbers(301, 128)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("X >> Transpose >> Map(Reduce(Min, Inf)) >> Sum", X.min(0).sum()),
        ("MMMul(X, X) >> Map(Scan(Add, 0.0))", (X @ X.T).cumsum(1)),
    ],
    ids=["a fold down columns", "a product in a scan"],
)
def test_a_fold_is_not_left_where_it_has_no_tiles(body, expected):
    program = lift.parse(f"def f(X: [M][K]Float32) = {body}")
    compiled = program.compile(X, target=CTarget(c_toolchain(), AVX2))
    assert "store-fold" in rules_of(compiled)
    np.testing.assert_array_equal(compiled(X), expected)


def test_the_work_that_a_row_shares_is_not_repeated_for_each_column():
    body = "X >> Map(Softmax) >> Map2D(Relu) >> Transpose >> Map(Sum)"
    compiled = lift.parse(f'import "nn.lift"\ndef f(X) = {body}').compile(X, target="c")
    assert compiled.stats.temporary_bytes >= X.nbytes
    np.testing.assert_allclose(compiled(X), softmax(X, axis=1).sum(0), rtol=1e-5)


def test_a_product_of_any_size_is_reduced_tile_by_tile():
    A, B = whole_numbers(40, 23), whole_numbers(59, 23, seed=1)
    program = lift.parse(HEAD + "MMMul(A, B) >> Map(Reduce(Min, Inf))")
    compiled = program.compile(A, B, target="c", vary=["M", "N"])
    assert {"distribute", "register-tile"} <= set(rules_of(compiled))
    for m, n in (40, 59), (1, 1), (33, 3), (0, 5), (17, 0), (19, 24):
        expected = (A[:m] @ B[:n].T).min(1, initial=np.inf)
        np.testing.assert_array_equal(compiled(A[:m], B[:n]), expected)


@pytest.mark.parametrize("vary", [[], ["M", "N"]], ids=["fixed", "varying"])
def test_a_product_under_a_branch_computes_its_operands_once(vary):
    dot = "Fold(K, 0.0, (t, k) => t + A[i][k] / 2 * (B[j][k] / 4))"
    A, B = whole_numbers(101, 64), whole_numbers(90, 64, seed=1)
    program = lift.parse(f"{HEAD}Generate(M, i => Generate(N, j => if j <= i then {dot} else 0.0))")
    compiled = program.compile(A, B, target="c", vary=vary)
    assert "store-operands" in rules_of(compiled)
    for m, n in [(101, 90), (3, 0), (0, 3), (5, 7)][: 4 if vary else 1]:
        np.testing.assert_array_equal(compiled(A[:m], B[:n]), np.tril(A[:m] @ B[:n].T) / 8)


def test_an_operand_that_lies_across_the_others_is_transposed_first():
    A, B = whole_numbers(1027, 512), whole_numbers(512, 1027, seed=1)
    program = lift.parse("def f(A, B) = MMAdd(Transpose(A), B)")
    compiled = program.compile(A, B, target=CTarget(c_toolchain(), AVX2))
    assert "transpose-tile" in rules_of(compiled)
    np.testing.assert_array_equal(compiled(A, B), A.T + B)


def test_operands_that_are_computed_alike_are_stored_once():
    A = whole_numbers(40, 300)
    step = "t + (A[i][k] * A[i][k] - 3) * (A[j][k] * A[j][k] - 3)"
    source = f"def f(A) = Generate(40, i => Generate(40, j => Fold(300, 0.0, (t, k) => {step})))"
    stored = lift.strategies.apply("store-operands", loop="i", fold="k")
    compiled = lift.parse(source).compile(A, target="c", strategy=stored)
    assert compiled.stats.temporary_bytes == A.nbytes
    np.testing.assert_array_equal(compiled(A), (A * A - 3) @ (A * A - 3).T)
