"""Index form: every array is a `Generate`, every `Reduce` a `Fold`, and no view is left.

Patterns that only move elements become indices in their readers. Every other array is bound by a
`let`, and computed there unless its name is among those to fuse. So all spellings of a loop nest
look alike, and nothing is ever computed more often than the program asked, except by choice.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

from lift.ir import patterns as p
from lift.ir.bounds import check_indices, integer_arithmetic, settled_test
from lift.ir.nests import loop_of
from lift.ir.primitives import (
    ARRAY,
    FIELD,
    IF,
    IN_RANGE,
    INDEX,
    TUPLE,
    element,
    field,
    index_variable,
    is_atomic,
    is_call,
    is_read,
    literal_value,
)
from lift.ir.prover import Condition, decide, in_range, prove
from lift.ir.scalars import CASTS, COMPARISONS, MUL, POW, both
from lift.ir.sizes import Size, Symbol, size
from lift.ir.terms import Binding, Call, Idx, Lam, Let, Lit, Term, Var, size_of, unlet, walk
from lift.ir.types import BOOL, Array, Scalar, Tuple, Type, has_array
from lift.ir.varying import is_varying
from lift.rewrites.bindings import close, is_view, relabel

Thunk = Callable[[], Term]


def to_index_form(
    term: Term, taken: set[str], fused: Collection[str] = (), facts: Sequence[Condition] = ()
) -> Term:
    """`taken` has the inputs' names. Each array of the result becomes a stage."""
    converter = Converter(fused, facts)
    body = converter.block(lambda: converter.stage(converter.term(check_indices(term))))
    return relabel(body, taken)


def origins(term: Term, fused: Collection[str] = ()) -> list[int]:
    """For each stage of the index form, the position of the binding that it is made for.

    One past the last binding stands for the result.
    """
    converter, made = Converter(fused), dict[Var, int]()
    bindings, result = unlet(check_indices(term))

    def build() -> Term:
        for k, binding in enumerate(bindings):
            converter.term(Let((binding,), Lit(True, BOOL)))
            made.update((var, k) for var, _ in converter._blocks[0][len(made) :])
        return converter.stage(converter.term(result))

    return [made.get(var, len(bindings)) for var, _ in unlet(converter.block(build))[0]]


