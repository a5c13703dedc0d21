"""The shortest ways in two hops. Make each step of the fold update 8 to 12 vectors, in registers:

def paths(A: [M][K]Float32, B: [N][K]Float32) =
  Generate(M, i => Generate(N, j => Fold(K, Inf, (acc, k) => Min(acc, A[i][k] + B[j][k]))))
"""

from lift.strategies import apply

strategy = (
    apply("index-form")
    >> apply("split", loop="j", by=8, outer="j_tile")
    >> apply("vectorise", loop="j")
)
