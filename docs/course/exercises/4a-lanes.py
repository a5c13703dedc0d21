"""Vectorise this so that the lanes read neighbours, with no packing:

def columns(A: [K][M]Float32, B: [N][K]Float32) =
  Generate(M, i => Generate(N, j => Fold(K, 0, (acc, k) => acc + A[k][i] * B[j][k])))
"""

from lift.strategies import apply

strategy = (
    apply("index-form")
    >> apply("split", loop="j", by=8, outer="j_tile")
    >> apply("vectorise", loop="j")
)
