"""The sizes of a call by name: leaving some of them open, and finding their later values."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from lift.ir.interpreter import interpret
from lift.ir.memo import cached_property
from lift.ir.prover import RELATIONS, Comparison, Condition
from lift.ir.sizes import Size, Symbol, size
from lift.ir.terms import Computed, Function, Idx, Lam, Var, walk
from lift.ir.types import INT, Array, Leaf, Scalar, Tuple, Type, leaves, map_type, shape_of
from lift.ir.varying import LARGEST, open_leaves, product, value_of, with_sizes
from lift.syntax.inference import Dimension

_TYPICAL_ELEMENTS = 1 << 20
"""Strategies plan for inputs of this size, whatever the first call has. So the code doesn't depend
on the order of the calls, and one entry in the cache serves all."""
_TYPICAL_SIZES = [1 << bits for bits in range(5, 21)]
"""Even the least is long enough for vectors, and for a copy that is packed to repay its cost."""
_TYPICAL_WINDOW = 16

Equation = tuple[Size, int]
"""A length over size names, and the number that it must be."""


def named_types(declared: Mapping[str, Type | None], given: Mapping[str, Type]) -> dict[str, Type]:
    """Each input's type over size names. An untyped one's are like `Length(xs[0])`."""

    def named(type: Type, origin: str) -> Type:
        if isinstance(type, Array):
            return Array(size(Symbol(f"Length({origin})")), named(type.element, f"{origin}[0]"))
        if isinstance(type, Tuple):
            return Tuple(tuple(named(t, f"Field({k}, {origin})") for k, t in enumerate(type.items)))
        return type

    return {name: type or named(given[name], name) for name, type in declared.items()}


def lengths_in(type: Type) -> Iterator[Size]:
    lengths, inner = shape_of(type)
    yield from lengths
    for item in inner.items if isinstance(inner, Tuple) else ():
        yield from lengths_in(item)


def symbols_in(type: Type) -> list[Symbol]:
    found = (sorted(length.symbols, key=lambda symbol: symbol.order) for length in lengths_in(type))
    return list(dict.fromkeys(symbol for symbols in found for symbol in symbols))


def names_in(type: Type) -> set[str]:
    return {symbol.name for symbol in symbols_in(type)}


def equations(named: Type, actual: Type) -> list[Equation]:
    """The lengths in two types of one form, side by side."""
    return list(zip(lengths_in(named), map(int, lengths_in(actual)), strict=False))


def solve(pending: Sequence[Equation], known: Mapping[str, Any]) -> dict[str, Any]:
    """The known values, and those that follow from equations which are linear in one unknown."""
    values = dict(known)
    while True:
        waiting = []
        for length, count in pending:
            unknown = [symbol for symbol in length.symbols if symbol.name not in values]
            factor = length.stride(unknown[0]) if len(unknown) == 1 else None
            if factor is not None and (step := value_of(factor, values)):
                rest = value_of(length, values | {unknown[0].name: 0})
                values[unknown[0].name] = (count - rest) // step
            elif unknown:
                waiting.append((length, count))
        if len(waiting) == len(pending):
            return values
        pending = waiting


def filled(length: Size, values: Mapping[str, int]) -> Size:
    """With numbers in place of the names that have values."""
    return length.substitute({s: size(values[s.name]) for s in length.symbols if s.name in values})


def solved(
    named: Mapping[str, Type], actual: Mapping[str, Type], scalars: Mapping[str, Any]
) -> dict[str, Any] | None:
    """The values of the size names, with the scalars; None unless they give the actual types."""
    pairs = [pair for name, type in named.items() for pair in equations(type, actual[name])]
    values = solve(pairs, scalars)
    is_settled = all(symbol.name in values for length, _ in pairs for symbol in length.symbols)
    return values if is_settled and all(value_of(n, values) == k for n, k in pairs) else None


def open_function(
    elaborate: Callable[[dict[str, Type], dict[str, Any], dict[str, Var]], Function],
    named: Mapping[str, Type],
    values: Mapping[str, Any],
    varying: Collection[str],
    untyped: Collection[str],
) -> Function:
    """The function in which these sizes and scalar inputs vary, and the others have `values`.

    `elaborate` is given the inputs' types, the fixed scalars, and the scalars that vary.
    """
    inputs = {
        name: Var(name, type, interval=(0, LARGEST))
        for name, type in named.items()
        if name in varying and isinstance(type, Scalar)
    }
    symbols: dict[str, Symbol] = {name: var for name, var in inputs.items() if var.type == INT}

    def replacement(old: Symbol) -> Size:
        if old.name not in varying:
            return size(values[old.name])
        new = (Dimension if isinstance(old, Dimension) else Symbol)(old.name, (0, LARGEST))
        return size(symbols.setdefault(old.name, new))

    def opened(length: Size) -> Size:
        olds = sorted(length.symbols, key=lambda symbol: symbol.order)
        return length.substitute({old: replacement(old) for old in olds})

    types = {name: map_type(type, opened) for name, type in named.items()}
    fixed = {name: values[name] for name in named if name in values and name not in varying}
    function = elaborate(types, fixed, inputs)
    if equal := _equal_lengths(function):
        types = {name: map_type(t, lambda n: n.substitute(equal)) for name, t in types.items()}
        function = elaborate(types, fixed, inputs)
    opened_sizes = (*(s for s in symbols.values() if s not in equal), *_computed(function))
    return replace(
        function,
        untyped=frozenset(param for param in function.params if param.name in untyped),
        varying=tuple(_typical_sizes(function, opened_sizes).items()),
    )


def _equal_lengths(function: Function) -> dict[Symbol, Size]:
    """The inputs' lengths that are required to equal another, or a number. With that in their
    place, the rules need no requirement to see that a read stays in range."""

    def is_named(length: Size) -> bool:
        return type(length.atom) in (Symbol, Dimension)

    equal: dict[Symbol, Size] = {}
    for condition in (each.condition for each in function.requirements):
        if isinstance(condition, Comparison) and condition.relation == "==":
            sides = (side.substitute(equal) for side in (condition.left, condition.right))
            kept, other = sorted(sides, key=is_named)
            if kept != other and is_named(other) and (is_named(kept) or not kept.symbols):
                new = dict.fromkeys(other.symbols, kept)
                equal = {symbol: length.substitute(new) for symbol, length in equal.items()} | new
    return equal


def _typical_sizes(function: Function, sizes: Sequence[Symbol]) -> dict[Symbol, int]:
    """Values at which an array of the inputs or the result is of typical size.

    They are all the same, but for those that shorten another length, as a window's does.
    """
    lengths = {node.type.length for node in walk(function.body) if isinstance(node.type, Array)}
    windows = {atom for length in lengths for atoms, k in length.terms if k < 0 for atom in atoms}
    types = [function.body.type, *(param.type for param in function.params)]
    counts = [size(product(shape)) for type in types for shape, _ in open_leaves(type)]
    for n in _TYPICAL_SIZES:
        values = {symbol: _TYPICAL_WINDOW if symbol in windows else n for symbol in sizes}
        if any(c.symbols and c.evaluate(values.get) >= _TYPICAL_ELEMENTS for c in counts):
            break
    return values


def form(type: Type) -> Type:
    """A type without its lengths."""
    return map_type(type, lambda _: size(0))


class Layout(NamedTuple):
    """What one build needs to know of a call's shapes."""

    sizes: tuple[tuple[int, ...], ...]
    """The last input of code whose sizes vary, which holds their values. Other code has none."""
    results: list[Leaf]


