"""Lessons 1 to 3: a program's values, the form that a strategy gives it, and its cycles."""

import re

import numpy as np

import lift
from marking.evidence import (
    RUNS,
    derive,
    draw,
    exercise,
    like_numpy,
    require,
    strategy_in,
    within,
)


@exercise("1a-distances.lift")
def distances(answer):
    def truth(points, centre):
        return ((points - centre) ** 2).sum(axis=1)

    yield like_numpy(lift.load(answer), truth, [(1, 2), 2], [(5, 3), 3])


@exercise("1b-peaks.lift")
def peaks(answer):
    def truth(xs):
        return [xs[max(i - 1, 0) : i + 2].max() for i in range(len(xs))]

    yield like_numpy(lift.load(answer), truth, [4], [1], [11])


@exercise("1c-polynomial.lift")
def polynomial(answer):
    def truth(cs, x):
        return np.polynomial.polynomial.polyval(x, cs)

    yield like_numpy(lift.load(answer), truth, [2, ()], [1, ()], [5, ()])


@exercise("1d-shrink.lift")
def shrink(answer):
    def truth(image):
        return image.reshape(len(image) // 2, 2, -1, 2).sum(axis=(1, 3))

    yield like_numpy(lift.load(answer), truth, [(2, 4)], [(4, 2)], [(6, 10)])


@exercise("2a-one-pass.py")
def one_pass(answer):
    source = """def overlap(xs: [N]Float32, ys: [N]Float32) =
      Zip(xs >> Map(Abs), ys >> Map(Abs)) >> Map(Min) >> Reduce(Add, 0)"""
    text = derive(source, strategy_in(answer), lambda *pair: np.abs(pair).min(0).sum(), 6, 6)
    yield RUNS
    require("Map(" not in text, "a Map is left, which is a pass of its own:", text)
    require(text.count("Reduce(") == 1, "it should be one Reduce:", text)
    yield "it is one pass"


@exercise("2b-chunks.py")
def chunks(answer):
    source, strategy = "def total(xs: [N]Float32) = xs >> Reduce(Add, 0)", strategy_in(answer)
    for length, sizes in {16: ["8"], 9: ["3"], 24: ["8"], 7: []}.items():
        try:
            text = derive(source, strategy, np.sum, length)
        except lift.LiftError as refusal:
            require(False, f"it refuses a length of {length}:", refusal)
        wanted = f"chunks of {sizes[0]}" if sizes else "no chunks"
        found = re.findall(r"Split\((\d+)", text)
        require(found == sizes, f"a length of {length} should get {wanted}:", text)
        yield f"a length of {length} gets {wanted}"


@exercise("2c-tiles.py")
def tiles(answer):
    source = "def sums(xs: [14]Float32) = xs >> Slide(3, 1) >> Map(Sum)"
    text = derive(source, strategy_in(answer), lambda xs: np.convolve(xs, [1, 1, 1], "valid"), 14)
    yield RUNS
    require("Slide(6, 4)" in text, "there are no overlapping tiles yet:", text)
    goal = "xs >> Slide(6, 4) >> Map(Slide(3, 1) >> Map(Sum)) >> Join"
    require(text.strip().endswith(goal), "one Map should take each tile to its sums:", text)
    yield "it reaches the goal"


@exercise("3a-units.py")
def units(answer):
    source = """def cell(W: [N][K]Float32, b: [N]Float32, x: [K]Float32) =
      Zip(W, b) >> Map((weights, bias) => Tanh(VVMul(weights, x) >> Reduce(Add, bias)))"""
    text = derive(source, strategy_in(answer), lambda w, b, x: np.tanh(w @ x + b), (3, 2), 3, 2)
    yield RUNS
    left = re.search(r"\b(Map|Zip|Reduce|Generate\w*)\(", text)
    require(not left, f"a {left and left[1]} is left:", text)
    yield "only whole-array operations are left"


@exercise("3b-leaky.lift")
def leaky(answer):
    def truth(w, x):
        return np.where(w @ x > 0, w @ x, 0.1 * (w @ x))

    program = lift.load(answer)
    yield like_numpy(program, truth, [(2, 2), 2], [(9, 5), 5])
    program.compile(*draw((32, 32), 32), target="simple", host=False)
    yield "all of it runs on the accelerator"


@exercise("3c-low-rank.lift")
def low_rank(answer):
    def truth(u, v, x):
        return np.maximum(u @ v @ x, 0)

    program = lift.load(answer)
    yield like_numpy(program, truth, [(2, 1), (1, 2), 2], [(7, 3), (3, 5), 5])
    yield within(400, program, "simple", (128, 8), (8, 128), 128)
