"""Scalar replacement of aggregates: the small arrays in a loop's body become separate scalars."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from lift.analysis.accesses import is_loop, reads
from lift.analysis.cost import own_cost
from lift.ir import patterns as p
from lift.ir.bounds import check_indices
from lift.ir.errors import RewriteError
from lift.ir.nests import loop_of
from lift.ir.primitives import ARRAY, IF, TUPLE, field, is_call, literal_value
from lift.ir.scalars import COMPARISONS
from lift.ir.sizes import Size, Symbol, size
from lift.ir.terms import Call, Idx, Term, Var, binders, idx, size_of, walk
from lift.ir.types import Array, Tuple, Type, has_array
from lift.rewrites.bindings import with_fresh_names
from lift.rewrites.index_form import Converter, Thunk
from lift.rewrites.rule import Context, examples, rule

MOST_COPIES = 256
"""The most iterations that are written out, over all the loops of a body."""
_MOST_OPERATIONS = 2000
"""More would take many seconds to compile. An elementary function counts as dozens."""


def deciding_indices(body: Term) -> set[Symbol]:
    """The indices of a body's own loops that decide a branch, with no help from other values."""
    own = {loop_of(node)[0].index for node in walk(body) if is_loop(node)}
    tests = (node.args[0].free for node in walk(body) if is_call(node, IF))
    return {index for used in tests if used <= own for index in used}


@rule(
    "scalarise",
    "loops",
    lambda term: is_call(term, p.GENERATE),
    purpose="keep small arrays in scalars",
    suits=(),
    test=examples(
        "Generate(N, i => let t = Generate(3, j => F(xs[i], j)) in G(t[0], t[i % 3]))",
        """Generate(N, i => let t = if xs[i] > z then [z, ys[i]] else [H(z), xs[i]] in
           Generate(2, j => G(t[j], t[1 - j])))""",
        "Generate(N, i => Fold(3, z, (a, k) => if k == 1 then a else Step(a, xs[i], k)))",
        """Generate(N, i => Fold(N, [z, xs[i]], (a, k) =>
           Generate(2, j => G(a[1 - j], ys[k]))))""",
        loop="i",
    ),
)
def scalarise(term: Call, context: Context) -> Term:
    """Replaces the small arrays in a loop's body with a scalar for each element, so that the loop
    can be vectorised. A fold is written out if its index picks those elements or decides a branch.
    Any other index picks by a chain of tests, and an array that the body gives becomes a literal.

    Generate(n, i => let t = Generate(2, j => f(i, j)) in g(t[0], t[1]))
    ~> Generate(n, i => g(f(i, 0), f(i, 1)))
    """
    loop, body = loop_of(check_indices(term))
    return p.generate(loop.index, with_fresh_names(scalarised(body), context))


def scalarised(body: Term) -> Term:
    converter = _Scalariser(body)
    return converter.block(lambda: converter.literal(converter.term(body)))


