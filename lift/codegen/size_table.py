"""How kernels get the sizes that vary: from a table, which is the module's last input.

Each kernel reads those that it needs, and works out again whatever follows from them alone. So one
source serves all sizes, and only the allocations differ.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from lift.codegen import loops as ir
from lift.codegen.kernels import Piece
from lift.codegen.loops import Buffer
from lift.ir.sizes import Size, Symbol, size
from lift.ir.types import INT64


@dataclass(frozen=True)
class SizeTable:
    buffer: Buffer
    entries: tuple[Size, ...]
    """The symbols, and then the strides of the arrays of which each worker may have a copy."""
    definitions: dict[Symbol, ir.DefineIndex]
    """In order."""

    @staticmethod
    def taken_from(body: ir.Block, symbols: Sequence[Symbol]) -> tuple[SizeTable, ir.Block]:
        """The table, and the statements without the indices that follow from it."""
        allocated = (node.buffer for node in ir.contents(body) if isinstance(node, ir.Allocate))
        strides = (buffer.stride for buffer in allocated if buffer.varying is not None)
        entries = tuple(dict.fromkeys([*map(size, symbols), *map(size, strides)]))
        buffer = Buffer("sizes", INT64, len(entries))
        definitions = {
            symbol: ir.DefineIndex(symbol, ir.Load(buffer, size(k), INT64))
            for k, symbol in enumerate(symbols)
        }
        rest = []
        for statement in body:
            match statement:
                case ir.DefineIndex(symbol, ir.Index(value)) if value.symbols <= definitions.keys():
                    definitions[symbol] = statement
                case _:
                    rest.append(statement)
        return SizeTable(buffer, entries, definitions), tuple(rest)

    def supplied(self, piece: Piece) -> Piece:
        """A kernel that starts by defining the sizes that it uses."""
        needed = set(ir.contents(piece.statements))
        for buffer in [item for item in needed if isinstance(item, Buffer)]:
            needed |= size(buffer.length).symbols
        first: list[ir.Statement] = []
        for symbol, definition in reversed(self.definitions.items()):
            if symbol in needed:
                first.insert(0, definition)
                needed.update(ir.contents([definition]))
        return replace(piece, body=(*first, *piece.body))
