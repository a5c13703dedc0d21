"""The cost model: what code does is counted as `Work`, which a machine prices in cycles.

A strategy counts the work of each candidate that it could schedule. `estimate.py` counts that of a
program that is scheduled already. Neither has any rates of its own: those are all in `Rates`.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from lift.analysis.accesses import frequency, reads, widest_bytes
from lift.ir import patterns as p
from lift.ir.machine import Machine
from lift.ir.nests import VECTOR_WIDTHS
from lift.ir.primitives import is_call, literal_value
from lift.ir.scalars import ADD, DIV, MUL
from lift.ir.sizes import Operation, Symbol
from lift.ir.terms import Call, Lam, Term, unlet

_EXPOSED = 1 / 8
"""The part of the loads' time that a CPU fails to hide behind its arithmetic."""
_TRANSPOSING = 2 / 3
"""The work of transposing squares in registers, as a part of that of gathering their elements."""
_SHUFFLING = 2
"""In multiply-adds. A core has half as many units that move lanes."""
_DIVIDING = 3
"""The instructions that divide an index by a constant."""
ADDRESSING = 8
"""The instructions that find where a tile starts, or one of its rows if that takes `/` and `%`."""
SLACK = 9 / 8
"""With only just enough accumulators to hide the latency, each late load is a stall."""
COLD_STEPS = 0.1
"""What a product loses if its steps don't run along the rows of the operand that lanes share."""


@dataclass(slots=True)
class Work:
    """What one core does in a stretch of code whose parts can overlap, such as a loop's body.

    The counts are of instructions, so an operation on a whole vector counts once. For stretches
    that run one after another, add up their cycles.
    """

    operations: float = 0
    """In multiply-adds, as a primitive's `cost` is."""
    chain: float = 0
    """The additions of floats in the longest run where each waits for the one before."""
    loads: float = 0
    """Of a scalar, which may then fill all the lanes of a vector."""
    vector_loads: float = 0
    gathers: float = 0
    """The lanes that are loaded one at a time, since they aren't neighbours."""
    stores: float = 0
    scatters: float = 0
    """Likewise, the lanes that are stored one at a time."""
    indexing: float = 0
    """The instructions that count loops and work out addresses."""
    l2_bytes: float = 0
    l3_bytes: float = 0
    memory_bytes: float = 0
    """The bytes that come from, or go to, each level beyond the first cache."""

    @property
    def instructions(self) -> float:
        loads = self.loads + self.vector_loads + self.gathers
        return self.operations + loads + self.stores + self.scatters + self.indexing

    def load_vectors(self, count: float, lanes: int, run: float = math.inf) -> None:
        """Count the loads of some vectors, of which `run` lanes at a time are neighbours.

        A vector that passes the end of a run goes lane by lane, and divides to find each.
        """
        broken = min(1, lanes / run) if run > 1 else 1
        self.vector_loads += count * (run > 1)
        self.gathers += count * lanes * broken
        self.indexing += count * lanes * broken * _DIVIDING * (run > 1)

    def shuffle(self, count: float, stride: float) -> None:
        """Count what picks some vectors' lanes from `stride` whole ones each, or spreads them."""
        self.operations += count * abs(stride) * _SHUFFLING

    def cycles(self, machine: Machine) -> float:
        rates = machine.rates
        arithmetic, waiting = self.operations * rates.operation, self.chain * rates.latency
        loading = (
            self.loads * rates.load
            + self.vector_loads * rates.vector_load
            + self.gathers * rates.gather
        )
        rest = (
            self.stores * rates.store
            + self.scatters * rates.scatter
            + self.indexing * rates.indexing
        )
        traffic = (
            self.l2_bytes / rates.l2_bandwidth
            + self.l3_bytes / rates.l3_bandwidth
            + self.memory_bytes / rates.memory_bandwidth
        )
        if machine.gpu:
            # A work-item runs its instructions in order.
            return max(arithmetic + loading, waiting) + rest + traffic
        # A core has separate units for arithmetic and for loads, and the busier sets the pace.
        # A gather keeps both busy, since it inserts each lane.
        exposed = (loading + min(arithmetic, self.gathers * rates.gather)) * _EXPOSED
        return overlapped(max(arithmetic, loading, waiting) + exposed + rest, traffic)