class Converter:
    def __init__(self, fused: Collection[str], facts: Sequence[Condition] = ()) -> None:
        self._fused, self._facts = fused, facts
        self._unstored: set[Term] = set()
        self._terms: dict[Term, Term] = {}
        self._sizes: dict[Symbol, Size] = {}
        self._blocks: list[list[Binding]] = []

    def block(self, build: Thunk) -> Term:
        self._blocks.append([])
        body = build()
        return close(self._blocks.pop(), body, keep=not self._blocks)

    def function(self, params: Sequence[Var], count: Size | None, build: Thunk) -> Lam:
        """If the body surely runs, what doesn't depend on the parameters is computed before.

        So it is in a loop whose length varies from call to call, unless it could fail or not end.
        """
        runs = count is not None and count.interval[0] > 0
        varies = count is not None and is_varying(count)
        self._blocks.append([])
        body = build()
        varying: set[Symbol] = set(params)
        inside = []
        for var, value in self._blocks.pop():
            if varying.isdisjoint(value.free) and (runs or (varies and _is_safe(value))):
                self._blocks[-1].append((var, value))
            else:
                varying.add(var)
                inside.append((var, value))
        return Lam(tuple(params), close(inside, body))

    def stage(self, result: Term) -> Term:
        if is_call(result, TUPLE):
            return TUPLE(*[self.stage(part) for part in result.args])
        return (
            result
            if isinstance(result, Var) and not has_array(result.type)
            else self._result(result)
        )

    def _result(self, result: Term) -> Term:
        bound = any(var is result for var, _ in self._blocks[-1])
        if bound or not isinstance(result, Call | Var):
            return result
        if isinstance(result.type, Array) and is_read(result):
            result = self._copy(result)
        return self._let(result, "result")

    def _copy(self, array: Term) -> Term:
        if not isinstance(array.type, Array):
            return array
        return p.tabulate("i", array.type.length, lambda i: self._copy(element(array, i)))

    def _let(self, value: Term, name: str, like: Var | None = None) -> Term:
        extent = size_of(value.args[0]) if is_call(value, IN_RANGE) else None
        var = Var(name, value.type, extent, like.fields if like else ())
        self._blocks[-1].append((var, value))
        return var.use

    def named(self, value: Term, name: str, like: Var | None = None) -> Term:
        """A term that is free to repeat: the value itself, or a variable for it."""
        if is_call(value, TUPLE):
            names = like.fields if like and like.fields else [name] * len(value.args)
            parts = zip(value.args, names, strict=True)
            return TUPLE(
                *[self.named(part, n if isinstance(n, str) else name) for part, n in parts]
            )
        is_free = value in self._unstored or (isinstance(value.type, Array) and is_view(value))
        if is_free or is_atomic(value):
            return value
        return self._let(value, name, like)

    def _bind(self, var: Var, value: Term) -> None:
        if var.name in self._fused and is_call(value, p.GENERATE):
            self._terms[var] = value
            self._unstored.add(value)
        elif var.extent is not None:
            self._sizes[var] = size_of(self.named(value, var.name))
        else:
            self._terms[var] = self.named(value, var.name, var)

    def _call(self, function: Term, *args: Term) -> Term:
        assert isinstance(function, Lam)
        for param, arg in zip(function.params, args, strict=True):
            self._bind(param, arg)
        return self.term(function.body)

    def _element(self, array: Term, *indices: Size) -> Term:
        for index in indices:
            if is_call(array, p.GENERATE):
                array = self._call(array.args[1], Idx(index))
            elif is_call(array, ARRAY) and index.constant in range(len(array.args)):
                array = array.args[int(index)]
            else:
                array = element(self.named(array, "table" if is_call(array, ARRAY) else "t"), index)
        return array

    def _generate(self, length: Size, body: Callable[[Size], Term], name: str = "i") -> Term:
        i = index_variable(name, length)
        function = self.function([i], length, lambda: body(size(i)))
        if is_call(read := function.body, INDEX) and is_read(read.args[0]):
            whole = size_of(read.args[1]) == size(i) and i not in read.args[0].free
            if whole and p.length_of(read.args[0]) == length:
                return read.args[0]
        return p.GENERATE(Idx(length), function)

    def _source(self, array: Term) -> Term:
        return self.named(self.term(array), "t")

    def term(self, term: Term) -> Term:
        match term:
            case Var():
                return self._terms.get(term, term)
            case Idx(value):
                return Idx(value.substitute(self._sizes))
            case Let(bindings, body):
                for var, bound in bindings:
                    self._bind(var, self._nameless(bound))
                return self.term(body)
            case Call() if term.op in (p.REDUCE, *p.FOLDS, p.ITERATE, p.WHILE):
                # Named, so that it can move out of a loop that it doesn't depend on.
                return self.named(self._nameless(term), "total" if term.op is p.REDUCE else "t")
        return self._nameless(term)

    def _nameless(self, term: Term) -> Term:
        if not isinstance(term, Call):
            return self.term(term) if isinstance(term, Var | Idx | Let) else term
        op, args = term.op, term.args
        if op.definition:
            return self._call(op.definition, *[self.term(arg) for arg in args])
        if view := p.view_of(term):
            return self._view(term, *view)
        if op in _CONVERSIONS:
            return _CONVERSIONS[op](self, term)
        if op in p.STORES and not has_array(term.type):
            return self.term(args[-1])
        new = [self._argument(term, arg) for arg in args]
        return self._simplified(Call(op, tuple(new), term.type, term.span))

    def _argument(self, call: Call, arg: Term) -> Term:
        if not isinstance(arg, Lam):
            return self.term(arg)
        params = [
            v.renamed(extent=v.extent and v.extent.substitute(self._sizes)) for v in arg.params
        ]
        return self.function(
            params, params[-1].extent, lambda: self._call(arg, *[v.use for v in params])
        )

    def _simplified(self, term: Call) -> Term:
        op, args = term.op, term.args
        if op is FIELD:
            return field(self.named(args[1], "t"), int(size_of(args[0])))
        if op is IN_RANGE and isinstance(args[1], Idx):
            inside = in_range(args[1].size, length := size_of(args[0]))
            # Ranges say little where a length varies, but the requirements may say enough.
            is_safe = prove(inside, self._facts) if is_varying(length) else decide(inside)
            return args[1] if is_safe else term
        if op in COMPARISONS.values():
            return term if (known := settled_test(term)) is None else Lit(known, BOOL)
        if op is POW and literal_value(args[1]) == 2:
            return MUL(base := self.named(args[0], "base"), base)
        if op in CASTS.values() and isinstance(type := term.type, Scalar):
            return args[0] if args[0].type == type == type.computed else term
        return integer_arithmetic(term) or term

    def _choice(self, test: Term, yes: Thunk, no: Thunk) -> Term:
        if (known := literal_value(test)) is not None:
            return yes() if known else no()
        return IF(test, self.block(yes), self.block(no))

    def _choose_elements(self, test: Thunk, yes: Thunk, no: Thunk, type: Type) -> Term:
        """A choice of arrays as an array of choices, which can be fused and vectorised."""
        if not isinstance(type, Array):
            return self._choice(self.term(test()), yes, no)

        def each(i: Size) -> Term:
            first, second = (lambda: self._element(yes(), i)), (lambda: self._element(no(), i))
            return self._choose_elements(test, first, second, type.element)

        return self._generate(type.length, each)

    def _view(self, term: Call, rank: int, source: Callable[..., Sequence[Size]]) -> Term:
        array = self._source(term.args[-1])

        def build(*indices: Size) -> Term:
            if len(indices) == rank:
                return self._element(array, *source(term.args, indices))
            return self._generate(p.length_of(term, len(indices)), lambda i: build(*indices, i))

        return build()

    def _map(self, term: Call) -> Term:
        array = self._source(term.args[1])
        return self._generate(
            p.length_of(term), lambda i: self._call(term.args[0], self._element(array, i))
        )

    def _plain_generate(self, term: Call) -> Term:
        name = loop_of(term)[0].name
        return self._generate(p.length_of(term), lambda i: self._call(term.args[1], Idx(i)), name)

    def _reduce(self, term: Call) -> Term:
        function, init, array = term.args[0], self.term(term.args[1]), self._source(term.args[2])
        assert isinstance(function, Lam)
        length = p.length_of(array)
        acc, k = function.params[0].renamed("acc"), index_variable("k", length)

        def step() -> Term:
            return self._call(function, acc, self._element(array, size(k)))

        return p.FOLD(Idx(length), init, self.function([acc, k], length, step))

    def _zip(self, term: Call) -> Term:
        arrays = [self._source(arg) for arg in term.args]
        return self._generate(
            p.length_of(term), lambda i: TUPLE(*[self._element(a, i) for a in arrays])
        )

    def _unzip(self, term: Call) -> Term:
        array = self._source(term.args[0])
        assert isinstance(term.type, Tuple)
        parts = [
            self._generate(p.length_of(array), lambda i, k=k: field(self._element(array, i), k))  # type: ignore[misc]
            for k in range(len(term.type.items))
        ]
        return TUPLE(*parts)

    def _concat(self, term: Call) -> Term:
        first, second = self._source(term.args[0]), self._source(term.args[1])
        split = p.length_of(first)
        type = term.type
        assert isinstance(type, Array)

        def each(i: Size) -> Term:
            branches = (lambda: self._element(first, i)), (lambda: self._element(second, i - split))
            return self._choose_elements(lambda: _less(i, split), *branches, type.element)

        return self._generate(type.length, each)

    def _pad(self, term: Call) -> Term:
        left, fill = size_of(term.args[0]), self.named(self.term(term.args[2]), "fill")
        array = self._source(term.args[3])
        type = term.type
        assert isinstance(type, Array)

        def filled(type: Type) -> Term:
            if not isinstance(type, Array):
                return fill
            return p.tabulate("i", type.length, lambda _: filled(type.element))

        def each(i: Size) -> Term:
            def inside() -> Term:
                has_begun, end = COMPARISONS["<="](Idx(left), Idx(i)), left + p.length_of(array)
                # Ranges alone don't show that an index is below a length that varies.
                return has_begun if end == type.length else both(has_begun, _less(i, end))

            branches = (lambda: self._element(array, i - left)), (lambda: filled(type.element))
            return self._choose_elements(inside, *branches, type.element)

        return self._generate(type.length, each)

    def _if(self, term: Call) -> Term:
        test, yes, no = term.args
        return self._choice(self.term(test), lambda: self.term(yes), lambda: self.term(no))

    def _index(self, term: Call) -> Term:
        return self._element(self.term(term.args[0]), size_of(self.term(term.args[1])))


def _is_safe(value: Term) -> bool:
    return not any(is_call(node, IN_RANGE, p.WHILE, p.ITERATE) for node in walk(value))


def _less(a: Size, b: Size) -> Term:
    return COMPARISONS["<"](Idx(a), Idx(b))


_CONVERSIONS: dict[object, Callable[[Converter, Call], Term]] = {
    p.MAP: Converter._map,
    p.GENERATE: Converter._plain_generate,
    p.REDUCE: Converter._reduce,
    p.ZIP: Converter._zip,
    p.UNZIP: Converter._unzip,
    p.CONCAT: Converter._concat,
    p.PAD: Converter._pad,
    IF: Converter._if,
    INDEX: Converter._index,
}
