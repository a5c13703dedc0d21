"""Programs that are scheduled by hand, and printed just as they are written."""

import re

import numpy as np
import pytest
from backends import TARGETS, run, whole_numbers

import lift

PRODUCT = """
def product(A: [M][K]Float32, B: [K][N]Float32) =
  GeneratePar((N + 15) / 16, jt =>
    let panel = Generate(K, k => GenerateVec(16, j => B[k][Min(16 * jt + j, N - 1)])) in
    Generate((M + 2) / 3, it =>
      Fold(K, GenerateUnroll(3, _ => GenerateVec(16, _ => 0.0)), (acc, k) =>
        GenerateUnroll(3, i =>
          GenerateVec(16, j => acc[i][j] + A[Min(3 * it + i, M - 1)][k] * panel[k][j]))))
    >> Join >> Take(M))
  >> Transpose >> Map(Join >> Take(N))
"""


@pytest.mark.parametrize("target", TARGETS)
def test_a_tiled_product(target):
    A, B = whole_numbers(31, 32), whole_numbers(32, 33)
    program = lift.parse(PRODUCT)
    compiled = program.compile(A, B, target=target)
    np.testing.assert_array_equal(compiled(A, B), A @ B)
    np.testing.assert_array_equal(program.interpret(A, B), A @ B)
    assert compiled.derivation == []
    assert len(re.findall(r"float16 acc\w* =", compiled.source)) == 3, "the tile is in registers"
    assert "fault" not in compiled.source, "every index is proved"


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("Generate(2, i => GeneratePar(4, j => xs[j]))", "can't be inside"),
        ("GeneratePar(2, i => Iterate(i, a => GeneratePar(8, j => a[j]), xs))", "can't be inside"),
        ("GenerateVec(3, j => xs[j])", "its length is 3"),
        ("GenerateVec(4, j => xs)", "its elements are arrays"),
        ("GenerateVec(4, j => Sum(Scan(Add, 0, xs)))", "it makes an array"),
        ("GenerateUnroll(5000, j => xs[0])", "at most 4096 copies"),
    ],
)
def test_a_loop_that_cant_run_so_is_refused(source, cause):
    with pytest.raises(lift.LiftError, match=cause):
        run(source, whole_numbers(8), target="c")


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("step", "truth"),
    [
        ("Reverse(a) >> Map(Add(1))", lambda a: a[::-1] + 1),
        ("Generate(7, i => a[i] + a[0])", lambda a: a + a[0]),
        ("Generate(7, i => a[i] * 2)", lambda a: a * 2),
        ("let t = Sum(a) in a >> Map(Sub(t))", lambda a: a.sum() - a),
    ],
)
def test_a_state_is_updated_in_place_only_where_that_is_right(step, truth, target):
    xs = whole_numbers(7)
    result = run(f"Iterate(3, a => {step}, xs)", xs, target=target, strategy="none")
    np.testing.assert_array_equal(result, truth(truth(truth(xs))))


def test_temporaries_share_memory():
    stages = " >> ".join(["Pad(1, 1, Wrap) >> Slide(3, 1) >> Map(Sum)"] * 12)
    xs = np.zeros(100_000, np.float32)
    compiled = lift.parse(f"xs >> {stages}").compile(xs, target="c")
    assert compiled.stats.kernels == 12
    assert compiled.stats.temporary_bytes == 2 * xs.nbytes
