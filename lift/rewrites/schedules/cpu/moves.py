"""Moves that every kind of loop nest makes: sharing out, and settling its folds."""

from __future__ import annotations

import math
from collections.abc import Sequence

from lift.analysis.accesses import SHORT_FOLD, is_loop, nested_steps
from lift.analysis.cost import longest_sum
from lift.analysis.masks import is_uneven
from lift.ir.laws import rounds
from lift.ir.nests import Loop, Nest, loop_of, stays_on_host
from lift.ir.patterns import FOLD, GENERATE_PAR
from lift.ir.primitives import is_call
from lift.ir.terms import Call, Lam, Var, size_of, walk
from lift.rewrites.rules.folds import regroupable
from lift.rewrites.schedules.cursor import Cursor, Part, label, loops_in

TASKS_PER_CORE = 8
_FOLLOWING = 1 / 25
"""The part of the usual grain that is worth sharing out where a team is already at work."""
_MAX_UNROLLED_STEPS = 128
_MAX_UNROLLED_UPDATES = 32
"""Of a tile's own accumulators. With more, LLVM moves loads far ahead, and spills."""


def parallelise(cursor: Cursor, loops: Sequence[Part | Loop], cycles: float) -> None:
    """Share out as many of the outermost loops as it takes to balance the cores."""
    machine, tasks = cursor.machine, 1
    if not cursor.at_top or machine.cores == 1 or all(loop.extent == 1 for loop in loops):
        return
    # Either side of the grain, the other way costs a launch or leaves cores idle.
    grain = grain_at(cursor, loops[0].name)
    alone = cycles / (cycles / machine.cores + grain * (1 - 1 / machine.cores))
    is_worth_it = cycles >= grain
    other = {False: alone} if is_worth_it else {True: 1 / alone}
    if not cursor.decide(loops[0].name, "parallel", is_worth_it, lambda: other):
        return
    for loop in loops:
        if tasks < TASKS_PER_CORE * machine.cores:
            rounds = cursor.fresh(f"{loop.name}_round")
            is_dealt = loop.extent > 2 * machine.cores and cursor.tries(_deal, loop.name, rounds)
            for name in (loop.name, rounds) if is_dealt else (loop.name,):
                cursor.do("parallelise", name, f"work for {machine.cores} cores", optional=True)
            tasks *= loop.extent


def grain_at(cursor: Cursor, loop: str) -> float:
    """The fewest cycles that are worth sharing out.

    Once a time step is partly parallel, far fewer are: a team needs no launch, and one core alone
    would have to fetch the others' data in every step.
    """
    term, step = cursor.term, None
    while not (is_loop(term) and label(term) == loop):
        parent, term = term, next(child for child in term.children if loop in child.names)
        step = term if isinstance(term, Lam) and stays_on_host(parent, term) else step
    follows = step is not None and any(is_call(node, GENERATE_PAR) for node in walk(step))
    return cursor.machine.grain * (_FOLLOWING if follows and cursor.machine.has_team else 1)


def _deal(cursor: Cursor, name: str, rounds: str) -> bool:
    """Deal out a triangle's rows like cards, since a core takes a run of neighbouring tasks."""
    loop, body = loop_of(cursor.loop(name))
    if not is_uneven(loop.index, body):
        return False
    reason = "each core then gets long and short iterations alike"
    cursor.do("split", name, reason, by=cursor.machine.cores, outer=rounds)
    cursor.do("interchange", rounds, reason)
    cursor.settled.update([name, rounds])
    return True


def settle_folds(cursor: Cursor, folds: Sequence[Call], unroll: int = 0, copies: int = 1) -> None:
    """Cut the sums that are too long to be accurate, and unroll folds of up to `unroll` steps."""
    for fold in folds:
        name, count = label(fold), cursor.most_steps(fold)
        step, longest = regroupable(fold, cursor.exact), longest_sum(cursor.machine)
        cursor.settled.add(name)
        steps = nested_steps(fold)
        while step and rounds(step.op, fold.type) and count > longest:
            name = cursor.split(name, longest, "chunk", "a long sum loses accuracy", "partial-fold")
            cursor.settled.add(name)
            count = math.ceil(count / longest)
        most = _MAX_UNROLLED_UPDATES if isinstance(fold.args[1], Var) else _MAX_UNROLLED_STEPS
        is_short = 0 < steps <= unroll and steps * copies <= most
        if is_short and size_of(fold.args[0]).constant:
            cursor.do("unroll", name, "it is short", optional=True)


def settle_body(cursor: Cursor, root: str, copies: int = 1, unroll: int = SHORT_FOLD) -> None:
    """Settle the folds that will run inside a nest's vectors."""
    body = Nest.of(cursor.loop(root)).body
    settle_folds(cursor, [loop for loop in loops_in(body) if loop.op is FOLD], unroll, copies)
