"""A long loop whose accumulators fill most of a CPU's registers becomes a function of its own.

A compiler gives out the registers of a whole function at once. In a kernel with ragged edges, that
of PoCL 3.0 often spills accumulators at every step, which halves the speed.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from lift.codegen import loops as ir
from lift.codegen.effort import operations_in
from lift.codegen.module import Piece
from lift.codegen.polling import polls_in
from lift.ir.sizes import size
from lift.ir.types import Scalar

_OPERATIONS_PER_ACCUMULATOR = 150
"""With fewer, the call and the accumulators' way back through memory cost more than they insure."""


def with_microkernels(piece: Piece, registers: int, sizes_vary: bool) -> Piece:
    def outlined(block: ir.Block) -> ir.Block:
        result: list[ir.Statement] = []
        for statement in block:
            tile = _tile(statement)
            is_large = 2 * sum(variable.lanes > 1 for variable in tile) > registers
            if not (is_large and _repays(statement, len(tile), sizes_vary)):
                result.append(ir.with_blocks(statement, outlined))
                continue
            starts = _starts(result, tile)
            result = [each for each in result if each not in starts]
            result += _called(starts, statement, tile)
        return tuple(result)

    if not ir.find(ir.If, piece.statements):
        return piece
    return Piece(outlined(piece.body), piece.loop and ir.with_blocks(piece.loop, outlined))


def _tile(loop: ir.Statement) -> list[ir.Variable]:
    """The numbers that a loop changes, if it does nothing else."""
    if not isinstance(loop, ir.For) or any(isinstance(x, ir.Store | ir.Check) for x in loop.inside):
        return []
    own = {each.variable for each in ir.find(ir.Declare, loop.body)}
    changed = dict.fromkeys(each.variable for each in ir.find(ir.Assign, loop.body))
    tile = [variable for variable in changed if variable not in own]
    if any(not set(_tile(inner)) <= set(tile) for inner in ir.find(ir.For, loop.body)):
        return []
    return tile if all(ir.stored_as(each.type) == each.type for each in tile) else []


def _starts(before: Sequence[ir.Statement], tile: Sequence[ir.Variable]) -> list[ir.Declare]:
    """The declarations that can move in with the loop: of constants that nothing has used yet."""
    mentions = Counter(ir.find(ir.Variable, before))
    own = (each for each in before if isinstance(each, ir.Declare) and each.variable in tile)
    return [
        each
        for each in own
        if mentions[each.variable] == 1
        and all(isinstance(x, ir.Op | ir.Constant) for x in each.inside[1:])
    ]


def _repays(loop: ir.Statement, accumulators: int, sizes_vary: bool) -> bool:
    """One that may be told to stop stays in its kernel, which it then leaves."""
    is_long = operations_in((loop,), sizes_vary) >= _OPERATIONS_PER_ACCUMULATOR * accumulators
    return is_long and not polls_in((loop,), sizes_vary)


def _called(
    starts: Sequence[ir.Declare], loop: ir.Statement, tile: Sequence[ir.Variable]
) -> Iterator[ir.Statement]:
    lengths: dict[Scalar, int] = defaultdict(int)
    offsets = {}
    for variable in tile:
        offsets[variable] = size(lengths[variable.type])
        lengths[variable.type] += variable.lanes
    buffers = {type: ir.Buffer("totals", type, length) for type, length in lengths.items()}
    yield from map(ir.Allocate, buffers.values())
    yield ir.Subroutine((*starts, loop, *(ir.Store(buffers[v.type], offsets[v], v) for v in tile)))
    for v in tile:
        statement = ir.Declare if any(start.variable is v for start in starts) else ir.Assign
        yield statement(v, ir.Load(buffers[v.type], offsets[v], v.type, v.lanes))
