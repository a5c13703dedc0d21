"""Passes on the loop IR's variables: scalar replacement of arrays, and then tidying."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable

from lift.codegen import loops as ir
from lift.codegen.emitter import MAX_DEPTH, lane_of, vector, widen
from lift.codegen.loops import Buffer, Node, Statement, Variable
from lift.ir.types import BOOL

_MAX_VARIABLES = 64
_SIMPLE = (ir.Declare, ir.Assign, ir.Store)


def use_registers(body: ir.Block, most: int = _MAX_VARIABLES) -> ir.Block:
    """Small arrays that are only ever indexed by constants become separate variables."""
    accesses: dict[Buffer, list[ir.Load | ir.Store]] = defaultdict(list)
    for access in ir.accesses(body):
        accesses[access.buffer].append(access)
    local = {each for each in ir.buffers(ir.Allocate, body) if each.space in (None, "private")}
    for loop in ir.parallel_loops(body):
        # A task hands its results on only through memory, even where it is the only task.
        local -= ir.buffers(ir.Store, loop.body) - ir.buffers(ir.Allocate, loop.body)
    widths = {buffer: _width(buffer, accesses[buffer], most) for buffer in local}
    registers = {
        buffer: [Variable(buffer.name, type, width) for _ in range(buffer.count // width)]
        for buffer, width in widths.items()
        if width
        for type in [BOOL if _holds_masks(accesses[buffer], width) else buffer.scalar]
    }

    def change(node: Node) -> Iterable[Node]:
        if isinstance(node, ir.Op) and node.name == "vector":
            # Its items may have become lanes of variables, which a shuffle can pick.
            return [vector(node.args)]
        if isinstance(node, ir.Op) and node.name == "cast" and node.type == BOOL:
            return [_mask_in(node.args[0]) or node]
        if not isinstance(node, ir.Allocate | ir.Load | ir.Store) or node.buffer not in registers:
            return [node]
        variables = registers[node.buffer]
        if isinstance(node, ir.Allocate):
            return map(ir.Declare, variables)
        width, offset = variables[0].lanes, int(node.offset)
        first = variables[offset // width]
        if isinstance(node, ir.Store):
            return [ir.Assign(first, (first.type == BOOL and _mask_in(node.value)) or node.value)]
        if node.lanes == width and offset % width == 0:
            return [ir.Op("cast", (first,), node.type, width) if first.type == BOOL else first]
        places = [divmod(offset + k, width) for k in range(node.lanes)]
        items = [lane_of(variables[k], lane) if width > 1 else variables[k] for k, lane in places]
        return [vector(items) if node.lanes > 1 else items[0]]

    return ir.rewrite(body, change) if registers else body


def _holds_masks(accesses: list[ir.Load | ir.Store], width: int) -> bool:
    """Whether whole vectors of Bools are stored and loaded, some of which weren't bytes before."""
    loads = [each for each in accesses if isinstance(each, ir.Load)]
    are_whole = width > 1 and all(x.lanes == width and int(x.offset) % width == 0 for x in loads)
    masks = [_mask_in(each.value) for each in accesses if isinstance(each, ir.Store)]
    are_bytes = all(isinstance(mask, ir.Op) and mask.name == "cast" for mask in masks)
    return are_whole and all(masks) and not are_bytes


def _mask_in(value: ir.Expr) -> ir.Expr | None:
    """The Bools that a value is a cast of."""
    match value:
        case ir.Op("cast", (mask,)) if mask.type == BOOL:
            return mask
        case ir.Op("splat", (item,)) if test := _mask_in(item):
            return widen(test, value.lanes)
    return None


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


def tidy(body: ir.Block) -> ir.Block:
    """For the reader: a variable is declared where it is set, and inlined if used at once."""
    mentions = Counter(ir.find(Variable, body))

    def block(statements: ir.Block) -> ir.Block:
        return _inline(_without_unread(_declare_late(statements, mentions), mentions), mentions)

    def change(node: Node) -> Iterable[Node]:
        return [ir.with_blocks(node, block) if isinstance(node, ir.If | ir.For | ir.Grid) else node]

    return ir.rewrite(block(ir.rewrite(body, change)), _without_mask)


def _without_mask(node: Node) -> Iterable[Node]:
    """Bytes that are only copied as Bools needn't be widened to a mask and narrowed again."""
    match node:
        case ir.Op("cast", (ir.Op("cast", (bits,), mask, lanes),), type) if (
            lanes > 1 and mask == BOOL and bits.type == type == ir.stored_as(BOOL)
        ):
            return [ir.Op("Min", (bits, widen(ir.Constant(1, type), lanes)), type, lanes)]
    return [node]


def _declare_late(statements: ir.Block, mentions: Counter[Variable]) -> ir.Block:
    result: list[Statement | None] = []
    unset: dict[object, int] = {}
    for statement in statements:
        if isinstance(statement, ir.Declare) and statement.value is None:
            unset[statement.variable] = len(result)
        elif isinstance(statement, ir.Assign) and statement.variable in unset:
            result[unset.pop(statement.variable)] = None
            result.append(ir.Declare(statement.variable, statement.value))
            mentions[statement.variable] -= 1
            continue
        elif unset:
            for item in ir.contents([statement]):
                unset.pop(item, None)
        result.append(statement)
    return tuple(filter(None, result))


def _without_unread(statements: ir.Block, mentions: Counter[Variable]) -> ir.Block:
    """Compilers warn of such variables. Values have no effects, so nothing is lost."""
    kept = []
    for statement in reversed(statements):
        if isinstance(statement, ir.Declare) and mentions[statement.variable] == 1:
            mentions.subtract(ir.find(Variable, [statement]))
        else:
            kept.append(statement)
    return tuple(reversed(kept))


def _inline(statements: ir.Block, mentions: Counter[Variable]) -> ir.Block:
    """Only the very next statement takes a value in, so nothing can change it on the way."""
    result: list[Statement] = []
    for original in statements:
        statement = original
        while result and isinstance(last := result[-1], ir.Declare) and last.value:
            value = statement.value if isinstance(statement, _SIMPLE) else None
            if not value or mentions[last.variable] != 2:
                break
            is_short = last.value.depth + value.depth <= MAX_DEPTH
            if not (is_short and last.variable in ir.contents([value])):
                break
            (statement,) = ir.rewrite([statement], _replacing(result.pop()))
        result.append(statement)
    return tuple(result)


def _replacing(declaration: Statement) -> Callable[[Node], Iterable[Node]]:
    assert isinstance(declaration, ir.Declare)
    return lambda node: [(node is declaration.variable and declaration.value) or node]
