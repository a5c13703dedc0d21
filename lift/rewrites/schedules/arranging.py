"""The fusion policy of CPUs and GPUs.

An array is fused if the work that its readers would repeat costs less than keeping it, so one that
is read once always is. A CPU then prices the stages that result, and may store parts of them again.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from itertools import takewhile

from lift.analysis.accesses import (
    SHORT_FOLD,
    Read,
    has_loop,
    is_loop,
    points,
    reads,
    trip_count,
)
from lift.analysis.contractions import is_product, reuses
from lift.analysis.cost import Work, arithmetic, operations_and_reads
from lift.analysis.locality import CHANNELS, step_stride
from lift.ir.machine import Machine
from lift.ir.nests import Nest, loop_of
from lift.ir.patterns import GENERATE, REDUCE_BY_INDEX, SCAN, length_of
from lift.ir.primitives import IF, is_call, is_elementary
from lift.ir.scalars import COMPARISONS
from lift.ir.sizes import Size
from lift.ir.terms import Binding, Let, Term, Var, unlet, walk
from lift.ir.types import byte_size, has_array
from lift.rewrites.bindings import is_view
from lift.rewrites.decisions import either
from lift.rewrites.derivation import Derivation, Site
from lift.rewrites.rules.folds import is_elementwise_fold
from lift.rewrites.schedules.fusion import (
    MAX_STORED_BYTES,
    Criterion,
    FusionPolicy,
    Producer,
    is_buried,
)
from lift.rewrites.schedules.tables import table_in_blocks
from lift.rewrites.strategy import Strategy

_MAX_FUSED_WEIGHT = 400
"""The most code to put in place of an array's reads."""
_FEW = 4
"""A short fold over this many elements is as quick whole as in separate folds."""
_LONG_FOLD = 100
"""From this many steps, even a few elements gain by having folds of their own."""


@Strategy
def arrange_stages(derivation: Derivation) -> Derivation:
    return _ForProcessors().arrange(derivation)


class _ForProcessors(FusionPolicy):
    fusion_reason = "each is read about once, or is cheaper to compute than to store"
    fission_reason = "the loops inside can then be tiled together with this one"
    wrappers = SCAN, REDUCE_BY_INDEX

    def criteria(self, derivation: Derivation) -> Sequence[Criterion]:
        return [partial(self._fuses, derivation)]

    def _fuses(self, derivation: Derivation, array: Producer) -> bool:
        if array.is_split_off or array.weight * len(array.uses) > _MAX_FUSED_WEIGHT:
            return False
        machine = derivation.machine
        assert machine is not None
        again, keeping = _repeated(array, machine) + _strided(array, machine), _kept(array, machine)
        # What its fused inputs add to its work shows in the next round.
        pays = again <= (0 if array.has_fused_input else keeping)
        pays = pays and array.may_move and not _loses_its_tiles(array)
        options = partial(_other_choice, derivation, again - keeping, pays)
        return derivation.decide(f"{array.var.name}: fuse", pays, options)

    def is_product(self, nest: Nest) -> bool:
        return is_product(nest)

    def reshape(self, derivation: Derivation) -> Derivation:
        for var, value in unlet(derivation.function.body)[0]:
            if loop := _fold_to_turn(value):
                reason = "each element's fold can then be tiled, and run in parallel"
                derivation = derivation.apply("fold-elements", Site(var.name, loop), {}, reason)
        return derivation

    def distributes(self, derivation: Derivation, stage: Binding, nest: Nest, stored: int) -> bool:
        """Only if the bindings keep a stage from being a view, or a product from being tiled."""
        (var, value), (bindings, rest) = stage, unlet(nest.body)
        has_arrays = has_array(rest.type) or any(is_call(x, GENERATE) for _, x in bindings)
        if not has_arrays or table_in_blocks(value):
            return False
        is_result = var in unlet(derivation.function.body)[1].free
        is_small_view = is_call(rest, GENERATE) and is_view(rest) and stored <= byte_size(var.type)
        can_share = reuses(nest.body, *(loop.index for loop in nest.loops)) or any(
            _folds_columns(value, nest.loops[-1].index) for _, value in bindings
        )
        pays = (is_small_view and not is_result) or (stored <= MAX_STORED_BYTES and can_share)
        return pays and derivation.decide(f"{var.name}: fission", True, either)


def _folds_columns(value: Term, index: Var) -> bool:
    """Whether a scalar is a long fold down a column, whose neighbours along a loop fill vectors."""
    long = (read for read in reads(value) if read.trips > SHORT_FOLD and read.varies(index))
    return not has_array(value.type) and any(r.stride(index) == 1 < step_stride(r) for r in long)


def _repeated(array: Producer, machine: Machine) -> float:
    """The cycles of what its readers would compute again, as if each element filled a vector."""

    def computing(term: Term) -> float:
        return _computing(term, machine, array.nest.loops[-1].index)

    def cycles(term: Term, use: Read, depth: int) -> float:
        if depth == len(use.indices) or not is_call(term, GENERATE):
            return use.trips * computing(term)
        bindings, rest = unlet(body := loop_of(term)[1])
        if not is_call(rest, GENERATE):
            return cycles(body, use, len(use.indices))
        shared = sum(computing(value) for _, value in bindings)
        return _runs(use, use.indices[: depth + 1]) * shared + cycles(rest, use, depth + 1)

    once = array.trips * computing(array.value)
    # A tile computes an operand once for all its sums, so a light one waits until tiles are priced.
    is_light = once <= array.elements * Work(vector_loads=2, stores=1).cycles(machine)
    # The compiler works out a few constants itself, as it writes out the loop that reads them.
    is_plain = not any(map(is_elementary, walk(array.value)))
    is_folded = array.elements <= SHORT_FOLD and is_plain
    if array.expands and (is_light or is_folded) and not has_loop(array.nest.body):
        return 0
    # Inside a loop, padding may be read through a view whose own readers aren't known yet.
    is_padding = array.depth and any(is_call(node, IF) for node in walk(array.nest.body))
    again = round(sum(cycles(array.value, use, 0) * _in_range(use) for use in array.uses) - once)
    return math.inf if is_padding and again > 0 else again


