"""Every array built-in and prelude def, against NumPy or a plain Python loop."""

import functools
import itertools

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view as windows
from syntax.meaning import A, B, K, V, W, assert_same, check, table

import lift

E = {"e": V[:0], "E": np.zeros((0, 4), np.float32), "F": np.zeros((3, 0), np.float32)}


@table(
    ("Zip(v, k) >> Unzip", (V, K)),
    ("Zip(v, k, w) >> Reverse >> Take(2)", (V[:3:-1], K[:3:-1], W[:3:-1])),
    ("Zip(A, Take(3, k)) >> Drop(1)", (A[1:], K[1:3])),
    ("A >> Map(Split(2)) >> Join", A.reshape(6, 2)),
    ("Slide(3, 2, v)", windows(V, 3)[::2]),
    ("Slide(2, 1, A)", np.stack([A[:2], A[1:]])),
    ("Slide(6, 9, v)", V[None]),
    ("A >> Transpose >> Join", A.T.ravel()),
    ("Concat(A, B)", np.concatenate([A, B])),
    ("A >> Map(row => Concat(row, [1]))", np.pad(A, [(0, 0), (0, 1)], constant_values=1)),
    ("Generate(2, i => Generate(3, j => 10 * i + j))", [[0, 1, 2], [10, 11, 12]]),
    ("Generate(2, _ => v)", np.stack([V, V])),
    ("Generate(4, j => Generate(3, i => A[i][j]))", A.T),
    ("ix >> Map(i => A[i])", A[[2, 0]], {"ix": np.uint8([2, 0])}),
    ("A >> Map(row => row[Int(Abs(row[0])) % 3])", [-3.0, 0.0, 5.0]),
    ("Pad(1, 2, 7, A)", np.pad(A, [(1, 2), (0, 0)], constant_values=7)),
    ("A >> Map(row => Pad(1, 0, row[3], row))", A[:, [3, 0, 1, 2, 3]]),
    ("Zip(v, k) >> Pad(1, 0, (0.5, 2))", (np.insert(V, 0, 0.5), np.insert(K, 0, 2))),
    ("Zip(B, Take(2, k)) >> Pad(0, 1, (0, 9))", (np.pad(B, [(0, 1), (0, 0)]), [3, -1, 9])),
    ('v >> toChip >> toDram() >> toGlobal >> toLocal >> toMemory("L0A") >> toOutput', V),
    ("toPrivate((v, 1))", (V, 1)),
    ("(Field(1, (v, k)), v[InRange(6, k[0])], Index(2 * 3))", (K, 1.0, 6)),
    (
        "GeneratePar(2, i => GenerateUnroll(1, j => GenerateVec(2, l => i + l)))",
        [[[0, 1]], [[1, 2]]],
    ),
    ("Generate(4, i => Fold(i, 0, (s, j) => s + k[j]))", [0, 3, 2, 6]),
    ("FoldUnroll(3, 1, (s, j) => 2 * s + k[j])", 22),
)
def test_arranging(source, expected, inputs):
    check(source, expected, inputs)


@table(
    ("k >> Reduce((a, x) => 2 * a + x, 1)", functools.reduce(lambda a, x: 2 * a + x, K, 1)),
    ("(Reduce(Sub, 0, k), Reduce(5, Add, k), Reduce(Mul, 2, v))", (-11, 16, 1080.0)),
    ("k >> Reduce((a, x) => x - a, 0)", 7),
    ("v >> Reduce((n, x) => if x > 0 then n + 1 else n, 0)", 4),
    ("v >> Reduce((n, _) => n + 1, 0)", 6),
    ("k >> Reduce((a, x) => x + a + 1, 0)", 17),
    ("k >> Map(x => x > 0) >> Reduce((a, b) => a && b, True)", False),
    ("A >> Reduce(VVAdd, Generate(4, _ => 0))", A.sum(0)),
    ("B >> Map(b => A >> Reduce(VVAdd, b))", A.sum(0) + B),
    (
        "A >> Split(3) >> Map(Reduce((s, r) => Reverse(VVSub(s, r)), B[0]))",
        functools.reduce(lambda s, r: (s - r)[::-1], A, B[0])[None],
    ),
    ("Scan(Add, 10, k)", np.cumsum(K, dtype=np.int32) + 10),
    ("A >> Map(Scan(Max, -2))", np.maximum.accumulate(np.maximum(A, -2), 1)),
    ("Scan((a, x) => 2 * a + x, 0, Take(3, k))", [3, 5, 14]),
    ("Scan(Mul, 1, [1e30, 1e30, 1e-30])", [1e30, np.inf, np.inf]),
    ("A >> Scan(VVAdd, B[0])", A.cumsum(0) + B[0]),
    ("Take(2, k) >> Scan(((s, n), x) => (s + x, n + 1), (0, 0))", ([3, 2], [1, 2])),
    ("k >> Map(n => Iterate(n, Mul(2), 1))", [8, 1, 16, 2, 1, 512]),
    ("Iterate(10, (a, b) => (b, a + b), (0, 1))", (55, 89)),
    ("v >> Iterate(k[0], Reverse)", V[::-1]),
    ("[0, 1] >> Map(n => Iterate(n, Reverse, v))", np.stack([V, V[::-1]])),
    (
        "[1, 6, 27] >> Map(n => While((x, _) => x != 1, (x, steps) =>"
        " (if x % 2 == 0 then x / 2 else 3 * x + 1, steps + 1), (n, 0)) >> Second)",
        [0, 8, 111],
    ),
    ("[0, 2, 4] >> Map(i => While(j => v[j] > 0, Add(1), i))", [1, 4, 4]),
    ("Generate(2, i => Generate(2, j => While(x => x < 3 * i, Add(j + 1), 0)))", [[0, 0], [3, 4]]),
    ("Zip(k, v) >> ReduceByIndex(5, Add, 1)", [1.0, 2.0, 1.0, 4.0, 5.0]),
    ("Zip([1, 0, 1, 7], [1, 2, 3, 4]) >> ReduceByIndex(2, (a, x) => 10 * a + x, 5)", [52, 513]),
    ("Zip([1, 1, 0], A) >> ReduceByIndex(2, VVAdd, B[0])", np.stack([A[2], A[0] + A[1]]) + B[0]),
    ("Zip([0, 0], [2, 3]) >> ReduceByIndex(1, ((s, n), x) => (s + x, n + 1), (0, 0))", ([5], [2])),
    ("B >> Map(Map(x => (UInt8(x), 1)) >> ReduceByIndex(3, Add, 0))", [[2, 1, 1], [1, 2, 1]]),
    ("B >> Map(Map(x => (Int(x), 1)) >> ReduceByIndex(2, Sub, 0))", [[-2, -1], [-1, -2]]),
    ("[5, 6] >> Map(s => ReduceByIndex(2, Max, s, [(1, 7), (0, 0)]))", [[5, 7], [6, 7]]),
)
def test_folds_and_loops(source, expected, inputs):
    check(source, expected, inputs)


