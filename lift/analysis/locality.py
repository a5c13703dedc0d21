"""What neighbouring iterations of a loop read: a run, a column, or the same elements."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable

from lift.analysis.accesses import (
    Access,
    NestReads,
    Read,
    data_indices,
    has_loop,
    reads,
    trip_count,
)
from lift.ir.nests import Loop, Nest, computed_from, loop_of
from lift.ir.patterns import FOLD, FOLDS
from lift.ir.primitives import is_call
from lift.ir.sizes import Size, Symbol, size
from lift.ir.terms import Var

SQUARE = 8
"""The side of a block that is transposed in registers."""
CHANNELS = 4
"""The most elements that count as one pixel's: too few to fill a vector, and quick to shuffle."""
MOST_INTERLEAVED = 8
"""With more items in each lane, shuffling them costs as much as storing them one by one."""


def is_shuffled(stride: int, lanes: int) -> bool:
    """Whether lanes that lie this far apart are picked from whole vectors, and not gathered."""
    return stride != 1 and abs(stride) <= min(MOST_INTERLEAVED, lanes // 2)


def is_dense(accesses: Iterable[Access], index: Symbol, stride: int = 1) -> bool:
    """Whether all the accesses that move with an index move by this stride."""
    return all(each.stride(index) == stride for each in accesses if each.varies(index))


def are_contiguous(accesses: Iterable[Access], outer: Symbol, inner: Symbol, length: int) -> bool:
    """Whether a step of `outer` takes each access just as far as `length` steps of `inner` do."""
    strides = ((each.offset.stride(outer), each.offset.stride(inner)) for each in accesses)
    return all(b is not None and a == b * length for a, b in strides)


def period(at: Size, index: Symbol) -> float:
    """For how many steps of a loop a position stays the same: `n`, if it has only `index / n`."""
    atoms = [atom for atom in at.atoms() if index in atom.symbols]
    divisors = [
        op.right.constant or 1 for op in at.operations() if op in atoms and op.operator == "/"
    ]
    return min(divisors, default=math.inf) if len(divisors) == len(atoms) else 1


def step_stride(read: Read) -> int:
    """How far a read moves at each step of the fold just around it; 0 if there is none."""
    loops = [loop for loop in read.loops if not is_call(loop, FOLD) or trip_count(loop) > 1]
    step = loop_of(loops[-1])[0].index if loops and is_call(loops[-1], FOLD) else None
    return abs(read.stride(step)) if step and read.varies(step) else 0


def gathers(nest: NestReads, along: Var) -> float:
    """The reads of a whole nest whose positions each iteration of a loop computes from data."""
    positions = computed_from(along, nest.body)
    trips = (read.trips for read in nest.reads if not positions.isdisjoint(read.offset.symbols))
    return nest.elements * sum(trips)


def transposed_loop(nest: Nest) -> Loop | None:
    """If a nest transposes an array: the outer loop that runs along that array's rows."""
    if len(nest.loops) < 2 or has_loop(nest.body) or any(data_indices(nest.body)):
        return None
    *others, last = nest.loops
    rows = [read.indices[-1:] for read in reads(nest.body) if read.varies(last.index)]
    return next((v for v in others if v.extent >= SQUARE and rows == [(size(v.index),)]), None)


def distinct_reads(nest: Nest, down: Loop, rows: int) -> float:
    """The part of their reads that some neighbouring iterations of an outer loop still make, if
    they are computed together. The nest's folds must be short."""
    across, places = nest.loops[-1], set[tuple[Var, Size]]()
    for read in (read for read in reads(nest.body) if read.varies(across.index)):
        folds = [fold for fold in read.loops if is_call(fold, *FOLDS)]
        indices: list[Symbol] = [loop_of(fold)[0].index for fold in folds]
        for steps in itertools.product(*(range(int(trip_count(fold))) for fold in folds)):
            values = dict(zip(indices, map(size, steps), strict=True))
            places.add((read.array, read.offset.substitute(values)))
    # Far from the borders, a clamp does nothing.
    middle = [size((down.extent - rows) // 2 + row) for row in range(rows)]
    together = {(array, at.substitute({down.index: row})) for array, at in places for row in middle}
    return len(together) / (rows * len(places)) if places else 1
