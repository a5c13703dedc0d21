"""Long scans, histograms, and folds whose operator isn't a built-in one, are cut into chunks.

The chunks are work for the cores, and keep float sums short. They are plain loops, which are
scheduled later, like any others. Whatever is not proved associative stays as it is.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from lift.analysis.accesses import has_loop, reads, widest_bytes
from lift.analysis.cost import longest_sum, operations_and_reads
from lift.analysis.locality import is_dense
from lift.ir import patterns as p
from lift.ir.errors import RewriteError
from lift.ir.machine import Machine
from lift.ir.nests import loop_of, vector_obstacle
from lift.ir.primitives import is_call
from lift.ir.semigroups import choice, semigroup
from lift.ir.terms import Binding, Call, Term, Var, unlet, walk
from lift.ir.types import INT, has_array, leaves
from lift.rewrites.decisions import around, either
from lift.rewrites.derivation import Derivation, Site
from lift.rewrites.rules.chunks import maps_over, steps_in
from lift.rewrites.rules.folds import regroupable
from lift.rewrites.runs import has_state, step_of
from lift.rewrites.schedules.cpu.moves import TASKS_PER_CORE
from lift.rewrites.schedules.cursor import Cursor, readers_of, run_once
from lift.rewrites.schedules.reductions import CHUNKING, accurate_chunk, bins, shortest_chunk
from lift.rewrites.strategy import Strategy

_VECTORS_IN_FLIGHT = 8
"""Vectors of accumulators that hide the latency of a step, and leave registers for its operands."""
_MIN_TURNS = 4


@dataclass(frozen=True)
class _Cut:
    loop: Call
    rule: str
    parameter: str
    value: int
    reason: str
    is_parallel: bool = False
    """Whether the loop over the chunks is settled at once, and not left to the scheduler."""


@Strategy
def chunk_reductions(derivation: Derivation) -> Derivation:
    cursor = Cursor(_fuse_pairs(derivation))
    pending = list(cursor.stages())
    scans: list[str] = []
    while pending:
        stage, value = pending.pop()
        if cut := next(_cuts(value, cursor.derivation), None):
            cursor.stage = stage.name
            pending += _make(cursor, cut)
            scans += [stage.name] * (cut.loop is value and cut.loop.op is p.SCAN)
    for name in scans:
        _fuse_epilogue(cursor, name)
    return cursor.derivation


def _fuse_epilogue(cursor: Cursor, scan: str) -> None:
    """A scan whose only reader maps over it is never stored whole. Nothing is computed twice."""
    stages, result = unlet(cursor.derivation.function.body)
    array = next(var for var, _ in stages if var.name == scan)
    readers = readers_of(stages)[array]
    if len(readers) != 1 or array in result.free:
        return
    reader, loop = readers[0], dict(stages)[readers[0]]
    is_plain = maps_over(loop, array) and not has_loop(loop_of(loop)[1])
    if is_plain and cursor.derivation.decide(f"{reader.name}: map-chunks", True, either):
        cursor.stage = reader.name
        with suppress(RewriteError):
            cursor.at("map-chunks", loop, "each chunk is then mapped in the cache", array=scan)


def _make(cursor: Cursor, cut: _Cut) -> list[Binding]:
    """Cut a loop, and give the stages that its own stage has become."""
    usual, others = cut.value, set(cursor.derivation.stages()) - {cursor.stage}
    most = min(2 * usual, (steps_in(cut.loop) or 0) // 2)
    name = f"{cursor.stage}: {cut.rule} {cut.parameter}"
    value = cursor.derivation.decide(name, usual, lambda: around(usual, most, max(2, usual // 2)))
    cursor.at(cut.rule, cut.loop, cut.reason, **{cut.parameter: value})
    if cut.is_parallel:
        parts = next(s for s in cursor.derivation.stages() if s not in others | {cursor.stage})
        reason = "as the lanes of a vector, the chunks would read far apart"
        with suppress(RewriteError):
            cursor.derivation = cursor.derivation.apply(
                "parallelise", Site(parts, at=0), {}, reason
            )
    return [stage for stage in cursor.stages() if stage[0].name not in others]


def _fuse_pairs(derivation: Derivation) -> Derivation:
    """Pairs that only a histogram reads are computed by its chunks, and never stored whole."""
    stages, _ = unlet(derivation.function.body)
    sources = {
        cut.loop.args[-1]
        for _, value in stages
        if any(is_call(node, p.REDUCE_BY_INDEX) for node in walk(value))
        for cut in _cuts(value, derivation)
        if cut.loop.op is p.REDUCE_BY_INDEX and cut.loop in run_once(value)
    }
    if not sources:
        return derivation
    uses = Counter(node for node in walk(derivation.function.body) if isinstance(node, Var))
    loops = (var for var, value in stages if is_call(value, p.GENERATE))
    names = [var.name for var in loops if var in sources and uses[var] == 1]
    if not names:
        return derivation
    return derivation.apply("fuse", Site(), {"arrays": names}, "each chunk computes its own pairs")


def _cuts(stage: Term, derivation: Derivation) -> Iterator[_Cut]:
    """Sizes are looked at first, so that z3 is asked only about the loops that would gain."""
    machine = derivation.machine
    assert machine is not None
    for loop in filter(has_state, walk(stage)):
        count, at_top = steps_in(loop), loop in run_once(stage)
        if not count or not _is_candidate(loop, at_top):
            continue
        shared = _for_the_cores(loop, count, machine) if at_top else None
        short = accurate_chunk(loop, machine)
        ways = _for_vectors(loop, count, machine, at_top)
        group = semigroup(step_of(loop)) if shared or short or ways else None
        if group is None or (derivation.exact and group.rounds):
            continue
        if shared:
            apart = loop is stage and loop.op is p.FOLD and _streams(loop, at_top)
            yield _Cut(loop, CHUNKING[loop.op], "by", shared, "chunks for the cores", apart)
        elif short and group.rounds:
            yield _Cut(loop, CHUNKING[loop.op], "by", short, "a long sum loses accuracy")
        elif ways and (group.commutes or (count <= INT.limits[1] and choice(group.combine))):
            reason = "neighbouring steps can then fill vectors"
            yield _Cut(loop, "fold-lanes", "ways", ways, reason)


def _is_candidate(loop: Call, at_top: bool) -> bool:
    """Don't cut a loop whose state is an array, or a fold that register tiling will handle."""
    if loop.op is p.REDUCE_BY_INDEX:
        return bins(loop) > 0
    if has_array(step_of(loop).type):
        return False
    return loop.op is p.SCAN or (not regroupable(loop, False) and (at_top or _streams(loop, False)))


