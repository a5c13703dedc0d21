"""Sizes that vary from call to call: they stay symbols all the way into the kernels."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import cache

from lift.ir.sizes import Size, Symbol, recombine, size
from lift.ir.terms import Call, Idx, Lam, Let, Term, Var
from lift.ir.types import Scalar, Tuple, Type, map_type, shape_of

LARGEST = 2**28
"""The most that a varying size may be. With a bound, `Min(2 * x + 1, W - 1)` is known not to wrap,
and so is index arithmetic, as it is for a fixed `W`."""

Length = int | Size
"""A number wherever it is one."""
OpenLeaf = tuple[tuple[Length, ...], Scalar]


def plain(length: Length) -> Length:
    return length if isinstance(length, int) or length.constant is None else length.constant


def open_leaves(type: Type) -> list[OpenLeaf]:
    """`leaves`, for a type whose lengths may vary."""
    shape, inner = shape_of(type)
    lengths = tuple(map(plain, shape))
    if isinstance(inner, Tuple):
        return [(lengths + rest, t) for item in inner.items for rest, t in open_leaves(item)]
    assert isinstance(inner, Scalar)
    return [(lengths, inner)]


def is_fixed(type: Type) -> bool:
    return all(isinstance(n, int) for shape, _ in open_leaves(type) for n in shape)


def is_varying(length: Size) -> bool:
    """Unlike a size that is open only since there are no inputs yet, it has a bound."""
    symbols = length.symbols
    return bool(symbols) and all(s.extent is None and s.interval[1] == LARGEST for s in symbols)


def depends_on_indices(length: Size) -> bool:
    """Whether a loop's length depends on the loops around it, as that of a fold's chunk does."""
    return any(symbol.extent is not None for symbol in length.symbols)


def product(lengths: Iterable[Length]) -> Length:
    total: Length = 1
    for length in lengths:
        total = total * length
    return plain(total)


def value_of(length: Length, values: Mapping[str, int]) -> int:
    """In a call where the varying sizes of these names have these values."""
    return length if isinstance(length, int) else length.evaluate(lambda each: values[each.name])


def with_sizes(values: Mapping[Symbol, int]) -> Callable[[Term], Term]:
    """A function that replaces symbols by numbers in a term, and in its types.

    Free indices and arrays are replaced as well, by ones of the same names. A part that several
    terms share is worked out once, so the results share it too.
    """
    sizes = {symbol: size(value) for symbol, value in values.items()}
    copies: dict[Var, Var] = {}

    @cache
    def fixed(value: Size) -> Size:
        for symbol in value.symbols:
            if isinstance(symbol, Var) and symbol not in sizes:
                variable(symbol)
        return recombine(value.substitute(sizes))

    def variable(var: Var) -> Var:
        if var not in copies:
            extent = var.extent and fixed(var.extent)
            copies[var] = Var(var.name, map_type(var.type, fixed), extent, var.fields)
            if extent is not None:
                sizes[var] = size(copies[var])
        return copies[var]

    @cache
    def visit(node: Term) -> Term:
        match node:
            case Var():
                return variable(node)
            case Idx():
                return Idx(fixed(node.size))
            case Lam(params, body):
                return Lam(tuple(map(variable, params)), visit(body))
            case Let(bindings, body):
                return Let(tuple((variable(v), visit(value)) for v, value in bindings), visit(body))
            case Call(op, args, type, span):
                return Call(op, tuple(map(visit, args)), map_type(type, fixed), span)
        return node

    return visit
