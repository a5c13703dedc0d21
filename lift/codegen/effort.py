"""How many operations some loop IR does: for given bounds, or in terms of the sizes that vary.

What is decided from this is coarse, such as whether a wait is long. Strategies ask `analysis/`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from typing import Any

from lift.codegen import loops as ir
from lift.ir.machine import Machine
from lift.ir.scalars import DIV, OPERATIONS
from lift.ir.sizes import Size, Symbol, maximum, minimum, size
from lift.ir.varying import LARGEST

_SLOW_COST = 32
"""What a division counts as, and any operation that costs more."""
_SEQUENTIAL_LENGTH = 2**10
"""What a varying loop that the strategy has left sequential most likely is, at most."""
_OPERATIONS_PER_CYCLE = 4
"""Loads and broadcasts count as operations, and run beside the arithmetic."""

Loop = ir.For | ir.While | ir.Grid


def count(node: object, repeated: Callable[[Loop, Any], Any]) -> Any:
    """`repeated` gives those of a loop from those of one trip. Both branches of an `if` count."""
    if isinstance(node, tuple):
        return sum(count(part, repeated) for part in node)
    if not isinstance(node, ir.Node):
        return 0
    inner = count(tuple(part for _, part in ir.parts(node)), repeated)
    if isinstance(node, Loop):
        return repeated(node, inner)
    if isinstance(node, ir.Op) and node.name in OPERATIONS:
        return inner + (_SLOW_COST if OPERATIONS[node.name].cost >= DIV.cost else 1)
    return inner + isinstance(node, ir.Op | ir.Load | ir.Store)


def most_trips(loop: Loop, varying: float) -> float:
    """A loop whose length isn't a constant is taken to make no more than `varying`."""
    if isinstance(loop, ir.Grid):
        return math.prod(loop.extents)
    if not (isinstance(loop, ir.For) and isinstance(loop.stop, ir.Index)):
        return math.inf
    most = max(0, loop.stop.size.interval[1])
    return min(most, varying) if loop.stop.size.constant is None else most


def operations_in(statements: ir.Block, sizes_vary: bool) -> float:
    """About how many operations some sequential statements do, at most."""
    varying = _SEQUENTIAL_LENGTH if sizes_vary else math.inf

    def repeated(loop: Loop, each: float) -> float:
        return (trips := most_trips(loop, varying)) and trips * max(1, each)

    return float(count(statements, repeated))


def is_worth_sharing(body: ir.Block, sizes: Collection[Symbol], machine: Machine) -> Size:
    """1 for the calls in which some parallel loop repays starting the other cores, and else 0."""
    enough = machine.grain * _OPERATIONS_PER_CYCLE

    def repeated(loop: Loop, each: Size | int) -> Size:
        """A length that rises or falls with the loops around it counts with its most."""
        if not isinstance(loop, ir.For) or (trips := loop.symbol.extent) is None:
            return size(enough)
        others = trips.symbols.difference(sizes)
        ends = (trips.substitute(dict.fromkeys(others, size(end))) for end in (0, LARGEST))
        return maximum(maximum(*ends), size(0)) * each

    loops = (count(loop, repeated) // enough for loop in ir.parallel_loops(body))
    return minimum(sum(loops, size(0)), size(1))