def _streams(fold: Call, at_top: bool) -> bool:
    """Whether a fold's steps read neighbours, which no other run of the fold reads too."""
    step = step_of(fold)
    index = step.params[1]
    moving = [read for read in reads(step) if read.varies(index)]
    is_own = at_top or all(not read.offset.symbols.isdisjoint(step.free) for read in moving)
    return bool(moving) and is_own and is_dense(moving, index)


def _for_the_cores(loop: Call, count: int, machine: Machine) -> int | None:
    cycles = operations_and_reads(loop)
    if machine.cores == 1 or cycles < 2 * machine.grain:
        return None
    share = count / (TASKS_PER_CORE * machine.cores)
    # A scan's last chunk is padded, and the others' last steps run alone: keep both few.
    # The sums of several chunks, one in each lane, are read again at once. They should stay in the
    # cache, and not lie a power of two apart, where they would compete for its sets.
    cached = longest_sum(machine) // 8
    scanned = min(math.ceil(share), max(2, cached + cached // 128))
    length = scanned if loop.op is p.SCAN else min(int(share), longest_sum(machine))
    if length < shortest_chunk(loop):
        length = min(shortest_chunk(loop), count // machine.cores)
    is_dear = loop.op is p.FOLD and has_loop(step_of(loop).body)
    return length if length >= max(bins(loop), 1 if is_dear else 2) else None


def _for_vectors(loop: Call, count: int, machine: Machine, at_top: bool) -> int | None:
    if loop.op is not p.FOLD:
        return None
    step = step_of(loop)
    vectors = max(1, _VECTORS_IN_FLIGHT // max(2, len(leaves(loop.type))))
    ways = max(2, machine.vector_bytes // widest_bytes(step) * vectors)
    fits = count >= _MIN_TURNS * ways and _streams(loop, at_top)
    return ways if fits and vector_obstacle(step.body) is None else None
