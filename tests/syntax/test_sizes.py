"""Size names, scalar inputs as sizes, computed sizes and requirements."""

import numpy as np
from syntax.meaning import A, B, K, V, W, check, table

HALVES = "def halves(xs: [2 * H]Float32): [2][H]Float32 = Split(H, xs)\n"


@table(
    ("def f(v: [R + 1]Float32) = R", 5),
    ("def f(v: [2 * N + 2]Float32) = N", 2),
    ("def f(v: [10 - N]Float32) = N", 4),
    ("def f(v: [G * C]Float32, A: [C][D]Float32) = (G, C, D)", (2, 3, 4)),
    ("def f(v: [M + N]Float32, A: [M][M + P - N]Float32) = (M, N, P)", (3, 3, 4)),
    ("def f(v: [N * (M + 1)]Float32, B: [M][D]Float32) = N", 2),
    ("def f(v: [N]Float32, A: [N / 2][N - 2]Float32) = A", A),
    ("def f(v: [N]Float32, w: [Length(v)]Float32) = VVAdd(v, w)", V + W),
    ("def D = 2 + 2\ndef f(A: [N][D]Float32) = N * D", 12),
    ("def f(v: [N]Float32): [M]Float32 = Drop(1, v)", V[1:]),
    ("def f(v: [N]Float32) = Sum(v) / Float32(N)", V.mean()),
    (HALVES + "def f(v, A) = (halves(v), halves(A[0]))", (V.reshape(2, 3), A[0].reshape(2, 2))),
    (HALVES + "def f(v: [H]Float32) = (halves(v)[0], H)", (V[:3], 6)),
    (HALVES + "def f(A: [M][N]Float32) = A >> Map(halves)", A.reshape(3, 2, 2)),
    ("def g(n: Int, xs: [n * M]Float32) = M\ndef f(v) = g(3, v)", 2),
    ("def g(p: [N](Float32, Int)) = N\ndef f(v, k) = g(Zip(v, k))", 6),
    ("def f(v: [N]Float32, w: [M]Float32) = VVAdd(v, Sized(N, w))", V + W),
    ("def f(A: [C][H]Float32, x: [I]Float32) = Dot(Join(A), x)", A.sum(), {"x": np.ones(12)}),
    ("def f(k: [N]Int32) = k", K),
    ("def f(v: [N]Float32, w) = VVAdd(v, w)", V + W),
    ("def f(e: [0]Float32, z: [N][0]Int) = N", 3, {"e": [], "z": np.zeros((3, 0), int)}),
    ("def f(v: [N]Float32) = Require(N % 2 == 0 && !(N < 2 || N > 8), v)", V),
)
def test_size_names(source, expected, inputs):
    check(source, expected, inputs)


@table(
    ("def f(v: [N]Float32, s: Int) = Slide(3, s, v)", np.stack([V[:3], V[2:5]]), {"s": 2}),
    ("v >> Split(n)", V.reshape(2, 3), {"n": 3}),
    ("def f(v: [2 * n]Float32, n: Int) = Take(n, v)", V[:3], {"n": 3}),
    ("def f(n: UInt8) = Generate(Int(n), i => i)", [0, 1], {"n": 2}),
    ("def f(n: Int) = Generate(-n, i => i + n)", [-2, -1], {"n": -2}),
    ("def f(v: [H]Float32, s: Float32) = Take(Int(Float32(H) * s), v)", V[:4], {"s": 0.75}),
    ("let n = Int(6 * s * 1.0) in VVAdd(Take(n, v), Take(n, w))", (V + W)[:3], {"s": 0.5}),
    ("def f(v: [N]Float32, all: Bool) = Take(if all then N else 1, v)", V[:1], {"all": False}),
    ("def f(v: [N]Float32) = Take(Int(Sqrt(Float32(N))), v)", V[:2]),
    ("def f(v: [N]Float32, k: Int) = Take(Pow(2, k), v)", V[:4], {"k": 2}),
    ("def f(v: [N]Float32) = Take(ShiftRight(N, 1), v)", V[:3]),
    ("def f(v: [N]Float32) = Take(Min(N, 10) - Max(N - 5, 0), v)", V[:5]),
    ("let (a, b) = (Length(v) / 3, 1) in Slide(a, b + 1, v)", V.reshape(3, 2)),
    ("def dims(A) = (Length(A), Length(A[0]))\ndef f(A, v) = Take(Second(dims(A)), v)", V[:4]),
    (
        "def dims(A) = let T = Transpose(A) in (Length(T), T)\n"
        "def f(A, v) = let (n, _) = dims(A) in Take(n, v)",
        V[:4],
    ),
    ("def g(xs) = let t = Reverse(xs) in (2, t)\ndef f(v) = Take(g(v))", V[::-1][:2]),
    ("A >> Map(row => Split(Length(row) / 2, row))", A.reshape(3, 2, 2)),
    ("v >> Take(v >> Length >> Add(-1))", V[:5]),
    ("Length(Transpose(e)[0])", 3, {"e": np.zeros((3, 0), np.float32)}),
    ("Join(A) >> Split(Length(B[0])) >> MMul(B)", B @ A.T),
    ("Generate(3, i => i + -2147483648)", [-(2**31), 1 - 2**31, 2 - 2**31]),
    ("Generate(3, i => i * 2000000000 / 7)", np.int32([0, 1, 2]) * 2_000_000_000 // 7),
    ("def f(v: [N]Float32) = N * 1000000000 / 7", np.int32([6]).dot(np.int32([10**9])) // 7),
)
def test_sizes_from_expressions(source, expected, inputs):
    check(source, expected, inputs)
