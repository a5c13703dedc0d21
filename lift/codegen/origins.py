"""Which of a program's stages each kernel comes from."""

from __future__ import annotations

from lift.codegen import loops as ir
from lift.codegen.module import Module
from lift.ir.sizes import Symbol


def stages_by_kernel(module: Module) -> list[tuple[str, ...]]:
    """Passes rebuild statements but keep the things in them, so a stage owns those it introduces.

    A kernel is of the stages whose loops it runs; with no loop, of those whose values it sets.
    """
    if module.origins is not None:
        return list(module.origins)
    owners: dict[object, str] = {}
    for stage, statements in module.stages:
        for item in ir.contents(statements):
            if isinstance(item, Symbol | ir.Variable):
                owners.setdefault(item, stage)
            elif isinstance(item, ir.Store):
                owners.setdefault(item.buffer, stage)

    def named(items: list[object]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(owners[item] for item in items if item in owners))

    found = []
    for kernel in module.kernels:
        loops, values = list[object](), list[object]()
        for node in ir.contents(kernel.piece.statements):
            match node:
                case ir.For(index) | ir.Grid(_, (index, *_)):
                    loops.append(index)
                case ir.Declare(place) | ir.Assign(place) | ir.Store(place):
                    values.append(place)
        found.append(named(loops) or named(values))
    return found
