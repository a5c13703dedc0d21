"""Whether a call has enough work for several cores, as a function of the sizes that vary."""

from __future__ import annotations

import math
from collections.abc import Collection

from lift.codegen import loops as ir
from lift.codegen.polling import operations_in
from lift.ir.machine import Machine
from lift.ir.sizes import Size, Symbol, maximum, minimum, size
from lift.ir.varying import LARGEST

_OPERATIONS_PER_CYCLE = 4
"""Loads and broadcasts count as operations, and run beside the arithmetic."""


def is_worth_sharing(body: ir.Block, sizes: Collection[Symbol], machine: Machine) -> Size:
    """1 for the calls in which some parallel loop repays starting the other cores, and else 0."""
    enough = machine.grain * _OPERATIONS_PER_CYCLE

    def trips(count: Size | None) -> Size:
        """The most, for a count that rises or falls with the loops around it."""
        if count is None:
            return size(enough)
        others = count.symbols.difference(sizes)
        ends = (count.substitute(dict.fromkeys(others, size(end))) for end in (0, LARGEST))
        return maximum(maximum(*ends), size(0))

    def work(block: ir.Block) -> Size:
        total = size(0)
        for statement in block:
            match statement:
                case ir.For(index, _, inside):
                    total += trips(index.extent) * work(inside)
                case ir.If(_, then, otherwise):
                    total += maximum(work(then), work(otherwise))
                case _:
                    total += math.ceil(min(operations_in((statement,), True), enough))
        return total

    loops = (work((loop,)) // enough for loop in ir.parallel_loops(body))
    return minimum(sum(loops, size(0)), size(1))