class _Scalariser(Converter):
    """Every array that the body makes is a literal, whose items are free to repeat."""

    def __init__(self, body: Term) -> None:
        super().__init__(())
        local = set(binders(body))
        picking = (index for read in reads(body) if read.array in local for index in read.indices)
        self._written_out = deciding_indices(body).union(*(index.symbols for index in picking))
        self._copies = self._operations = 0

    def _spend(self, operations: int) -> None:
        self._operations += operations
        if self._operations > _MOST_OPERATIONS:
            raise RewriteError(f"it would write out more than {_MOST_OPERATIONS} operations")

    def _simplified(self, term: Call) -> Term:
        if isinstance(simple := super()._simplified(term), Call) and simple.op is term.op:
            self._spend(own_cost(simple))
        return simple

    def _positions(self, length: Size) -> Iterator[Size]:
        self._copies += length.constant or 0
        if (length.constant or 0) < 1 or self._copies > MOST_COPIES:
            raise RewriteError(f"its arrays need fixed lengths, and 1 to {MOST_COPIES} items")
        return map(size, range(int(length)))

    def named(self, value: Term, name: str, like: Var | None = None) -> Term:
        if is_call(value, ARRAY):
            return ARRAY(*[self.named(item, name) for item in value.args])
        return super().named(value, name, like)

    def _generate(self, length: Size, body: Callable[[Size], Term], name: str = "i") -> Term:
        return ARRAY(*[self.literal(body(k)) for k in self._positions(length)])

    def _element(self, array: Term, *indices: Size) -> Term:
        for index in indices:
            if is_call(array, ARRAY) and index.constant is None and len(array.args) > 1:
                self._spend(len(array.args) * (1 + _count(array.args[0].type)))
                *others, last = map(self._packed, self.named(array, "item").children)
                for k, item in reversed(list(enumerate(others))):
                    last = IF(COMPARISONS["=="](Idx(index), idx(k)), item, last)
                array = self._unpacked(last, array.args[0].type)
            else:
                array = super()._element(array, index)
        return array

    def _choice(self, test: Term, yes: Thunk, no: Thunk) -> Term:
        if literal_value(test) is not None:
            return super()._choice(test, yes, no)
        types: list[Type] = []

        def packed(branch: Thunk) -> Term:
            types.append((value := branch()).type)
            return self._packed(value)

        choice = super()._choice(test, lambda: packed(yes), lambda: packed(no))
        return self._unpacked(choice, types[0])

    def _nameless(self, term: Term) -> Term:
        if not is_call(term, p.FOLD):
            return super()._nameless(term)
        count, index = size_of(self.term(term.args[0])), loop_of(term)[0].index
        state, step = self.term(term.args[1]), term.args[2]
        if index in self._written_out and count.constant is not None:
            for k in self._positions(count) if int(count) > 0 else ():
                state = self._call(step, state, Idx(k))
            return state
        start = self._packed(state)
        acc, own = Var("acc", start.type), index.renamed(extent=count)

        def body() -> Term:
            return self._packed(self._call(step, self._unpacked(acc, term.type), own.use))

        fold = p.FOLD(Idx(count), start, self.function([acc, own], count, body))
        return self._unpacked(fold, term.type)

    # A branch or a fold passes the scalars of its arrays on in one flat tuple.

    def literal(self, value: Term) -> Term:
        """The same value, with a literal for each array in it."""
        return self._assembled(self._scalars(value), value.type)

    def _scalars(self, value: Term) -> Iterator[Term]:
        if not has_array(value.type):
            yield value
            return
        value = self.named(value, "item")
        if isinstance(value.type, Tuple):
            parts = [field(value, k) for k in range(len(value.type.items))]
        elif is_call(value, ARRAY):
            parts = list(value.args)
        else:
            parts = [self._element(value, k) for k in self._positions(p.length_of(value))]
        for part in parts:
            yield from self._scalars(part)

    def _assembled(self, scalars: Iterator[Term], type: Type) -> Term:
        if isinstance(type, Array):
            if not type.length.constant:
                raise RewriteError("its arrays need fixed lengths")
            return ARRAY(*[self._assembled(scalars, type.element) for _ in range(int(type.length))])
        if isinstance(type, Tuple) and has_array(type):
            return TUPLE(*[self._assembled(scalars, item) for item in type.items])
        return next(scalars)

    def _packed(self, value: Term) -> Term:
        first, *others = self._scalars(value)
        return TUPLE(first, *others) if others else first

    def _unpacked(self, packed: Term, type: Type) -> Term:
        if not has_array(type):
            return packed
        packed, count = self.named(packed, "items"), _count(type)
        scalars = [field(packed, k) for k in range(count)] if count > 1 else [packed]
        return self._assembled(iter(scalars), type)


def _count(type: Type) -> int:
    if isinstance(type, Array):
        return int(type.length) * _count(type.element)
    return sum(map(_count, type.items)) if isinstance(type, Tuple) and has_array(type) else 1
