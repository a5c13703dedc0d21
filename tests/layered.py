"""A small network of products, two of which are equal, for tests of what works layer by layer."""

import numpy as np

SOURCE = """
def Layer(W, xs) = xs >> Map(x => W >> Map(w => Dot(w, x)))
def Rectify(xs) = xs >> Map2D(x => Max(x, 0))

def net(x: [24][40]Float32, A: [48][40]Float32, B: [48][48]Float32, C: [48][48]Float32,
        D: [32][48]Float32) =
  let first = Layer(A, x) in
  let on1 = Rectify(first) in
  let second = Layer(B, on1) in
  let on2 = Rectify(second) in
  let third = Layer(C, on2) in
  let on3 = Rectify(third) in
  let last = Layer(D, on3) in
  last
"""

_RANDOM = np.random.default_rng(0)
X = _RANDOM.integers(-2, 3, (24, 40)).astype(np.float32)
WEIGHTS = {
    name: _RANDOM.integers(-1, 2, shape).astype(np.float32)
    for name, shape in {"A": (48, 40), "B": (48, 48), "C": (48, 48), "D": (32, 48)}.items()
}


def expected(x):
    """Whole numbers throughout, so every order of summing gives the same."""
    for name in "ABC":
        x = np.maximum(x @ WEIGHTS[name].T, 0)
    return x @ WEIGHTS["D"].T
