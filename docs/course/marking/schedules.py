"""Lesson 4: the shape of the loops. A time would depend on the machine and its load."""

import re
from itertools import dropwhile

from marking.evidence import (
    RUNS,
    derive,
    exercise,
    require,
    strategy_in,
)
from marking.loops import iterations, loops_around, reads

_PATHS = """def paths(A: [M][K]Float32, B: [N][K]Float32) =
  Generate(M, i => Generate(N, j => Fold(K, Inf, (acc, k) => Min(acc, A[i][k] + B[j][k]))))"""


def _paths(answer):
    return derive(
        _PATHS, strategy_in(answer), lambda a, b: (a[:, None] + b).min(2), (24, 20), (192, 20)
    )


def _around_the_sum(text):
    found = re.search(r"\]\s+\+\s+[AB]\w*\[", text)
    require(found, "the checker can't find where A and B are added:", text)
    return loops_around(text, found.start())


@exercise("4a-lanes.py")
def lanes(answer):
    source = """def columns(A: [K][M]Float32, B: [N][K]Float32) =
      Generate(M, i => Generate(N, j => Fold(K, 0, (acc, k) => acc + A[k][i] * B[j][k])))"""
    text = derive(source, strategy_in(answer), lambda a, b: a.T @ b.T, (20, 32), (48, 20))
    yield RUNS
    require("_packed" not in text, "this one needs no packing:", text)
    for array in "AB":
        for row, _, loops in reads(text, array):
            indices = {loop.index for loop in loops if loop.kind == "GenerateVec"}
            require(indices, f"{array} is read outside any vector loop:", text)
            apart = indices & set(re.findall(r"\w+", row))
            require(not apart, f"each lane reads another row of {array}, far from the last:", text)
    yield "the lanes read neighbours, or share one element"


@exercise("4b-registers.py")
def registers(answer):
    text = _paths(answer)
    yield RUNS
    loops = _around_the_sum(text)
    step = list(dropwhile(lambda loop: "Fold" not in loop.kind, loops))
    require(any(loop.kind == "GenerateVec" for loop in loops), "there are no vectors:", text)
    count = iterations(loop for loop in step if loop.kind in ("Generate", "GenerateUnroll"))
    require(
        8 <= count <= 12, f"a step of the fold should update 8 to 12 vectors, not {count}:", text
    )
    yield f"a step of the fold updates {count} vectors"
    rolled = [loop.index for loop in step if loop.kind == "Generate"]
    require(not rolled, f"a register can't be indexed, so unroll {', '.join(rolled)}:", text)
    yield "each has a register"


@exercise("4c-pack-once.py")
def pack_once(answer):
    text = _paths(answer)
    yield RUNS
    require("B_packed" in text, "B isn't packed:", text)
    copies = sum(iterations(loops) for *_, loops in reads(text, "B")) // (192 * 20)
    require(copies == 1, f"each element of B is copied {copies} times:", text)
    yield "each element of B is copied once"
    loops = _around_the_sum(text)
    require(loops[0].kind == "GeneratePar", "the outermost loop runs on one core:", text)
    yield "all the cores work"
