"""Elementary functions that loops would compute again and again are computed once, into tables."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from lift.analysis.accesses import frequency, has_loop
from lift.ir.bounds import check_indices, is_total
from lift.ir.errors import RewriteError
from lift.ir.nests import Loop, wrap
from lift.ir.primitives import (
    IN_RANGE,
    TUPLE,
    element,
    field,
    index_variable,
    is_call,
    is_elementary,
    is_read,
)
from lift.ir.scalars import cast
from lift.ir.sizes import Atom, Size, Symbol, size
from lift.ir.terms import (
    Binding,
    Call,
    Idx,
    Let,
    Term,
    Var,
    fingerprint,
    idx,
    let,
    live_let,
    substitute,
    transform,
    unlet,
    walk,
    with_children,
)
from lift.ir.types import BYTES, INT, SCALARS, Scalar
from lift.rewrites.bindings import with_fresh_names
from lift.rewrites.rule import Context, examples, rule

_MOST_ENTRIES = 1 << 21
"""A larger table would come from memory, which is no quicker than a polynomial."""
_MOST_COPIED = 200
"""The weight of a binding that may be copied into a table."""


@dataclass(frozen=True)
class Repeated:
    """A scalar that runs at least twice as often as it has different values."""

    term: Term
    runs: float
    closed: Term
    """The same, with the bindings that it needs written into it."""
    axes: tuple[Atom, ...]
    """All that changes in it: indices, and their quotients, remainders and clamps."""
    positions: tuple[Binding, ...]
    """An index that stands for a byte of data, if it is a function of one."""

    @property
    def entries(self) -> float:
        return math.prod(high - low + 1 for low, high in (axis.interval for axis in self.axes))


def _has_elementary(term: Term) -> bool:
    return any(map(is_elementary, walk(term)))


def repeated_in(root: Term) -> list[Repeated]:
    """The largest such scalars that call an elementary function."""

    def is_closed(term: Term) -> bool:
        is_plain = not has_loop(term) and not any(is_call(node, IN_RANGE) for node in walk(term))
        return is_plain and all(symbol.extent or symbol in root.free for symbol in term.free)

    def options(term: Term, runs: float, copies: Mapping[Var, Term]) -> Iterator[Repeated]:
        whole = substitute(term, copies)
        for closed, positions in ((whole, ()), *_by_byte(whole)):
            atoms = (a for node in walk(closed) if isinstance(node, Idx) for a in node.size.atoms())
            axes = sorted({atom for atom in atoms if not atom.symbols <= root.free}, key=_by_loops)
            found = Repeated(term, runs, closed, tuple(axes), positions)
            # Data picks its entries at random, so their table must stay in the first cache.
            fits = found.entries <= min(runs / 2, 256 if positions else _MOST_ENTRIES)
            if fits and is_closed(closed) and is_total(_table([found], root)):
                yield found

    def find(term: Term, runs: float, copies: Mapping[Var, Term]) -> Iterator[Repeated]:
        if not _has_elementary(term):
            return
        is_value = isinstance(type := term.type, Scalar) and type == type.computed
        if is_value and not has_loop(term) and (found := next(options(term, runs, copies), None)):
            yield found
            return
        for var, value in unlet(term)[0]:
            # Two copies of an elementary function might round differently.
            if isinstance(var.type, Scalar) and not _has_elementary(value):
                copy = substitute(value, copies)
                if is_closed(copy) and copy.weight <= _MOST_COPIED:
                    copies = {**copies, var: copy}
        for child in term.children:
            yield from find(child, runs * frequency(term, child), copies)

    return list(find(root, 1, {}))


def _by_byte(term: Term) -> Iterator[tuple[Term, tuple[Binding, ...]]]:
    """If all that a term reads is one byte: the term over an index, and that index's value."""
    reads: dict[object, Term] = {}
    position = index_variable("byte", 256)

    def change(node: Term) -> Term | None:
        if not (node.type in BYTES and is_read(node) and node.free <= term.free):
            return None
        assert isinstance(node.type, Scalar)
        reads[fingerprint(node)] = node
        return cast(Idx(size(position)), node.type)

    closed = transform(term, change)
    if len(reads) == 1 and is_total(read := reads.popitem()[1]):
        byte = cast(cast(read, SCALARS["UInt8"]), INT)
        span = next(node.span for node in walk(term) if is_elementary(node))
        yield closed, ((position, IN_RANGE(idx(256), byte, span=span)),)


def _by_loops(axis: Atom) -> tuple[object, ...]:
    """Outer loops first, and of one loop the quotients before the remainders."""
    return max(symbol.order for symbol in axis.symbols), "%" in axis.order, axis.order


def _table(items: Sequence[Repeated], root: Term) -> Term:
    """The values of some scalars that have the same axes."""

    def extent(axis: Atom) -> Size:
        if isinstance(axis, Symbol) and axis.extent and axis.extent.symbols <= root.free:
            return axis.extent
        return size(int(axis.interval[1] - axis.interval[0]) + 1)

    own = {axis: index_variable("entry", extent(axis)) for axis in items[0].axes}

    def moved(atom: Atom) -> Size:
        return size(own[atom]) + int(atom.interval[0]) if atom in own else size(atom)

    def change(node: Term) -> Term | None:
        return Idx(node.size.map_atoms(moved)) if isinstance(node, Idx) else None

    values = [transform(item.closed, change) for item in items]
    return wrap(map(Loop, own.values()), TUPLE(*values) if len(values) > 1 else values[0])


@rule(
    "tabulate",
    "loops",
    lambda term: isinstance(term, Call) and has_loop(term) and _has_elementary(term),
    purpose="choose what to store",
    suits=(),
    test=examples(
        "Generate(12, i => let t = z * T(i % 3) in G(Cos(t), xs[i % N]) + Sin(t) * Cos(t))",
        "Generate(4, i => Fold(4, z, (a, k) => Step(a, Cos(T(i * k % 4 - 2)), k)))",
        "Generate(3, i => Generate(4, j => if i > j then Tanh(xs[j % N]) else z))",
        types=["Float32"],
    ),
)
def tabulate(term: Call, context: Context) -> Term:
    """Stores each elementary function that loops would compute at least twice for each operand. Its
    table has a dimension for each index, quotient or remainder on which it depends, or an entry
    for each value of the one byte that it reads.

    Generate(12, i => f(i, Cos(g(i % 3))))
    ~> let table = Generate(3, k => Cos(g(k))) in Generate(12, i => f(i, table[i % 3]))
    """
    root = check_indices(term)
    groups: dict[tuple[Atom, ...], dict[object, list[Repeated]]] = defaultdict(dict)
    for found in repeated_in(root):
        groups[found.axes].setdefault(fingerprint(found.closed), []).append(found)
    if not groups:
        raise RewriteError("its loops repeat no elementary function")
    tables: list[Binding] = []
    reads: dict[Term, Term] = {}
    for axes, items in groups.items():
        table = with_fresh_names(_table([same[0] for same in items.values()], root), context)
        tables.append((Var(context.fresh("table"), table.type), table))
        entry = element(tables[-1][0], *(size(axis) - int(axis.interval[0]) for axis in axes))
        for k, same in enumerate(items.values()):
            value = field(entry, k) if len(items) > 1 else entry
            reads |= {each.term: let(each.positions, value) for each in same}

    def replaced(node: Term) -> Term:
        node = reads.get(node) or with_children(node, map(replaced, node.children))
        return live_let(node.bindings, node.body) if isinstance(node, Let) else node

    return let(tables, replaced(root))
