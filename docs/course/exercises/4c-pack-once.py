"""This schedule copies B again and again. Copy each element once, and use all the cores:

def paths(A: [M][K]Float32, B: [N][K]Float32) =
  Generate(M, i => Generate(N, j => Fold(K, Inf, (acc, k) => Min(acc, A[i][k] + B[j][k]))))
"""

from lift.strategies import apply

strategy = (
    apply("index-form")
    >> apply("split", loop="j", by=8, outer="j_tile")
    >> apply("vectorise", loop="j")
    >> apply("pack", loop="j", array="B")
)
