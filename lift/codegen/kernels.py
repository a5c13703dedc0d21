"""Cutting a program's statements into kernels, and passing scalars from one to the next."""

from __future__ import annotations

from dataclasses import dataclass

from lift.codegen import loops as ir
from lift.codegen.loops import Buffer, Statement, Variable
from lift.ir.sizes import Symbol, size
from lift.ir.types import BOOL, INT

_LOOPS_PER_KERNEL = 16
"""Sequential stages share a kernel up to this many loops, so that build time stays linear."""


@dataclass(frozen=True)
class Piece:
    """The statements of one kernel. If it has a parallel loop, that follows `body`."""

    body: ir.Block
    loop: ir.For | None = None

    @property
    def statements(self) -> ir.Block:
        return (*self.body, self.loop) if self.loop else self.body


def cut(body: ir.Block) -> list[Piece]:
    groups: list[list[Statement]] = [[]]
    loops: dict[int, ir.For] = {}
    count = 0
    for statement in body:
        if isinstance(statement, ir.Allocate):
            groups[-1].append(statement)
        elif isinstance(statement, ir.For) and statement.parallel:
            loops[len(groups)] = statement
            groups += [[], []]
            count = 0
        else:
            if count >= _LOOPS_PER_KERNEL:
                groups.append([])
                count = 0
            groups[-1].append(statement)
            count += sum(isinstance(node, ir.For) for node in ir.contents([statement]))
    pieces = _connect([Piece(tuple(group), loops.get(k)) for k, group in enumerate(groups)])
    return [p for p in pieces if not all(isinstance(s, ir.Allocate) for s in p.statements)]


def _connect(pieces: list[Piece]) -> list[Piece]:
    """Keep in memory each variable and index that more than one kernel uses."""
    users: dict[Variable | Symbol, list[int]] = {}
    for k, piece in enumerate(pieces):
        for item in dict.fromkeys(ir.contents(piece.statements)):
            if isinstance(item, Variable | Symbol):
                users.setdefault(item, []).append(k)
    before: list[list[Statement]] = [[] for _ in pieces]
    after: list[list[Statement]] = [[] for _ in pieces]
    for item, (first, *others) in users.items():
        if not others:
            continue
        value = item if isinstance(item, Variable) else ir.Index(size(item))
        cell = Buffer(item.name, INT if value.type == BOOL else value.type, value.lanes)
        load = ir.Load(cell, size(0), value.type, value.lanes)
        for k in others:
            before[k].append(
                ir.Declare(item, load) if isinstance(item, Variable) else ir.DefineIndex(item, load)
            )
        for k in (first, *others):
            if k == first or _assigns(pieces[k], item):
                after[k].append(ir.Store(cell, size(0), value))
    return [
        Piece((*first, *piece.body, *last), piece.loop)
        for first, piece, last in zip(before, pieces, after, strict=True)
    ]


def _assigns(piece: Piece, item: Variable | Symbol) -> bool:
    return any(isinstance(s, ir.Assign) and s.variable is item for s in ir.contents(piece.body))
