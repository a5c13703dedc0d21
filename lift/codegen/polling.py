"""Which loops look, now and then, whether the host wants the kernel to stop.

The host asks for that through the module's `fault`. Only a loop that may run for long looks, and a
counted one looks between strips of iterations, so that its body stays as it was.
"""

from __future__ import annotations

import math

from lift.codegen import loops as ir
from lift.ir.scalars import DIV, OPERATIONS

_LONG = 2**28
"""The operations that may pass with no look. They take some tenths of a second."""
_LONG_GRID = 2**34
"""Likewise for a whole grid. It is more, since on a CPU a look keeps work-items out of vectors."""
_STRIP = 2**16
"""The operations in a strip."""
_VARYING_LENGTH = 2**20
"""What a loop over a size that varies counts as. By its limit, every such loop would be long."""
_SEQUENTIAL_LENGTH = 2**10
"""What one that the strategy has left sequential most likely is, at most."""
_SLOW_COST = 32
"""What a division counts as, and any operation that costs more."""

Polls = dict[ir.Statement, int]
"""For each loop that looks: the iterations from one look to the next."""


def polls_in(statements: ir.Block, sizes_vary: bool) -> Polls:
    """A long grid looks as each work-item starts. A work-group's loops never look, since all its
    work-items would have to leave at the same barrier.
    """
    polls: Polls = {}
    _count(statements, _VARYING_LENGTH if sizes_vary else math.inf, polls, may_look=True)
    return polls


def operations_in(statements: ir.Block, sizes_vary: bool) -> float:
    """About how many operations some sequential statements do, at most."""
    if ir.find(ir.While, statements):
        return math.inf
    return _count(statements, _SEQUENTIAL_LENGTH if sizes_vary else math.inf, {}, may_look=False)


def _count(statements: ir.Block, varying: float, polls: Polls, may_look: bool) -> float:
    def work(node: object, may_look: bool) -> float:
        """At most how many operations it does with no look."""
        match node:
            case tuple():
                return sum(work(part, may_look) for part in node)
            case ir.Grid(kind):
                total = math.prod(node.extents) * work(node.body, may_look and kind != "group")
                if _LONG_GRID < total < math.inf and ir.is_launch(node):
                    polls[node] = 1
                return total
            case ir.While() if may_look:
                work((node.prepare, node.body), may_look)
                polls[node] = 1
                return 1
            case ir.For(_, stop, body):
                each = max(1, work(body, may_look))
                if (total := each * _trips(stop, varying)) <= _LONG or not may_look:
                    return total
                polls[node] = 2 ** max(0, int(math.log2(_STRIP / each)))
                return 1
            case ir.Op(name, args):
                is_slow = name in OPERATIONS and OPERATIONS[name].cost >= DIV.cost
                return (_SLOW_COST if is_slow else 1) + work(args, may_look)
            case ir.Node():
                parts = tuple(part for _, part in ir.parts(node))
                return isinstance(node, ir.Load | ir.Store) + work(parts, may_look)
        return 0

    return work(statements, may_look)


def _trips(stop: ir.Expr, varying: float) -> float:
    if not isinstance(stop, ir.Index):
        return math.inf
    most = max(0, stop.size.interval[1])
    return min(most, varying) if stop.size.constant is None else most
