"""What CPUs and GPUs both choose for the arrays that fusion leaves stored: which are computed
before any call, how each lies in memory, and which results share one pass over their input.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from lift.analysis.accesses import SHORT_FOLD, reads
from lift.analysis.contractions import reuses
from lift.analysis.cost import fits_cache
from lift.analysis.locality import step_stride
from lift.ir.errors import RewriteError
from lift.ir.machine import Machine
from lift.ir.nests import Loop, Nest, loop_of
from lift.ir.patterns import FOLD, GENERATE, SCAN, length_of
from lift.ir.primitives import is_call
from lift.ir.sizes import Symbol, size
from lift.ir.terms import Term, Var, unlet, walk
from lift.ir.types import byte_size, has_array
from lift.rewrites.decisions import either
from lift.rewrites.derivation import Derivation, Site
from lift.rewrites.rules.loops import is_generate
from lift.rewrites.schedules.cursor import Cursor
from lift.rewrites.strategy import Strategy

_MAX_GROUP = 8


def _ahead(derivation: Derivation, into_weights: bool) -> Derivation:
    """Take the work on bound inputs alone out of the stages that each call runs."""
    cursor = Cursor(derivation)
    for stage, value in cursor.stages():
        known = sorted(v.name for v in value.free if isinstance(v, Var) and v in cursor.constants)
        if known and is_generate(value) and stage not in cursor.constants:
            cursor.stage, loop = stage.name, loop_of(value)[0].name
            reason = "they are bound, so this is done once"
            is_layer = into_weights and any(is_call(node, FOLD) for node in walk(value))
            rule = "fold-constants" if is_layer else "precompute"
            cursor.do(rule, loop, reason, optional=True, arrays=known)
    return cursor.derivation


precompute = Strategy(lambda derivation: _ahead(derivation, into_weights=False))
"""This changes no value."""
fold_constants = Strategy(lambda derivation: _ahead(derivation, into_weights=True))
"""For weights that are about to be converted, and so are rounded anyway."""


@Strategy
def choose_layouts(derivation: Derivation) -> Derivation:
    """Store each array with its dimensions in the order of those that it is made from.

    A pass over the columns of an image, written between two `Transpose`s, then runs along its rows.
    """
    stages, result = unlet(derivation.function.body)
    depths: dict[Var, list[int]] = {}
    """For each stage that changes, where each of its dimensions comes to lie."""
    kept = {*result.free, *(array for _, value in stages for array in _taken_by_rows(value))}
    for var, value in stages:
        nest = Nest.of(value, [GENERATE])
        order = source_order(nest, depths) if var not in kept else None
        differs = order and order != list(nest.loops)
        if order and differs and derivation.decide(f"{var.name}: as its input lies", True, either):
            site, names = Site(var.name, nest.loops[0].name), [loop.name for loop in order]
            reason = "it is then stored the way that its input lies"
            with suppress(RewriteError):
                derivation = derivation.apply("interchange", site, {"order": names}, reason)
                depths[var] = [order.index(loop) for loop in nest.loops]
    return derivation.apply("index-form", Site(), {}) if depths else derivation


def _taken_by_rows(stage: Term) -> Iterator[Var]:
    """The arrays along whose rows a stage makes several passes, as a softmax does.

    A plain nest can follow any layout, and so can scans, but these loops can't change places.
    """
    nest = Nest.of(stage, [GENERATE])
    if nest.loops and has_array(nest.body.type) and not any(is_call(n, SCAN) for n in walk(stage)):
        yield from (read.array for read in reads(nest.body) if step_stride(read) == 1)


def source_order(nest: Nest, depths: dict[Var, list[int]]) -> list[Loop] | None:
    """A nest's loops, by the dimension of its largest input that each runs along."""
    largest = max(reads(nest.body), key=lambda read: byte_size(read.array.type), default=None)
    if largest is None or len(nest.loops) < 2 or has_array(nest.body.type):
        return None
    where = depths.get(largest.array, [])
    places = {}
    for loop in nest.loops:
        found = [k for k, index in enumerate(largest.indices) if loop.index in index.symbols]
        if len(found) != 1 or reuses(nest.body, loop.index):
            return None
        places[loop] = where[found[0]] if found[0] < len(where) else found[0]
    is_clear = len(set(places.values())) == len(places)
    return sorted(nest.loops, key=places.__getitem__) if is_clear else None


def result_groups(cursor: Cursor, suits: Callable[[Term], bool]) -> list[dict[str, Term]]:
    """Groups of two or more stages of one length, which no other stage reads, and that read
    the same large array."""
    stages = cursor.stages()
    read = frozenset().union(*(value.free for _, value in stages))
    groups: list[tuple[dict[str, Term], object, set[Symbol]]] = []
    for var, value in stages:
        if var in read or not suits(value) or cursor.is_constant(value):
            continue
        large = {v for v in value.free if isinstance(v, Var) and is_large(v, cursor.machine)}
        for members, length, shared in groups:
            if length == length_of(value) and shared & large and len(members) < _MAX_GROUP:
                members[var.name] = value
                break
        else:
            groups.append(({var.name: value}, length_of(value), set(large)))
    return [members for members, _, _ in groups if len(members) > 1]


def merge(cursor: Cursor, results: list[str], **parameters: int) -> None:
    """Horizontal fusion: one loop computes several results."""
    reason = "they read the same array, which then comes from memory once"
    cursor.do("merge", None, reason, False, arrays=results, **parameters)


def is_large(array: Var, machine: Machine) -> bool:
    return not fits_cache(byte_size(array.type), machine)


def go_by_pixels(stages: Sequence[Term], block: int) -> bool:
    """Whether stages have equal rows of whole blocks, and read only a few elements at [i][j]."""
    nests = [Nest.of(stage, [GENERATE]) for stage in stages]
    if any(nest.layouts or len(nest.loops) < 2 for nest in nests):
        return False
    widths = {nest.loops[1].index.extent for nest in nests}
    width = widths.pop()
    if widths or width is None or not width.constant or width.constant % block:
        return False
    return all(
        read.indices[:2] == tuple(size(loop.index) for loop in nest.loops[:2])
        and read.trips <= SHORT_FOLD
        and all(loop.extent <= SHORT_FOLD for loop in nest.loops[2:])
        for nest in nests
        for read in reads(nest.body)
    )
