"""A loop that an estimate has open, and the time that it takes once its work is known.

That is the slowest of three things, which overlap: issuing its instructions, waiting for the
results that they depend on, and moving its data.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from lift.analysis.cost import Work, overlapped
from lift.ir.machine import Machine
from lift.ir.primitives import Primitive
from lift.ir.sizes import Symbol


@dataclass(eq=False, slots=True)
class Operand:
    """A scalar, or a vector of them, in a register."""

    loops: int = 0
    """The `bit` of each open loop along which it changes."""
    delays: Mapping[Hashable, float] = field(default_factory=dict)
    """How many cycles it comes after each fold's state, and after the start of a loop's body."""


CONSTANT = Operand()


def after(operands: Iterable[Operand], cycles: float = 0) -> Operand:
    """A value that is ready so long after the last of some others."""
    loops = 0
    delays: dict[Hashable, float] = {}
    for operand in operands:
        loops |= operand.loops
        for source, delay in operand.delays.items():
            if delay + cycles >= delays.get(source, 0):
                delays[source] = delay + cycles
    return Operand(loops, delays)


class Time(NamedTuple):
    """Of all the runs of a loop."""

    cycles: float
    busy: float
    fetching: float
    """The cycles that it would take if it only computed, and if it only moved its data."""
    instructions: float
    is_plain_fold: bool


@dataclass(eq=False, slots=True)
class Level:
    """A branch counts as a loop that makes less than one trip."""

    index: Symbol
    kind: Primitive
    bit: int
    """Two to the power of its depth."""
    trips: float
    own_turns: float
    """The trips that run one after another."""
    turns: float
    """The same for all of its runs together."""
    is_rolled: bool
    """Whether it is still a loop in the generated code. Only such a loop has work of its own."""
    work: Work = field(default_factory=Work)
    inner: list[Time] = field(default_factory=list)
    fetching: float = 0
    stalls: float = 0
    """The cycles of the traffic that overlaps its work, and of the traffic that it waits for."""
    path: float = 0
    carried: float = 0
    """The cycles of its body's longest chain of instructions, and of that from step to step."""
    widest: int = 1
    """The bytes of its widest scalar."""
    known: dict[Hashable, Operand] = field(default_factory=dict)
    touched: dict[Hashable, float] = field(default_factory=dict)
    """The values that this trip has computed, and how much it has used of each part of an array."""

    def result(self, operands: Iterable[Operand], delay: float) -> Operand:
        """Of an instruction in its body."""
        result = after([Operand(0, {self: 0}), *operands], delay)
        self.path = max(self.path, result.delays[self])
        return result

    def time(self, machine: Machine, may_vectorise: bool = False) -> Time:
        inner, fetching, lanes = sum(each.cycles for each in self.inner), self.fetching, 1
        # A C compiler vectorises an innermost loop, or one around a fold, if nothing is left over.
        if may_vectorise and [each.is_plain_fold for each in self.inner] in ([], [True]):
            lanes = math.gcd(machine.vector_bytes // self.widest, int(self.trips))
            inner = sum(each.busy for each in self.inner)
            fetching += sum(each.fetching for each in self.inner)
        instructions = self.work.instructions + sum(each.instructions for each in self.inner)
        issuing = (inner + self.work.cycles(machine)) / lanes
        waiting = self.carried
        if not machine.gpu:
            each, window = instructions / self.turns, machine.rates.window
            steps = self.carried * _exposed(each * self.own_turns, window)
            waiting = max(steps, self.path * _exposed(each, window) / lanes)
        busy = max(issuing, self.turns * waiting)
        is_plain_fold = self.carried > 0 and not (self.inner or self.work.stores)
        cycles = overlapped(busy + self.stalls, fetching)
        return Time(cycles, busy, fetching + self.stalls, instructions / lanes, is_plain_fold)


def _exposed(instructions: float, window: float) -> float:
    """The part of a chain's time that the next doesn't overlap. A core looks ahead to start it."""
    return instructions / (instructions + window)
