"""What each variable of a term stands for while it is lowered, and room for new values.

A value is nested tuples whose leaves are expressions (scalars) and views (arrays); an array of
tuples is a tuple of views.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from lift.codegen import loops as ir
from lift.codegen.emitter import widen
from lift.codegen.loops import Buffer, Expr, Variable, stored_as
from lift.codegen.views import Access, View
from lift.ir import patterns as p
from lift.ir.nests import Layout, lay_out, loop_of
from lift.ir.primitives import is_call
from lift.ir.sizes import Size, Symbol, size
from lift.ir.terms import Call, Idx, Lam, Term, Var, size_of
from lift.ir.types import Type, assemble, flatten, map_leaves
from lift.ir.varying import open_leaves, plain, product

Value = Any

_COPY_FOR_A_GROUP, _COPY_FOR_A_GRID, _COPY_FOR_THE_CORES = 32, 1024, 1 << 15
_SPACES: dict[object, ir.Space] = {
    p.TO_PRIVATE: "private",
    p.TO_LOCAL: "local",
    p.TO_LOCAL_PADDED: "local",
    p.TO_GLOBAL: "global",
}


class Environment(Access, ABC):
    def __init__(self, on_gpu: bool, sizes: Iterable[Symbol] = ()) -> None:
        super().__init__()
        self._levels |= dict.fromkeys(sizes, 0)
        self.on_gpu = on_gpu
        self.values: dict[Symbol, Value] = {}
        self._indices: dict[Symbol, Size] = {}
        self._host_depth = 0
        """How deep the innermost block lies that may launch kernels."""

    @contextmanager
    def _on_host(self, launches: bool) -> Iterator[None]:
        """If the current block `launches` kernels anyway, its long copies are parallel too."""
        outer = self._host_depth
        self._host_depth = len(self._scopes) if launches else outer
        yield
        self._host_depth = outer

    @abstractmethod
    def value(self, term: Term, name: str = "t") -> Value:
        """A term's value. Any room that it needs is called `name`."""

    @abstractmethod
    def write(self, term: Term, destination: Value) -> None:
        """Put a term's value at a destination."""

    def _allocate(
        self, name: str, type: Type, lanes: int = 1, changes: bool = False, like: Term | None = None
    ) -> Value:
        """Room for a value: a variable for each scalar, and a buffer for each array.

        In a work-group, it lies in the memory that `like` is stored in.
        """
        space = _SPACES.get(like.op) if isinstance(like, Call) and self.grids == ["group"] else None
        gap = int(size_of(like.args[0])) if like and is_call(like, p.TO_LOCAL_PADDED) else 0
        places: list[Variable | View] = []
        for shape, scalar in open_leaves(type):
            if shape:
                room = (*shape[:-1], shape[-1] + gap)
                buffer = Buffer.of(name, stored_as(scalar.computed), product(room), space)
                view = View.dense(buffer, scalar.computed, room).remap(0, shape, lambda *i: i)
                places.append(replace(view, changes=changes))
                self.emit(ir.Allocate(buffer))
            else:
                places.append(variable := Variable(name, scalar.computed, lanes))
                self.emit(ir.Declare(variable))
        return assemble(type, places)

    def _stored(self, term: Call, name: str) -> Value:
        destination = self._allocate(name, term.type, self._lanes_of(term), like=term)
        self.write(term, destination)
        return destination

    def _loaded(self, value: Value) -> Value:
        """A value whose scalars are expressions, not places in memory."""
        return map_leaves(
            lambda v: self.load(v) if isinstance(v, View) and not v.axes else v, value
        )

    def _at(self, value: Value, *indices: Size) -> Value:
        return map_leaves(lambda view: view.at(*indices), value)

    def _copy(self, value: Value, destination: Value) -> None:
        pairs = list(zip(flatten(self._loaded(value)), flatten(destination), strict=True))
        if len(pairs) > 1:
            # The parts change together: one may be the old value of another.
            pairs = [(self.bind(a, "new") if isinstance(a, Expr) else a, b) for a, b in pairs]
        for source, target in pairs:
            if isinstance(target, Variable):
                self.emit(ir.Assign(target, widen(source, target.lanes)))
            elif not target.axes:
                self.store(target, source)
            elif not is_same(source, target):
                self._copy_array(source, target)

    def _copy_array(self, source: View, target: View) -> None:
        """A long copy is shared: by the work-items of a group, by a grid, or by a CPU's cores."""
        shape, count = target.shape, size(product(target.shape)).constant or 0
        is_private = "private" in (source.buffer.space, target.buffer.space)
        kind: ir.GridKind
        if self.grids == ["group"] and count >= _COPY_FOR_A_GROUP and not is_private:
            kind = "spread"
        elif self.on_gpu and not self.grids and count >= _COPY_FOR_A_GRID:
            kind = "global"
        else:
            on_cores = not self.on_gpu and self._host_depth == len(self._scopes)
            is_long = size(product(shape)).interval[1] >= _COPY_FOR_THE_CORES
            is_shared = on_cores and is_long and shape[0] != 1
            with self.loop("i", size(shape[0]), is_shared) as i:
                self._copy(source.at(i), target.at(i))
            return
        with self.grid(kind, (index := Symbol("i", extent=size(count)),)):
            digits = [size(index) // product(shape[k + 1 :]) % n for k, n in enumerate(shape)]
            self._copy(source.at(*digits), target.at(*digits))

    def _select(self, test: Expr, yes: Value, no: Value) -> Value:
        return map_leaves(lambda a, b: self.op("select", [test, a, b], a.type), yes, no)

    def _bind(self, var: Var, term: Term) -> None:
        if var.extent is not None:
            self._indices[var] = self._checked(term, var.name)
        else:
            self._name(var, self.value(term, var.name))

    def _name(self, var: Var, value: Value) -> None:
        def named(leaf: Expr | View) -> Expr | View:
            return leaf if isinstance(leaf, View | Variable) else self.bind(leaf, var.name)

        self.values[var] = map_leaves(named, self._loaded(value))

    def _enter(self, function: Term, *args: Value) -> Term:
        assert isinstance(function, Lam)
        for param, arg in zip(function.params, args, strict=True):
            if isinstance(arg, Size):
                self._indices[param] = arg
            else:
                self._name(param, arg)
        return function.body

    def _size(self, term: Term) -> Size:
        return size_of(term).substitute(self._indices)

    def _checked(self, term: Term, name: str) -> Size:
        assert isinstance(term, Call)
        length, index = size_of(term.args[0]), term.args[1]
        return self.checked(name, self._integer(index), plain(length), term.span)

    def _integer(self, term: Term) -> Expr:
        """A count or an index, which doesn't wrap if it is index arithmetic."""
        return self.exact_value(self._size(term)) if isinstance(term, Idx) else self.value(term)

    def _lanes_of(self, term: Term) -> int:
        """The vector's width, if a term may differ among the lanes."""
        for symbol in term.free if self.lane else ():
            if symbol.extent and self.varies(self._indices[symbol]):
                return self.width
            for part in () if symbol.extent else flatten(self.values.get(symbol, ())):
                if self.varies(part.offset) if isinstance(part, View) else part.lanes > 1:
                    return self.width
        return 1

    def _iterations(self, term: Call, count: Size | None = None) -> Iterator[Size]:
        """The index of a loop: once inside a `for`, or each value in turn if it is unrolled."""
        count, name = count or self._size(term.args[0]), loop_of(term)[0].name
        if term.op in (p.GENERATE_UNROLL, p.GENERATE_VEC, p.FOLD_UNROLL):
            yield from map(size, range(int(count)))
        elif count.interval[1] > 0:
            with self.loop(name, count) as index:
                yield index


def is_same(a: View, b: View) -> bool:
    """Whether two views are of the same elements, in the same order."""
    is_alike = a.buffer is b.buffer and a.shape == b.shape
    return is_alike and a.at(*map(size, b.axes)).offset == b.offset


def part_of(destination: Value, start: Size, count: Size) -> Value:
    return map_leaves(
        lambda view: view.remap(0, [plain(count)], lambda i: [i + start]), destination
    )


def before(layouts: Sequence[Layout], source: Term, destination: Value) -> Value:
    """Where to write `source`, so that these layouts of it end up at `destination`."""
    types = [source.type]
    for layout in reversed(layouts[1:]):
        types.insert(0, lay_out([layout], Var("", types[0])).type)
    for layout, type in zip(layouts, types, strict=False):
        destination = map_leaves(partial(View.before, layout=layout, source=type), destination)
    return destination
