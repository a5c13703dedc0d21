"""The account of a term's reads, against what the interpreter reads and what a cache misses."""

import itertools
import math
from collections import OrderedDict

import numpy as np
import pytest
from rewriting import derivation_of

from lift.analysis.accesses import (
    LINE_BYTES,
    NestReads,
    plain_reads,
    reads,
)
from lift.analysis.traffic import footprint, missed_bytes
from lift.ir.interpreter import interpret
from lift.ir.nests import Nest
from lift.ir.terms import unlet
from lift.rewrites.index_form import to_index_form


def last_nest(function):
    return Nest.of(unlet(to_index_form(function.body, set()))[0][-1][1])


VIEWS = [
    "A >> Transpose",
    "A >> Map(Reverse)",
    "A >> Reverse >> Transpose",
    "A >> Join >> Split(8)",
    "A >> Join >> Slide(5, 3)",
    "A >> Transpose >> Join >> Split(48)",
    "A >> Map(Split(4) >> Transpose >> Join)",
    "Generate(6, i => Generate(10, j => A[2 * i + 1][2 * j]))",
    "Generate(12, i => Generate(20, j => A[i][Min(Max(j - 2, 0), 15)]))",
    "Generate(12, i => Generate(20, j => A[i][0]))",
]


def read_of(view):
    """A view's one read, its two loops, and the position in memory of each of its elements."""
    function = derivation_of(f"def f(A: [12][20]Int) = {view} >> Map(Map(x => x + 1))").function
    nest = last_nest(function)
    (read,) = reads(nest.body)
    positions = interpret(function, [np.arange(240, dtype=np.int32).reshape(12, 20)]) - 1
    return read, [loop.index for loop in nest.loops], positions


@pytest.mark.parametrize("view", VIEWS)
def test_an_offset_is_the_position_that_the_interpreter_reads(view):
    read, indices, positions = read_of(view)
    offsets = read.offset.evaluate(dict(zip(indices, np.indices(positions.shape), strict=True)).get)
    assert np.array_equal(offsets, positions)


@pytest.mark.parametrize("view", VIEWS)
def test_a_stride_is_the_usual_step_along_a_loop(view):
    read, indices, positions = read_of(view)
    for axis, index in enumerate(indices):
        steps, counts = np.unique(np.diff(positions, axis=axis), return_counts=True)
        assert read.stride(index) == steps[counts.argmax()]
        assert read.varies(index) == steps.any()


def test_a_run_is_as_long_as_the_rows_that_a_loop_goes_through():
    read, (_, j), positions = read_of("A >> Map(Take(8)) >> Join >> Split(48)")
    assert read.run(j) == 1 + np.flatnonzero(np.diff(positions[0]) != 1)[0] == 8
    read, (i, j), _ = read_of("A")
    assert (read.run(i), read.run(j)) == (1, math.inf)


def test_the_operands_of_a_product_are_reused_along_the_other_side():
    source = """def f(A: [4][32]Float32, B: [32][5]Float32) =
      Generate(4, i => Generate(5, j => Fold(32, 0, (a, k) => a + A[i][k] * B[k][j])))"""
    function = derivation_of(source).function
    nest = last_nest(function)
    found = NestReads(nest.loops, nest.body)
    figures = {r.array.name: (r.trips, found.reuse(r), found.positions(r)) for r in found.hot}
    assert figures == {"A": (32, 5, 4 * 32), "B": (32, 4, 32 * 5)}


@pytest.mark.parametrize(
    ("element", "count"),
    [
        ("xs[i] + xs[7 - i]", 2),
        ("Fold(3, 0, (a, k) => a + xs[k])", 1),
        ("if ys[i] > 0 then xs[i] else 0", 1),
        ("if xs[i] > 0 then ys[i] else 0", 1),
        ("xs[ys[i]]", 0),
        ("xs[i + 1]", 0),
    ],
)
def test_only_reads_that_surely_run_and_cannot_fail_may_be_made_earlier(element, count):
    source = f"def f(xs: [8]Int, ys: [8]Int) = Generate(8, i => {element})"
    assert len(list(plain_reads(derivation_of(source).function.body, "xs"))) == count


def lines_in_order(loops):
    """The cache line of each access. The loops are strides in bytes and trips, outermost first."""
    steps = (range(0, stride * trips, stride) if stride else [0] * trips for stride, trips in loops)
    return [sum(parts) // LINE_BYTES for parts in itertools.product(*steps)]


def misses(lines, capacity, ways=8):
    """In a cache whose sets each drop the line that was used longest ago."""
    sets, count = [OrderedDict() for _ in range(capacity // ways)], 0
    for line in lines:
        held = sets[line % len(sets)]
        count += line not in held
        held[line] = held.pop(line, None)
        if len(held) > ways:
            held.popitem(last=False)
    return count


# The matrix has 96 rows of 128 floats, and a line between them that spreads them over the sets.
ROW, MATRIX_BYTES, CACHE_BYTES = 576, 96 * 576, 4096
TRAVERSALS = {
    "rows": [(ROW, 96), (4, 128)],
    "columns": [(4, 128), (ROW, 96)],
    "tiles of columns": [(32 * ROW, 3), (4, 128), (ROW, 32)],
    "columns in one set": [(4, 128), (512, 40)],
    "all of it again": [(0, 3), (ROW, 96), (4, 128)],
    "each row again": [(ROW, 96), (0, 3), (4, 128)],
    "every other element": [(ROW, 96), (8, 64)],
    "windows": [(ROW, 94), (4, 126), (ROW, 3), (4, 3)],
    "one column": [(ROW, 96)],
}


@pytest.mark.parametrize("loops", TRAVERSALS.values(), ids=TRAVERSALS)
def test_footprints_and_misses_are_near_those_of_a_simulated_cache(loops):
    lines = lines_in_order(loops)
    touched, missed = len(set(lines)), misses(lines, CACHE_BYTES // LINE_BYTES)
    assert footprint(loops, 4) == pytest.approx(touched * LINE_BYTES, rel=0.15)
    found = missed_bytes(loops, 4, MATRIX_BYTES, CACHE_BYTES)
    assert found == pytest.approx(missed * LINE_BYTES, rel=0.15)