@table(
    ("(VVAdd(v, w), VVSub(v, w), VVMul(v, w))", (V + W, V - W, V * W)),
    ("(VVTanh(v), VVSigmoid(v))", (np.tanh(V), 1 / (1 + np.exp(-V)))),
    ("(MVMul(A, B[0]), MVAdd(A, B[0]), MMAdd(A, A))", (A @ B[0], A + B[0], A + A)),
    ("(MMMul(A, B), MMul(A, B), MatMul(A, Transpose(B)))", (A @ B.T,) * 3),
    ("(ArgMin(B[0]), ArgMax([1, 5, 5]), A >> Map(ArgMax))", (0, 1, [3, 3, 3])),
    ("(ArgMin(x), ArgMax(x))", (1, 1), {"x": [0, np.nan, -1, np.nan]}),
    ("Zip2D(A, A) >> Map2D(Mul)", A * A),
    ("Slide2D(2, 1, A)", windows(A, (2, 2))),
    ("SlideRect(2, 1, 1, 3, A)", windows(A, (2, 1))[:, ::3]),
    (
        "(Pad2D(1, 2, Reflect, A), Pad2D(1, 0, 0, A))",
        (np.pad(A, (1, 2), "reflect"), np.pad(A, (1, 0))),
    ),
)
def test_the_prelude(source, expected, inputs):
    check(source, expected, inputs)


@table(
    ("(Map(Exp, e), Scan(Add, 1, e), Scan(Sub, 1, e), Reverse(e))", (V[:0],) * 4, E),
    ("(Sum(e), Reduce(Max, 5, e), Reduce(Sub, 5, e))", (0.0, 5.0, 5.0), E),
    ("(Transpose(E), Join(E), Join(F), Split(4, e))", (E["E"].T, V[:0], V[:0], E["E"]), E),
    ("(MatMul(F, E), MMul(E, A))", (np.zeros((3, 4), "f4"), np.zeros((0, 3), "f4")), E),
    ("(Pad(1, 1, 2, e), Pad(0, 0, Wrap, e), Concat(e, v))", ([2.0, 2.0], V[:0], V), E),
    ("(Take(0, v), Drop(6, v), Slide(0, 3, v))", (V[:0], V[:0], E["F"]), E),
    ("Generate(0, i => v[100])", V[:0]),
    ("Zip(e, e) >> Map((a, b) => (Int(a), b)) >> ReduceByIndex(2, Add, 3)", [3.0, 3.0], E),
    ("Zip(k, v) >> ReduceByIndex(0, Sub, 3)", V[:0]),
)
def test_empty_arrays(source, expected, inputs):
    check(source, expected, inputs)


@pytest.mark.parametrize(
    ("mode", "name"),
    [("Clamp", "edge"), ("Mirror", "symmetric"), ("Reflect", "reflect"), ("Wrap", "wrap")],
)
def test_padding_wider_than_the_array(mode, name):
    program = lift.parse(f"Pad(left, right, {mode}, xs)")
    for length, left, right in itertools.product((1, 2, 3), (0, 1, 5), (0, 8)):
        expected = np.pad(K[:length], (left, right), name)
        assert_same(program.interpret(left, right, K[:length]), expected)