def overlapped(computing: float, fetching: float) -> float:
    """The cycles of code whose data arrives while it runs. Neither quite hides the other."""
    return math.cbrt(computing * computing * computing + fetching * fetching * fetching)


def packing(run: float, lanes: int, machine: Machine) -> float:
    """The cycles to copy an element into a panel, from where `run` at a time are neighbours.

    A `run` of 0 is for a panel that isn't written in vectors either.
    """
    if run == 0:
        return machine.rates.scatter
    if run == 1:
        return Work(gathers=lanes * _TRANSPOSING, stores=1).cycles(machine) / lanes
    work = Work(stores=1)
    work.load_vectors(1, lanes, run)
    return work.cycles(machine) / lanes


def vector_widths(term: Term, machine: Machine) -> list[int]:
    """The numbers of lanes, from 1 up, with which a term's widest scalars fit in a register."""
    most = machine.vector_bytes // widest_bytes(term)
    return [1, *(width for width in VECTOR_WIDTHS if width <= most)]


def fits_cache(array_bytes: float, machine: Machine) -> bool:
    """Whether an array stays in a core's own cache, beside whatever else the core reads."""
    return array_bytes <= machine.l2_bytes // 2


def round_trip(array_bytes: float, machine: Machine) -> Work:
    """Writing an array and reading it back, through the nearest level of memory that holds it."""
    if fits_cache(array_bytes, machine):
        return Work()
    if array_bytes <= machine.l3_bytes:
        return Work(l3_bytes=2 * array_bytes)
    return Work(memory_bytes=2 * array_bytes)


def index_cost(operation: Operation) -> float:
    """Of a clamp or a division. A core does two simple steps on integers for each multiply-add."""
    if operation.operator not in "/%":
        return 1
    if (divisor := operation.right.constant) is None:
        return DIV.cost
    return (1 if divisor.bit_count() == 1 else _DIVIDING) / 2


def longest_sum(machine: Machine) -> int:
    """The most floats that one accumulator adds up; a longer sum is added up in chunks."""
    return min(16384, machine.l2_bytes // 16)


def longest_chunk(machine: Machine) -> int:
    """The most steps in a core's share of a fold. A sum that stays longer is cascaded."""
    return 4 * longest_sum(machine)


def arithmetic(term: Term, varying: frozenset[Symbol] | None = None) -> float:
    """The multiply-adds in one run of a term, where a product that is added is free.

    With `varying`, only those that depend on these variables count.
    """
    if varying is not None and varying.isdisjoint(term.free):
        return 0
    own: float = own_cost(term) if isinstance(term, Call) else 0
    for var, value in unlet(term)[0] if varying else ():
        varying = varying | {var} if varying and varying & value.free else varying
    for child in term.children:
        if isinstance(child, Lam):
            # A step costs at least one operation, and its state changes with whatever it reads.
            states = [param for param in child.params if param.extent is None]
            each = max(1, arithmetic(child.body, varying and varying.union(states)))
        else:
            each = arithmetic(child, varying)
        own += frequency(term, child) * each
    return own


def own_cost(call: Call) -> int:
    """In multiply-adds, without its operands."""
    return call.op.cost - (call.op is ADD and any(map(_comes_free, call.args)))


def _comes_free(operand: Term) -> bool:
    """A product joins its addition, and a sum from 0 can go on from the other operand instead."""
    return is_call(operand, MUL) or (
        is_call(operand, p.FOLD) and literal_value(operand.args[1]) == 0
    )


def operations_and_reads(term: Term) -> float:
    """A rough size of a term's work, for comparing it with the work of launching or of others."""
    return arithmetic(term) + sum(read.trips for read in reads(term))
