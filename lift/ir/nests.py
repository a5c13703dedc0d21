"""Loop nests: directly nested `Generate`s, and the patterns that only lay out their result."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from lift.ir import patterns as p
from lift.ir.errors import ProgramError
from lift.ir.primitives import ARRAY, FIELD, INDEX, TUPLE, Primitive, is_call, unguarded
from lift.ir.sizes import Size, size
from lift.ir.terms import Call, Lam, Let, Term, Var, binders, let, size_of, unlet, walk
from lift.ir.types import Array, has_array

HOST_LOOPS = (p.ITERATE, p.WHILE, *p.FOLDS)
"""The loops that may hold parallel ones: the host then runs them, and launches kernels. So may a
`Scan` whose state has arrays."""

VECTOR_WIDTHS = (2, 4, 8, 16, 32, 64)
MAX_UNROLLED = 4096


@dataclass(frozen=True)
class Layout:
    """A pattern with an `inverse`, applied `depth` dimensions in.

    Around a loop, it becomes the indices that the loop writes to.
    """

    op: Primitive
    depth: int = 0
    sizes: tuple[Term, ...] = ()


def peel(term: Term) -> tuple[list[Layout], Term]:
    """The layouts around a term, outermost first, and what they are applied to."""
    layouts: list[Layout] = []
    while isinstance(term, Call):
        if term.op.inverse:
            layouts.append(Layout(term.op, 0, term.args[:-1]))
        elif term.op is p.MAP and isinstance(function := term.args[0], Lam):
            inner, core = peel(function.body)
            if core is not function.params[0] or not inner:
                break
            layouts += [replace(layout, depth=layout.depth + 1) for layout in inner]
        else:
            break
        term = term.args[-1]
    return layouts, term


def lay_out(layouts: Sequence[Layout], term: Term) -> Term:
    """The reverse of `peel`. Neighbours that lie deeper share a `Map`."""
    pending = list(layouts)
    while pending:
        deeper: list[Layout] = []
        while pending and pending[-1].depth:
            deeper.insert(0, replace(pending[-1], depth=pending.pop().depth - 1))
        if deeper:
            assert isinstance(term.type, Array)
            row = Var("row", term.type.element)
            term = p.MAP(Lam((row,), lay_out(deeper, row)), term)
        else:
            layout = pending.pop()
            term = layout.op(*layout.sizes, term)
    return term


def transposes(given: Sequence[Hashable], wanted: Sequence[Hashable]) -> list[Layout]:
    """The swaps of neighbouring dimensions that reorder them, first to last."""
    order, swaps = [wanted.index(dimension) for dimension in given], []
    for end in reversed(range(len(order))):
        for depth in range(end):
            if order[depth] > order[depth + 1]:
                order[depth : depth + 2] = order[depth + 1], order[depth]
                swaps.append(Layout(p.TRANSPOSE, depth))
    return swaps


def radices(index: Var, length: int, uses: Iterable[Size]) -> list[int]:
    """The lengths of the digits that some sizes take of a loop's index, as a `Join` makes them."""
    divisors = (
        atom.right.constant or 0
        for use in uses
        for atom in use.operations()
        if atom.operator in "/%" and atom.left.stride(index) == size(1)
    )
    return [n for n in divisors if 1 < n < length and length % n == 0]


@dataclass(frozen=True)
class Loop:
    index: Var
    kind: Primitive = p.GENERATE

    @property
    def name(self) -> str:
        return self.index.name

    @property
    def extent(self) -> int:
        assert self.index.extent is not None
        return int(self.index.extent)


def loop_of(term: Term) -> tuple[Loop, Term]:
    """The index and the body of a `Generate` or a `Fold`."""
    assert isinstance(term, Call)
    function = term.args[-1]
    assert isinstance(function, Lam)
    return Loop(function.params[-1], term.op), function.body


def continues(step: Term, state: Var) -> bool:
    """Whether a step is an inner fold that starts from the state, and reads it no further."""
    return is_call(step, *p.FOLDS) and step.args[1] is state and state not in step.args[2].free


def is_lowered(term: Term) -> bool:
    """Whether a term has a parallel, vector or unrolled loop."""
    return any(is_call(node, *p.GENERATES[1:], *p.FOLDS[1:]) for node in walk(term))


def wrap(loops: Iterable[Loop], body: Term) -> Term:
    for loop in reversed(list(loops)):
        body = p.generate(loop.index, body, loop.kind)
    return body


@dataclass(frozen=True)
class Nest:
    layouts: tuple[Layout, ...]
    loops: tuple[Loop, ...]
    body: Term

    @staticmethod
    def of(term: Term, kinds: Sequence[Primitive] = p.GENERATES) -> Nest:
        """The loops of these kinds at the top of a term; layouts between them move outside."""
        layouts: list[Layout] = []
        loops: list[Loop] = []
        while is_call((peeled := peel(term))[1], *kinds):
            layouts += [replace(layout, depth=layout.depth + len(loops)) for layout in peeled[0]]
            loop, term = loop_of(peeled[1])
            loops.append(loop)
        return Nest(tuple(layouts), tuple(loops), term)

    def term(self) -> Term:
        return lay_out(self.layouts, wrap(self.loops, self.body))


