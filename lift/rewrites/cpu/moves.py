"""Moves that every kind of loop nest makes: sharing out, reordering, and settling its folds."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from lift.ir.laws import rounds
from lift.ir.machine import Machine
from lift.ir.nests import Loop, Nest
from lift.ir.patterns import FOLD
from lift.ir.terms import Call, Var, size_of
from lift.rewrites.cpu.cursor import Cursor, label, loops_in
from lift.rewrites.cpu.work import SHORT_FOLD, trip_count
from lift.rewrites.rules.folds import regroupable

TASKS_PER_CORE = 8
_MAX_UNROLLED_STEPS = 128
_MAX_UNROLLED_UPDATES = 32
"""Of a tile's own accumulators. With more, LLVM moves loads far ahead, and spills."""


@dataclass(frozen=True)
class Part:
    """A loop, and the index of the original nest that it is all or part of."""

    name: str
    extent: int
    index: Var

    @staticmethod
    def of(loop: Loop) -> Part:
        return Part(loop.name, loop.extent, loop.index)

    def split(self, cursor: Cursor, by: int, role: str, reason: str) -> tuple[Part, Part]:
        outer = cursor.split(self.name, by, role, reason)
        return Part(outer, math.ceil(self.extent / by), self.index), Part(self.name, by, self.index)


def reorder(cursor: Cursor, order: Sequence[Part], reason: str) -> None:
    """Put all the loops of a nest in this order, which settles them."""
    names = [part.name for part in order]
    cursor.settled.update(names)
    root = cursor.first_loop(names)
    if names != [loop.name for loop in Nest.of(root).loops]:
        cursor.do("interchange", label(root), reason, order=names)


def longest_sum(machine: Machine) -> int:
    """The most floats that one accumulator adds up; a longer sum is added up in chunks."""
    return min(16384, machine.l2_bytes // 16)


def parallelise(cursor: Cursor, loops: Sequence[Part], cycles: float) -> None:
    """Share out as many of the outermost loops as it takes to balance the cores."""
    machine, tasks = cursor.machine, 1
    if machine.cores == 1 or cycles < machine.grain or all(loop.extent == 1 for loop in loops):
        return
    for loop in loops:
        if tasks < TASKS_PER_CORE * machine.cores:
            cursor.do("parallelise", loop.name, f"work for {machine.cores} cores")
            tasks *= loop.extent


def settle_folds(
    cursor: Cursor, folds: Sequence[Call], unroll: bool = False, copies: int = 1
) -> None:
    """Cut the sums that are too long to be accurate, and unroll the short folds if asked."""
    for fold in folds:
        name, count = label(fold), trip_count(fold)
        step, longest = regroupable(fold, cursor.exact), longest_sum(cursor.machine)
        cursor.settled.add(name)
        steps = math.prod(trip_count(loop) for loop in loops_in(fold))
        while step and rounds(step.op, fold.type) and count > longest:
            name = cursor.split(name, longest, "chunk", "a long sum loses accuracy", "partial-fold")
            cursor.settled.add(name)
            count = math.ceil(count / longest)
        most = _MAX_UNROLLED_UPDATES if isinstance(fold.args[1], Var) else _MAX_UNROLLED_STEPS
        is_short = 0 < steps <= SHORT_FOLD and steps * copies <= most
        if unroll and is_short and size_of(fold.args[0]).constant:
            cursor.do("unroll", name, "it is short", optional=True)


def settle_body(cursor: Cursor, root: str, copies: int = 1) -> None:
    """Settle the folds that will run inside a nest's vectors."""
    body = Nest.of(cursor.loop(root)).body
    settle_folds(cursor, [loop for loop in loops_in(body) if loop.op is FOLD], True, copies)
