"""Which loops look, now and then, whether the host wants the kernel to stop.

The host asks for that through the module's `fault`. Only a loop that may run for long looks, and a
counted one looks between strips of iterations, so that its body stays as it was.
"""

from __future__ import annotations

import math

from lift.codegen import loops as ir
from lift.codegen.effort import Loop, count, most_trips

_LONG = 2**28
"""The operations that may pass with no look. They take some tenths of a second."""
_LONG_GRID = 2**34
"""Likewise for a whole grid. It is more, since on a CPU a look keeps work-items out of vectors."""
_STRIP = 2**16
"""The operations in a strip."""
_VARYING_LENGTH = 2**20
"""What a loop over a size that varies counts as. By its limit, every such loop would be long."""

Polls = dict[ir.Statement, int]
"""For each loop that looks: the iterations from one look to the next."""


def polls_in(statements: ir.Block, sizes_vary: bool) -> Polls:
    """A long grid looks as each work-item starts. A work-group's loops never look, since all its
    work-items would have to leave at the same barrier.
    """
    polls: Polls = {}
    groups = (grid for grid in ir.find(ir.Grid, statements) if grid.kind == "group")
    in_groups = {node for grid in groups for node in grid.inside}

    def unwatched(loop: Loop, each: float) -> float:
        """At most how many operations it does with no look."""
        if isinstance(loop, ir.While) and loop in in_groups:
            return each
        trips = most_trips(loop, _VARYING_LENGTH if sizes_vary else math.inf)
        total = trips and trips * max(1, each)
        if isinstance(loop, ir.Grid):
            if _LONG_GRID < total < math.inf and ir.is_launch(loop):
                polls[loop] = 1
        elif total > _LONG and loop not in in_groups:
            strip = 2 ** max(0, int(math.log2(_STRIP / max(1, each))))
            polls[loop] = strip if isinstance(loop, ir.For) else 1
            return 1
        return total

    count(statements, unwatched)
    return polls