@lru_cache(maxsize=16)
def outermost_folds(body: Term) -> tuple[Call, ...]:
    """The folds of scalars that a term always runs, and that use none of its own variables."""
    local = set(binders(body))

    def find(term: Term) -> Iterator[Call]:
        if is_call(term, *p.FOLDS) and not has_array(term.type):
            if local.isdisjoint(term.free):
                yield term
        elif not isinstance(term, Lam):
            for child in unguarded(term):
                yield from find(child)

    return tuple(find(body))


def as_scalars(body: Term) -> Term:
    """A body that ends in an array literal, with tuples for it: each item can be a vector."""
    bindings, value = unlet(body)
    return let(bindings, TUPLE(*map(as_scalars, value.args))) if is_call(value, ARRAY) else body


def vector_obstacle(body: Term) -> str | None:
    """Why the iterations of a loop can't run in step, as the lanes of vectors; None if they can."""
    if has_array(body.type):
        return "its elements are arrays"
    maker = array_maker(body)
    return f"it makes an array, with {maker.op.name}" if maker else None


def array_maker(body: Term) -> Call | None:
    """The first call in a term that gives a new array."""
    for node in walk(body):
        if not isinstance(node, Call):
            continue
        if node.op.definition and (inner := array_maker(node.op.definition.body)):
            return inner
        if has_array(node.type) and node.op not in (INDEX, FIELD):
            return node
    return None


def computed_from(index: Var, body: Term) -> set[Var]:
    """The variables that a loop's body binds to values which may depend on an index."""
    found = {index}

    def visit(term: Term) -> None:
        if isinstance(term, Let):
            for var, value in term.bindings:
                if not found.isdisjoint(value.free):
                    visit(value)
                    found.add(var)
            visit(term.body)
        elif not found.isdisjoint(term.free):
            for child in term.children:
                if isinstance(child, Lam):
                    found.update(param for param in child.params if param.extent is None)
                visit(child.body if isinstance(child, Lam) else child)

    visit(body)
    return found - {index}


def stays_on_host(term: Term, child: Term) -> bool:
    """Whether a part of a term may hold parallel loops, given that the term may."""
    is_series = is_call(term, p.SCAN) and has_array(term.args[1].type)
    return not isinstance(child, Lam) or is_series or is_call(term, *HOST_LOOPS)


@lru_cache(maxsize=4096)
def check_loops(term: Term, at_top: bool = True, copies: int = 1, in_group: bool = False) -> None:
    """Refuse a kind of loop where it can't run. `in_group` is where a work-group runs as one."""
    if is_call(term, *p.LAUNCHES):
        if not at_top:
            message = f"a {term.op} can't be inside a loop other than Iterate, While, Fold or Scan"
            raise ProgramError(message, term.span, f"Directly nested {term.op}s form one grid.")
        check_loops(Nest.of(term, [term.op]).body, False, copies, term.op is p.GENERATE_GROUP)
        return
    if is_call(term, p.GENERATE_LOCAL):
        if not in_group:
            message = "a GenerateLocal must be inside a GenerateGroup, and in no other local loop"
            raise ProgramError(message, term.span, "Directly nested ones form one work-group.")
        nest = Nest.of(term, [term.op])
        if any(loop.index.extent is None or loop.index.extent.symbols for loop in nest.loops):
            raise ProgramError("a GenerateLocal needs a fixed length", term.span)
        check_loops(nest.body, False, copies)
        return
    if is_call(term, p.GENERATE_VEC):
        loop, body = loop_of(term)
        problem = vector_obstacle(as_scalars(body))
        if size_of(term.args[0]).constant not in VECTOR_WIDTHS:
            problem = f"its length is {term.args[0]}, not one of {VECTOR_WIDTHS}"
        if problem:
            raise ProgramError(f"the loop {loop.name} can't be a vector: {problem}", term.span)
    if is_call(term, p.GENERATE_UNROLL, p.FOLD_UNROLL):
        count = size_of(term.args[0]).constant
        if count is None or (copies := copies * count) > MAX_UNROLLED:
            message = f"an unrolled loop needs a fixed length, and at most {MAX_UNROLLED} copies"
            raise ProgramError(message, term.span)
    if isinstance(term, Call) and term.op.unit and term.op.definition:
        for loop_call in (node for node in walk(term.op.definition) if is_call(node, *p.LAUNCHES)):
            raise ProgramError(f"the unit {term.op.name} can't hold a {loop_call.op}")
        check_loops(term.op.definition, False, copies)
    for child in term.children:
        check_loops(child, at_top and stays_on_host(term, child), copies, in_group)