def _strided(array: Producer, machine: Machine) -> float:
    """A reader that takes every other element shuffles all of its reads, in place of one."""
    further, work = sum(read.trips for read in reads(array.nest.body)) - 1, Work()
    for use in array.uses if further > 0 and not machine.gpu else ():
        lanes = [loop_of(loop)[0].index for loop in use.loops if is_call(loop, GENERATE)][-1:]
        if lanes and use.varies(lanes[0]) and 1 < (stride := use.stride(lanes[0])) <= CHANNELS:
            work.shuffle(use.trips * further, stride)
    return work.cycles(machine)


def _computing(term: Term, machine: Machine, along: Var) -> float:
    """Its first loads take the place of a stored element's, unless they are in loops or gather."""
    if is_call(term, GENERATE):
        return trip_count(term) * _computing(loop_of(term)[1], machine, along)
    if isinstance(term, Let) and has_array(term.type):
        return sum(_computing(child, machine, along) for child in term.children)
    found, lanes = list(reads(term)), machine.lanes
    apart = [r for r in found if any(op.operator == "/" for op in r.offset.operations())]
    # Where its operands lie different ways, no order of the loops suits them all.
    moving = [r for r in found if r.varies(along) and len(r.offset.symbols) > 1 and not r.loops]
    if any(read.stride(along) == 1 for read in moving):
        apart += [r for r in moving if abs(r.stride(along)) > CHANNELS and r not in apart]
    # A CPU peels off the borders, so tests of the indices cost it nothing.
    branches = (node for node in walk(term) if is_call(node, IF) and not machine.gpu)
    tests = (node.args[0] for node in branches if _tests_border(node.args[0]))
    free = sum(IF.cost + arithmetic(test) for test in tests)
    parts = (
        Work(operations=max(1, arithmetic(term) - free)),
        Work(vector_loads=sum(read.trips for read in found if read.loops)),
        Work(gathers=lanes * sum(read.trips for read in apart)),
    )
    return sum(part.cycles(machine) for part in parts)


def _tests_border(test: Term) -> bool:
    """Whether it reads only indices, and each in comparisons of its own, unlike a diagonal's."""
    compared = (node for node in walk(test) if is_call(node, *COMPARISONS.values()))
    return all(v.extent for v in test.free) and all(len(node.free) == 1 for node in compared)


def _runs(use: Read, indices: Sequence[Size]) -> float:
    """How often a use comes to a new row. What a row shares moves out of the loops along it."""
    symbols = {symbol for index in indices for symbol in index.symbols}
    own = [loop_of(loop)[0].index for loop in use.loops if is_loop(loop)]
    if use.guarded or len(own) < len(use.loops) or not symbols.issubset(own):
        return use.trips
    return use.trips / max(1, points(takewhile(lambda index: index not in symbols, own[::-1])))


def _in_range(use: Read) -> float:
    """The part of its trips that a guard lets a read make, as one that pads its array does."""
    spans = (high - low + 1 for low, high in (index.interval for index in use.indices))
    parts = (length / span for length, span in zip(use.shape, spans, strict=False) if span > length)
    return math.prod(part for part in parts if part) if use.guarded else 1


def _kept(array: Producer, machine: Machine) -> float:
    """The cycles to store its elements and load them again, in the same measure.

    A CPU can keep strips of an array in its cache, but a GPU's kernels meet in its memory.
    """
    traffic = Work(memory_bytes=2 * 4) if machine.gpu else Work(l2_bytes=2 * machine.vector_bytes)
    each = Work(vector_loads=1, stores=1).cycles(machine) + traffic.cycles(machine)
    return max(array.elements, array.trips * byte_size(array.var.type) / 4) * each


def _loses_its_tiles(array: Producer) -> bool:
    """Whether it is a product that could be stored, and would go into a fold or under a branch."""
    nest = array.nest
    is_tiled = not array.depth and len(nest.loops) > 1 and reuses(nest.body, nest.loops[0].index)
    may_store = byte_size(array.var.type) <= MAX_STORED_BYTES or not array.expands
    return is_tiled and may_store and any(map(is_buried, array.uses))


def _other_choice(derivation: Derivation, loss: float, is_fused: bool) -> dict[bool, float]:
    """For a search: the program's time if the choice went the other way, as a multiple."""
    assert derivation.machine is not None
    whole = Work(operations_and_reads(derivation.function.body) + 1).cycles(derivation.machine)
    return {not is_fused: 1 + max(0, -loss if is_fused else loss) / whole}


def _fold_to_turn(stage: Term) -> str | None:
    """The outermost fold of a stage over a large array, if its steps share nothing that is dear."""
    for node in filter(is_elementwise_fold, walk(stage)):
        loop, step = loop_of(node)
        shared = [value for _, value in unlet(step)[0]]
        is_long, is_small = loop.index.interval[1] > _LONG_FOLD, length_of(node).within(0, _FEW)
        # The folds of a few elements become the rows of one tile, and share their work again.
        is_cheap = sum(map(arithmetic, shared)) <= 1 or (is_long and is_small)
        if is_cheap and (is_long or not is_small) and not any(has_array(v.type) for v in shared):
            return loop.name
    return None
