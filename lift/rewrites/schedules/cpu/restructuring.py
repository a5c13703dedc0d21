"""Collapsing, delinearising and interchanging loops, so that they follow what they read."""

from __future__ import annotations

import itertools

from lift.analysis.accesses import (
    SHORT_FOLD,
    data_indices,
    reads,
    trip_count,
)
from lift.analysis.digits import Axis, row_length
from lift.analysis.locality import CHANNELS, SQUARE, are_contiguous, is_dense, transposed_loop
from lift.ir.nests import Loop, Nest, loop_of, radices
from lift.ir.patterns import FOLD, GENERATE
from lift.ir.primitives import index_variable
from lift.ir.sizes import size
from lift.ir.terms import Call, substitute
from lift.rewrites.decisions import either
from lift.rewrites.rules.folds import inner_fold, liftable_folds, nested_folds, regroupable
from lift.rewrites.schedules.cpu.tiles import Costs
from lift.rewrites.schedules.cursor import Cursor, label, loops_in, reorder

_LONG_ENOUGH = 12
"""A longer loop gains less from a fuller tile than it pays for `/` and `%` in its reads."""
_ALL_BUT_EQUAL = 1.02
"""The estimates don't see that the rows of a merged loop lie closer together."""
_MANY_TIMES = 3
_FEW_SQUARES = 8
"""In a longer row of a transposition, a ragged last square costs little."""
_SHARED = "they reuse one operand, so a tile may span them"


def collapse(cursor: Cursor, nest: Nest) -> bool:
    """Merge two neighbouring loops that the reads treat as one, if there are any."""
    costs = Costs(cursor, nest.loops, nest.body)
    as_data = {symbol for use in data_indices(nest.body) for symbol in use.symbols}
    # Merging a loop whose length varies into the one around it would cost a division in each read.
    varying = {loop.index for loop in nest.loops[1:] if loop.name in cursor.varying_loops}
    pairs = [
        (outer, inner)
        for outer, inner in itertools.pairwise(nest.loops)
        if not as_data & {outer.index, inner.index} and inner.index not in varying
    ]
    for outer, inner in pairs:
        # A varying row can't be peeled first, so it takes in its channels with its clamps still on.
        is_row = outer.name in cursor.varying_loops and inner.extent < costs.lanes
        if are_contiguous(costs.reads, outer.index, inner.index, inner.extent) or (
            is_row
            and is_dense(costs.reads, inner.index)
            and is_dense(costs.reads, outer.index, inner.extent)
            and all(read.varies(outer.index) == read.varies(inner.index) for read in costs.reads)
        ):
            cursor.do("collapse", outer.name, "together they run through memory in order")
            return True
    if varying:
        return False
    row = nest.loops[-1].extent
    if row % SQUARE and row < _FEW_SQUARES * SQUARE and transposed_loop(nest) in nest.loops[:-2]:
        cursor.do("collapse", nest.loops[-2].name, "a longer row is transposed in whole squares")
        return True
    if costs.has_long_fold and not as_data and cursor.tries(_merge_partners, nest):
        return True
    for outer, inner in pairs:
        if inner.extent < _LONG_ENOUGH and _share_an_operand(costs, outer, inner):
            cursor.do("collapse", outer.name, _SHARED)
            return True
    return False


def _merge_partners(cursor: Cursor, nest: Nest) -> bool:
    """All the loops that reuse one operand become one, as a convolution's images, rows and columns
    do. Its tiles then have one ragged end in all, and not one in each row."""
    constants = cursor.constants_at(nest.loops[0].name)
    costs = Costs(cursor, nest.loops, nest.body, constants)
    for last in reversed(nest.loops):
        group = costs.partners(last)
        if last is not group[-1] or len(group) < 2 or not _share_an_operand(costs, group[0], last):
            continue
        place = nest.loops.index(last)
        before = [loop for loop in nest.loops[:place] if loop not in group]
        after = nest.loops[place + 1 :]
        axis = Axis.of(loop.index for loop in group)
        one = Loop(index_variable(last.name, axis.extent))
        body = substitute(nest.body, axis.at(size(one.index)))
        merged = Costs(cursor, [*before, one, *after], body, constants)
        apart, together = (min(t.cycles for t in each.candidates()) for each in (costs, merged))
        pays = together <= _ALL_BUT_EQUAL * apart
        options = {not pays: apart / together if pays else together / apart}
        if cursor.decide(last.name, "merge with its partners", pays, options.copy):
            order = [*before, *group, *after]
            reorder(cursor, order, _SHARED)
            cursor.settled.difference_update(loop.name for loop in order)
            for loop in group[:-1]:
                cursor.do("collapse", loop.name, _SHARED)
            return True
    return False


