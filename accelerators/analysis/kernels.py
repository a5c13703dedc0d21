"""A stage as an accelerator sees it: loops around one scalar, in which every fold is a product."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TypeGuard

from accelerators.analysis.conditions import is_guard
from accelerators.analysis.sums import Product, as_products, folds
from accelerators.analysis.views import (
    UnmappableError,
    dimensions,
    extent,
    inlined,
    nest,
    position,
    rewritten,
)
from lift.ir.memo import cached_property
from lift.ir.nests import Layout, Nest, lay_out, peel, transposes
from lift.ir.patterns import FOLD, GENERATE, JOIN, SPLIT, STORES
from lift.ir.primitives import Primitive, element, index_variable, is_call
from lift.ir.sizes import Size, size
from lift.ir.terms import Call, Idx, Lam, Term, Var, idx, substitute, walk
from lift.ir.types import Scalar, shape_of
from lift.rewrites.index_form import to_index_form


@dataclass(frozen=True)
class Groups:
    """A kernel's loops, by what its products read: both factors, only one, or only the other."""

    batch: tuple[Var, ...]
    rows: tuple[Var, ...]
    columns: tuple[Var, ...]

    @property
    def lengths(self) -> tuple[int, int, int]:
        batch, rows, columns = (math.prod(map(extent, loops)) for loops in vars(self).values())
        return batch, rows, columns

    def swapped(self) -> Groups:
        return Groups(self.batch, self.columns, self.rows)

    def factors(self, product: Product) -> tuple[Term, Term] | None:
        """A product's factor for the rows and that for the columns, if it is one of matrices."""
        for left, right in (product.factors, product.factors[::-1]):
            if left.free.isdisjoint(self.columns) and right.free.isdisjoint(self.rows):
                return left, right
        return None


@dataclass(frozen=True, eq=False)
class Kernel:
    store: Call | None
    """The call that says where the stage lies, if there is one."""
    layouts: tuple[Layout, ...]
    loops: tuple[Var, ...]
    body: Term

    @staticmethod
    def of(stage: Term) -> Kernel:
        return _kernel(stage)

    @cached_property
    def products(self) -> list[Product]:
        return [Product.of(fold) for fold in folds(self.body)]

    @property
    def multiply_adds(self) -> int:
        return sum(each.depth for each in self.products) * math.prod(map(extent, self.loops))

    @cached_property
    def groups(self) -> Groups:
        if not self.products:
            return Groups((), self.loops[:-1], self.loops[-1:])
        left, right = (factor.free for factor in self.products[0].factors)
        batch = tuple(i for i in self.loops if i in left and i in right)
        rest = [i for i in self.loops if i not in batch]
        last = next((i for i in reversed(rest) if extent(i) > 1), None)
        rows = tuple(i for i in rest if i in (right if last in left else left))
        return Groups(batch, rows, tuple(i for i in rest if i not in rows))

    def term(self) -> Term:
        return self.stored(lay_out(self.layouts, nest(self.loops, self.body)))

    def stored(self, value: Term) -> Term:
        return self.store.op(*self.store.args[:-1], value) if self.store else value

    def regrouped(self, groups: Sequence[Sequence[Var]], names: Sequence[str]) -> Kernel:
        """The same array, from one loop for each group of these loops."""
        merged = [merge(group, name) for group, name in zip(groups, names, strict=True)]
        layouts: list[Layout] = []
        for depth, group in reversed(list(enumerate(groups))):
            layouts += [Layout(SPLIT, depth, (idx(extent(i)),)) for i in reversed(group[1:])]
            if not group:
                layouts.append(Layout(JOIN, depth if any(groups[depth:]) else depth - 1))
        layouts += transposes([i for group in groups for i in group], self.loops)
        digits = {i: digit for _, own in merged for i, digit in own.items()}
        return replace(
            self,
            layouts=(*self.layouts, *reversed(layouts)),
            loops=tuple(index for index, _ in merged),
            body=substitute(self.body, digits),
        )


def merge(loops: Sequence[Var], name: str) -> tuple[Var, dict[Var, Term]]:
    """One index for nested loops, and theirs as its digits."""
    index = index_variable(name, math.prod(map(extent, loops)))
    digits: dict[Var, Term] = {}
    rest: Size = position(index)
    for loop in reversed(loops):
        digits[loop], rest = Idx(rest % extent(loop)), rest // extent(loop)
    return index, digits


@lru_cache(maxsize=512)
def _kernel(stage: Term) -> Kernel:
    store = stage if is_call(stage, *STORES) else None
    bare = rewritten(stage, lambda node: node.args[-1] if is_call(node, *STORES) else node)
    layouts, core = peel(bare)
    if not isinstance(shape_of(core.type)[1], Scalar):
        loop = next((node for node in walk(core) if _is_other_loop(node, GENERATE)), None)
        raise UnmappableError(f"{_no_instruction(loop)} on tuples" if loop else "it makes tuples")
    if 0 in (lengths := dimensions(core.type)):
        raise UnmappableError("it is empty")
    names = [loop.name for loop in Nest.of(core, [GENERATE]).loops] + list("ij" * len(lengths))
    loops = tuple(map(index_variable, names, lengths))
    scalar = inlined(element(to_index_form(core, set()), *map(position, loops)))
    if any(symbol.extent is not None and symbol not in loops for symbol in scalar.free):
        raise UnmappableError("an index comes from data, or may be out of range")
    body = as_products(scalar)
    if any(is_guard(node) and any(folds(node)) for node in walk(body)):
        raise UnmappableError("its sum is computed only at some positions")
    if loop := next((node for node in walk(body) if _is_other_loop(node, FOLD)), None):
        raise UnmappableError(_no_instruction(loop), loop.span)
    return Kernel(store, tuple(layouts), loops, body)


def _is_other_loop(term: Term, usual: Primitive) -> TypeGuard[Call]:
    is_other = isinstance(term, Call) and term.op is not usual
    return is_other and any(isinstance(child, Lam) for child in term.children)


def _no_instruction(loop: Call) -> str:
    return f"no instruction does {loop.op.name}"


def moved(term: Term, loops: Sequence[Var], indices: Sequence[Size]) -> Term:
    """A term in some loops, at other values of their indices."""
    return substitute(term, {i: Idx(size(new)) for i, new in zip(loops, indices, strict=True)})