class OpenSizes:
    """What a function whose sizes vary asks of each call."""

    def __init__(self, function: Function) -> None:
        self._function = function
        self._types = {param.name: param.type for param in function.params}

    def layout(self, types: Mapping[str, Type], scalars: Mapping[str, Any]) -> Layout | None:
        """None where its code can't serve: a type differs, a requirement fails, or a size is too
        large."""
        if any(form(type) != form(self._types[name]) for name, type in types.items()):
            return None
        values = solved({name: self._types[name] for name in types}, types, scalars)
        if values is None:
            return None
        known: dict[Symbol, int] = {}
        for symbol, _ in self._function.varying:
            if isinstance(symbol, Computed):
                values[symbol.name] = _compute(symbol, known, scalars)
            known[symbol] = values[symbol.name]
            if not symbol.interval[0] <= known[symbol] <= symbol.interval[1]:
                return None
        is_met = all(_holds(each.condition, values) for each in self._function.requirements)
        if not (is_met and all(value_of(n, values) <= INT.limits[1] for n in self._large_lengths)):
            return None
        result = map_type(self._function.body.type, lambda n: size(value_of(n, values)))
        return Layout((tuple(known.values()),), leaves(result))

    @cached_property
    def _large_lengths(self) -> set[Size]:
        """Those that might not fit an `Int`, which only specialising finds out for certain."""
        types = (node.type for node in walk(self._function.body))
        found = {type.length for type in types if isinstance(type, Array)}
        return {length for length in found if length.interval[1] > INT.limits[1]}


def _holds(condition: Condition, values: Mapping[str, int]) -> bool:
    if isinstance(condition, Comparison):
        sides = value_of(condition.left, values), value_of(condition.right, values)
        return bool(RELATIONS[condition.relation](*sides))
    join = all if condition.connective == "&&" else any
    return join(_holds(part, values) for part in condition.parts)


def _compute(symbol: Computed, known: Mapping[Symbol, int], scalars: Mapping[str, Any]) -> int:
    params = tuple(s for s in symbol.term.free if isinstance(s, Var) and s not in known)
    closed = with_sizes(known)(Lam(params, symbol.term))
    assert isinstance(closed, Lam)
    args = [np.asarray(scalars[p.name], p.type.dtype) for p in params if isinstance(p.type, Scalar)]
    return int(interpret(Function("size", closed.params, closed.body), args))


def _computed(function: Function) -> list[Computed]:
    """In the order that they were made, so each comes after those that it uses."""
    pending = set(function.body.free).union(*(_sides(r.condition) for r in function.requirements))
    for node in walk(function.body):
        pending.update(node.free if isinstance(node, Idx) else symbols_in(node.type))
    found: set[Computed] = set()
    while pending:
        if isinstance(symbol := pending.pop(), Computed) and symbol not in found:
            found.add(symbol)
            pending |= symbol.term.free
    return sorted(found, key=lambda symbol: symbol.order)


def _sides(condition: Condition) -> frozenset[Symbol]:
    if isinstance(condition, Comparison):
        return condition.left.symbols | condition.right.symbols
    return frozenset().union(*map(_sides, condition.parts))
