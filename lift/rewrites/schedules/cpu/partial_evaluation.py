"""Work that follows from indices alone is done ahead: by the compiler, or once, into a table."""

from __future__ import annotations

from collections.abc import Iterator

from lift.analysis.accesses import frequency, is_long_fold
from lift.analysis.cost import Work, arithmetic
from lift.ir.machine import Machine
from lift.ir.patterns import GENERATE
from lift.ir.primitives import IN_RANGE, is_call
from lift.ir.scalars import DIV, MOD
from lift.ir.terms import Call, Term, walk
from lift.ir.types import INT, has_array
from lift.rewrites.decisions import either
from lift.rewrites.derivation import Derivation, Site
from lift.rewrites.rules.bit_tables import by_tables, is_short_on_integers
from lift.rewrites.rules.folds import regroupable
from lift.rewrites.rules.tabulation import repeated_in
from lift.rewrites.rules.unrolling import has_steps, written_out
from lift.rewrites.runs import step_of, steps_of
from lift.rewrites.schedules.cursor import Cursor, label, run_once
from lift.rewrites.strategy import Strategy

_WORTH_COMPILING = 1 / 4
"""Written-out steps take longer to compile, so they must save this part of what time is left."""
_SLICE = 4


@Strategy
def specialise_steps(derivation: Derivation) -> Derivation:
    """Run at compile time what is known of short loops: their strides, or all of their bits."""
    cursor = Cursor(derivation)
    for stage, _ in cursor.stages():
        cursor.stage = stage.name
        for fold in filter(is_long_fold, run_once(cursor.term)):
            cursor.tries(_slice, fold)
        while any(cursor.tries(_specialise, *each) for each in _loops(cursor.term)):
            pass
    is_changed = cursor.derivation is not derivation
    return cursor.derivation.apply("index-form", Site(), {}) if is_changed else derivation


def _loops(term: Term, runs: float = 1, apart: float = 1) -> Iterator[tuple[Call, float, float]]:
    """The loops with a state, inner ones first; how often each runs; and how many of those runs
    are independent."""
    for child in term.children if term.names else ():
        each = frequency(term, child)
        yield from _loops(child, runs * each, apart * each if is_call(term, GENERATE) else apart)
    if has_steps(term) and runs > 0:
        yield term, runs, apart


def _specialise(cursor: Cursor, loop: Call, runs: float, apart: float) -> bool:
    if has_array(loop.type):
        return _write_out(cursor, loop, runs)
    return is_short_on_integers(loop) and _look_up(cursor, loop, runs, apart)


def _write_out(cursor: Cursor, loop: Call, runs: float) -> bool:
    """Write out the passes over an array, if that turns their gathers into index arithmetic."""
    machine = cursor.machine
    if not (each := _gathers(step_of(loop))):
        return False
    steps, count = written_out(loop)
    saved = Work(gathers=each * count - _gathers(steps)).cycles(machine)
    left = _cycles(steps, machine.lanes, machine)
    pays = saved >= max(machine.grain / runs, left * _WORTH_COMPILING)
    if not (saved > 0 and cursor.decide(loop.op.name, "specialise", pays, either)):
        return False
    cursor.at("specialise-steps", loop, "each step's strides are then constants")
    return True


def _look_up(cursor: Cursor, loop: Call, runs: float, apart: float) -> bool:
    machine = cursor.machine
    lanes = max(1, min(apart, machine.lanes))
    if runs * (before := _cycles(loop, lanes, machine)) < machine.grain:
        return False
    pays = _cycles(by_tables(loop), lanes, machine) < before
    if not cursor.decide(loop.op.name, "bit tables", pays, either):
        return False
    cursor.at("bit-tables", loop, "a byte's steps are then one read")
    return True


def _slice(cursor: Cursor, fold: Call) -> bool:
    """A long fold of table look-ups waits for each. If a few steps together are one short loop with
    tables, their look-ups don't wait for one another. One that may be regrouped does better in
    vectors and on several cores."""
    name, count = label(fold), steps_of(fold).constant
    has_bits = any(map(is_short_on_integers, walk(step_of(fold))))
    if not (count and has_bits and arithmetic(fold) >= cursor.machine.grain):
        return False
    if name in cursor.varying_loops or regroupable(fold, cursor.exact):
        return False
    if not cursor.decide(name, "slice", True, either):
        return False
    reason = f"the look-ups of {_SLICE} steps then overlap"
    if rest := count % _SLICE:
        cursor.do("peel-fold", name, reason, first=count - rest, rest=cursor.fresh(f"{name}_rest"))
    cursor.split(name, _SLICE, "slice", reason)
    cursor.do("bit-tables", name, reason)
    return True


def _cycles(term: Term, lanes: float, machine: Machine) -> float:
    """In a vector, each lane of a gather's index must first be taken out, as for a scatter."""
    gathers = _gathers(term)
    work = Work(arithmetic(term) / lanes, gathers=gathers, scatters=gathers * (lanes > 1))
    return work.cycles(machine)


def _gathers(term: Term) -> float:
    """The checked indices and the divisions of `Int`s in one run, which go lane by lane."""
    own = is_call(term, IN_RANGE, DIV, MOD) and term.type == INT
    # An inner loop may be shorter in some steps than in others, which saves nothing.
    is_fixed = not (has_steps(term) and term.args[0].free)
    return own + sum((frequency(term, c) if is_fixed else 1) * _gathers(c) for c in term.children)


@Strategy
def tabulate(derivation: Derivation) -> Derivation:
    """Store the elementary functions that a stage repeats, if that repays another kernel."""
    cursor = Cursor(derivation)
    for stage, _ in cursor.stages():
        cursor.stage = stage.name
        # What is made of one table's entries may have a table of its own.
        while cursor.tries(_tabulate):
            pass
    return cursor.derivation


def _tabulate(cursor: Cursor) -> bool:
    machine, found = cursor.machine, repeated_in(cursor.term)
    saved = sum((each.runs - each.entries) * arithmetic(each.term) for each in found)
    pays = Work(saved / machine.lanes).cycles(machine) > machine.rates.launch
    if not (found and cursor.decide("functions", "tabulate", pays, either)):
        return False
    cursor.at("tabulate", cursor.term, "its loops would compute each entry many times")
    return True
