"""Small arrays that are only ever indexed by constants become separate variables."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from lift.codegen import loops as ir
from lift.codegen.emitter import lane_of, vector
from lift.codegen.loops import Buffer, Node, Variable

_MAX_VARIABLES = 64


def use_registers(body: ir.Block, most: int = _MAX_VARIABLES) -> ir.Block:
    accesses: dict[Buffer, list[ir.Load | ir.Store]] = defaultdict(list)
    local = set()
    for node in ir.contents(body):
        if isinstance(node, ir.Load | ir.Store):
            accesses[node.buffer].append(node)
        elif isinstance(node, ir.Allocate) and node.buffer.space in (None, "private"):
            local.add(node.buffer)
    for loop in ir.parallel_loops(body):
        # A task hands its results on only through memory, even where it is the only task.
        inside = list(ir.contents(loop.body))
        own = {node.buffer for node in inside if isinstance(node, ir.Allocate)}
        local -= {node.buffer for node in inside if isinstance(node, ir.Store)} - own
    widths = {buffer: _width(buffer, accesses[buffer], most) for buffer in local}
    registers = {
        buffer: [Variable(buffer.name, buffer.scalar, width) for _ in range(buffer.count // width)]
        for buffer, width in widths.items()
        if width
    }

    def change(node: Node) -> Iterable[Node]:
        if not isinstance(node, ir.Allocate | ir.Load | ir.Store) or node.buffer not in registers:
            return [node]
        variables = registers[node.buffer]
        if isinstance(node, ir.Allocate):
            return map(ir.Declare, variables)
        width, offset = variables[0].lanes, int(node.offset)
        if isinstance(node, ir.Store):
            return [ir.Assign(variables[offset // width], node.value)]
        if node.lanes == width and offset % width == 0:
            return [variables[offset // width]]
        places = [divmod(offset + k, width) for k in range(node.lanes)]
        items = [lane_of(variables[k], lane) if width > 1 else variables[k] for k, lane in places]
        return [vector(items) if node.lanes > 1 else items[0]]

    return ir.rewrite(body, change) if registers else body


def _width(buffer: Buffer, accesses: list[ir.Load | ir.Store], most: int) -> int | None:
    """The lanes of the variables that can stand for a buffer, if any can."""
    stores = [access for access in accesses if isinstance(access, ir.Store)]
    widths = {store.value.lanes for store in stores}
    is_fixed = buffer.varying is None and all(a.offset.constant is not None for a in accesses)
    if len(widths) != 1 or not is_fixed:
        return None
    width = widths.pop()
    ends = (int(a.offset) + (a.lanes if isinstance(a, ir.Load) else width) for a in accesses)
    inside = all(int(a.offset) >= 0 for a in accesses) and max(ends) <= buffer.count
    aligned = buffer.count % width == 0 and all(int(store.offset) % width == 0 for store in stores)
    return width if inside and aligned and buffer.count // width <= most else None
