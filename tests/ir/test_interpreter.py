"""The interpreter's accuracy, its memory, and its sampling of a result."""

import functools
import tracemalloc

import numpy as np
import pytest
from syntax.meaning import INPUTS, A, assert_same

import lift
from lift.ir.interpreter import interpret
from lift.ir.types import FLOAT32, array_of, map_leaves
from lift.syntax.entry import specialise
from lift.syntax.modules import load_text


def test_twenty_million_ones():
    ones = np.broadcast_to(np.float32(1), 20_000_000)
    assert lift.parse("Sum(xs)").interpret(ones) == 20_000_000


def test_an_exact_sum_is_the_left_fold():
    xs = np.random.default_rng(0).random(3000, np.float32)
    program = lift.parse("(Sum(xs), Scan(Add, 0, xs)[2999])")
    assert program.interpret(xs, exact=True) == (functools.reduce(np.add, xs),) * 2
    assert program.interpret(xs) == (np.float32(xs.sum(dtype=np.float64)),) * 2


def with_peak(program, *inputs):
    tracemalloc.start()
    try:
        return program.interpret(*inputs), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "source",
    [
        "A >> Map(a => Transpose(B) >> Map(b => Zip(a, b) >> Map(Mul) >> Reduce(0, Add)))",
        "MatMul(A, B)",
        "Generate(512, i => Generate(512, j => Sum(Generate(512, k => A[i][k] * B[k][j]))))",
        "A >> Map(a => Transpose(B) >> Map(VVMul(a))) >> Map2D(Sum)",
    ],
)
def test_a_product_never_stores_its_terms(source):
    a, b = np.random.default_rng(0).integers(0, 4, (2, 512, 512)).astype(np.float32)
    result, peak = with_peak(lift.parse(source), a, b)
    assert_same(result, a @ b)
    assert peak < 64 << 20  # The terms are 512 MiB.


def test_many_lets_in_a_map_share_the_budget():
    xs = np.arange(1 << 20, dtype=np.int32)
    result, peak = with_peak(lift.parse(f"xs >> Map(x => {'let x = x + 1 in ' * 60} x)"), xs)
    assert_same(result, xs + 60)
    assert peak < 64 << 20


@pytest.mark.parametrize("picks", [[[2, 0]], [[1, 1, 2], [1]], [[], [0]]], ids=str)
@pytest.mark.parametrize(
    "source",
    [
        "MMul(A, B)",
        "Transpose(MMul(B, A))",
        "let T = Reverse(A) in toGlobal(T >> Map2D(Exp) >> Map(Scan(Add, 0)))",
        "Generate(3, i => Generate(4, j => A[2 - i][j] * Float32(j)))",
        "A >> Map(row => (Sum(row), Reverse(row)))",
        "(A >> Pad2D(1, 1, Wrap) >> Slide2D(3, 1), A[0], Sum(A[0]))",
        "A >> Map(row => if row[0] < 0 then row else VVMul(row, row))",
    ],
)
def test_picks_are_those_positions_of_the_whole_result(source, picks):
    program, picks = lift.parse(source), [np.array(positions, int) for positions in picks]
    arrays = {name: INPUTS[name] for name in program.inputs}
    types = {name: array_of(array.shape, FLOAT32) for name, array in arrays.items()}
    function = specialise(load_text(source).entry(), types, {})
    expected = map_leaves(lambda a: a[np.ix_(*picks[: a.ndim])], program.interpret(**arrays))
    assert_same(interpret(function, list(arrays.values()), picks=picks), expected)


def test_a_result_shares_no_memory_with_an_input():
    result = lift.parse("Transpose(A)").interpret(A)
    assert result.flags.c_contiguous
    assert not np.shares_memory(result, A)


def test_a_long_sum_of_vectors_is_rounded_once():
    xs = np.ones((20_000_000, 2), np.float32)
    assert lift.parse("xs >> Reduce(VVAdd, [0, 2])").interpret(xs).tolist() == [20e6, 20e6 + 2]