def order_folds(cursor: Cursor, nest: Nest) -> bool:
    """Nested folds follow the operand that a tile's lanes share, if that gives a long run."""
    constants = cursor.constants_at(nest.loops[0].name)
    for fold in () if cursor.exact else liftable_folds(nest):
        chain = nested_folds(fold)
        if len(chain) < 2 or label(fold) in cursor.ordered:
            continue
        costs = Costs(cursor, nest.loops, fold)
        shared = [read for read in costs.hot if not read.varies(nest.loops[-1].index)]
        order = chain
        others = [read for read in costs.hot if read not in shared]
        # The other operands follow any order, since they are packed.
        can_follow = all(r.array in constants or costs.reuse(r) >= _MANY_TIMES for r in others)
        if len(shared) == 1 and shared[0].array not in constants and can_follow:
            strides = {each: abs(shared[0].stride(loop_of(each)[0].index)) for each in chain}
            by_stride = sorted(chain, key=lambda each: (trip_count(each) > 1, -strides[each]))
            is_long = trip_count(by_stride[-1]) > SHORT_FOLD and strides[by_stride[-1]] == 1
            if by_stride != chain and cursor.decide(label(fold), "reorder", is_long, either):
                order = by_stride
        cursor.ordered.update(map(label, chain))
        # The rule also gives each fold an accumulator of its own, so that it can be cut in blocks.
        if costs.has_long_fold and (order != chain or not inner_fold(fold, exact=False)):
            reason, names = "its steps then read neighbours", list(map(label, order))
            cursor.do("interchange-folds", label(fold), reason, optional=True, order=names)
            return True
    return False


def _share_an_operand(costs: Costs, outer: Loop, inner: Loop) -> bool:
    alike = all(read.varies(outer.index) == read.varies(inner.index) for read in costs.hot)
    shared = [read for read in costs.hot if not read.varies(inner.index)]
    is_product = any(read.varies(loop.index) for read in shared for loop in costs.loops)
    return costs.has_long_fold and alike and is_product


def delinearise(cursor: Cursor) -> None:
    """Split each loop whose index is taken apart into digits, as a `Join` leaves it."""
    tried: set[tuple[str, int]] = set()
    while True:
        # No digit of a transposition's row reads neighbours, and its squares need a long one.
        nest = Nest.of(cursor.term, [GENERATE])
        whole = nest.loops[-1].name if transposed_loop(nest) else None
        loops = (loop for loop in loops_in(cursor.term) if label(loop) != whole)
        options = ((label(loop), row_length(loop), loop) for loop in loops)
        found = next((o for o in options if o[1] and o[:2] not in tried), None)
        if found is None:
            return
        name, radix, loop = found
        tried.add((name, radix))
        if _is_lane_pattern(loop, radix, cursor.machine.lanes):
            continue
        rule = "partial-fold" if loop.op is FOLD and regroupable(loop, cursor.exact) else "split"
        cursor.tries(Cursor.split, name, radix, "row", "its strides then show", rule)


def _is_lane_pattern(loop: Call, radix: int, lanes: int) -> bool:
    """Whether a row's digit, such as its parity, moves no read and is the same in every vector."""
    index, inner = loop_of(loop)[0].index, loops_in(loop.args[-1])
    if loop.op is not GENERATE or radix > CHANNELS or lanes % radix:
        return False
    is_row = all(trip_count(each) <= CHANNELS for each in inner if each.op is GENERATE)
    offsets = (read.offset for read in reads(loop.args[-1]))
    return is_row and not radices(index, int(trip_count(loop)), offsets)
