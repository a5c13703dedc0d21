"""Rewrite this until only whole-array operations are left, with no Map, Zip or Reduce:

def cell(W: [N][K]Float32, b: [N]Float32, x: [K]Float32) =
  Zip(W, b) >> Map((weights, bias) => Tanh(VVMul(weights, x) >> Reduce(Add, bias)))
"""

from lift.strategies import apply

strategy = apply("extract-initialiser")
