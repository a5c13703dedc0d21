"""Making the loops' ranges suit their reads: no stride behind `/` and `%`, and no needless loop."""

from __future__ import annotations

import itertools

from lift.ir.nests import Loop, Nest, loop_of
from lift.ir.patterns import FOLD
from lift.ir.sizes import size
from lift.ir.terms import Call, size_of
from lift.rewrites.cpu.cursor import Cursor, label, loops_in
from lift.rewrites.cpu.tiles import Costs
from lift.rewrites.cpu.work import data_indices, reads
from lift.rewrites.rules.folds import regroupable

_LONG_ENOUGH = 12
"""A longer loop gains less from a fuller tile than it pays for `/` and `%` in its reads."""


def straighten(cursor: Cursor) -> None:
    """Split each loop whose index is taken apart into digits, as a `Join` leaves it."""
    tried: set[tuple[str, int]] = set()
    while True:
        options = ((label(loop), _radix(loop), loop) for loop in loops_in(cursor.term))
        found = next((o for o in options if o[1] and o[:2] not in tried), None)
        if found is None:
            return
        name, radix, loop = found
        tried.add((name, radix))
        rule = "partial-fold" if loop.op is FOLD and regroupable(loop, cursor.exact) else "split"
        cursor.split(name, radix, "row", "its strides then show", rule)


def _radix(loop: Call) -> int:
    index, length = loop_of(loop)[0].index, size_of(loop.args[0]).constant or 0
    body = loop.args[-1]
    uses = [*(read.offset for read in reads(body)), *data_indices(body)]
    radices = [
        atom.right.constant or 0
        for use in uses
        for atom in use.operations()
        if atom.operator in "/%" and atom.left.stride(index) == size(1)
    ]
    return max(
        (radix for radix in radices if 1 < radix < length and length % radix == 0), default=0
    )


def collapse(cursor: Cursor, nest: Nest) -> bool:
    """Merge two neighbouring loops that the reads treat as one, if there are any."""
    costs = Costs(nest.loops, nest.body, cursor.machine, set())
    as_data = {symbol for use in data_indices(nest.body) for symbol in use.symbols}
    for outer, inner in itertools.pairwise(nest.loops):
        if as_data & {outer.index, inner.index}:
            continue
        if _in_one_run(costs, outer, inner):
            cursor.do("collapse", outer.name, "together they run through memory in order")
            return True
        if inner.extent < _LONG_ENOUGH and _share_an_operand(costs, outer, inner):
            cursor.do("collapse", outer.name, "both reuse one operand, so a tile may span them")
            return True
    return False


def _in_one_run(costs: Costs, outer: Loop, inner: Loop) -> bool:
    strides = [(r.offset.stride(outer.index), r.offset.stride(inner.index)) for r in costs.reads]
    return all(a is not None and b is not None and a == b * inner.extent for a, b in strides)


def _share_an_operand(costs: Costs, outer: Loop, inner: Loop) -> bool:
    alike = all(read.varies(outer.index) == read.varies(inner.index) for read in costs.hot)
    shared = [read for read in costs.hot if not read.varies(inner.index)]
    is_product = any(read.varies(loop.index) for read in shared for loop in costs.loops)
    return costs.tiles and alike and is_product
