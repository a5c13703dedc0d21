"""Which products are fused with the sums that take them. No compiler is left to choose.

A fused product is not rounded, so `x * s - top` isn't 0 where `top` is the same `x * s`, rounded.
A product is therefore fused only if every product that may have the same factors is fused too.
Value numbering that ignores indices tells which those are, through copies and recomputation.
A choice has the numbers of all its branches, since one copy of it may have been settled.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import replace
from functools import cache
from itertools import product
from typing import Any

from lift.ir import patterns as p
from lift.ir.primitives import ARRAY, FIELD, IF, INDEX, TUPLE, Primitive, is_call
from lift.ir.scalars import ADD, CASTS, MAX, MIN, MUL, NEG, SUB
from lift.ir.terms import (
    Call,
    Function,
    Lam,
    Let,
    Lit,
    Term,
    let,
    size_of,
    transform,
    unlet,
    with_children,
)
from lift.ir.types import BYTES, Scalar, assemble, map_leaves
from lift.ir.varying import open_leaves

FMA = Primitive("fma", ("value",) * 3, lambda _, a, b, c: a.type, meaning=lambda a, b, c: a * b + c)

_COMMUTING = (ADD, MUL)
_BUCKETS = 61

Numbers = frozenset[int]
"""The values that a scalar, or any element of an array, may have. Literals' are negative."""
Value = Any
"""Nested tuples of `Numbers`."""
Operands = tuple[Numbers, ...]


def with_multiply_adds(function: Function) -> Function:
    numbering = _Numbering()
    for param in function.params:
        leaves = range(len(open_leaves(param.type)))
        numbering.values[param] = assemble(param.type, [numbering.of((param, k)) for k in leaves])
    numbering.visit(function.body, can_fuse=True)
    fused = numbering.fused()

    def fuse(term: Term) -> Term | None:
        if not isinstance(term, Call) or term not in fused:
            return None
        side = _product_side(term)
        assert side is not None
        whole = with_children(term, [transform(arg, fuse) for arg in term.args]).children
        (bindings, times), addend = unlet(whole[side]), whole[1 - side]
        a, b = times.children
        if term.op is SUB:
            a, addend = (NEG(a), addend) if side else (a, NEG(addend))
        return let(bindings, FMA(a, b, addend))

    return replace(function, body=transform(function.body, fuse))


def _is_float(term: Term) -> bool:
    return isinstance(term.type, Scalar) and term.type.is_float


def _product_side(term: Call) -> int | None:
    """Which operand of a sum of floats it would fuse."""
    if term.op not in (ADD, SUB) or not _is_float(term):
        return None
    return next((k for k in (1, 0) if is_call(unlet(term.args[k])[1], MUL)), None)


class _Numbering:
    def __init__(self) -> None:
        self.values: dict[Term, Value] = {}
        self._numbers: dict[Hashable, int] = {}
        self._operations: dict[int, tuple[Primitive, Operands]] = {}
        self._candidates: dict[Term, set[Operands]] = defaultdict(set)
        """For each sum, the factors of the product that it would fuse."""
        self._rounded: set[Operands] = set()
        self._may_equal = cache(self._have_a_value_in_common)

    def fused(self) -> set[Term]:
        """A product that is ruled out is rounded, and may rule out others."""
        rest, rounded = dict(self._candidates), self._rounded
        while rounded:
            hit = self._matching(set[Operands]().union(*rest.values()), rounded)
            out = [sum for sum, factors in rest.items() if factors & hit]
            rounded = set[Operands]().union(*map(rest.pop, out))
        return set(rest)

    def _matching(self, products: set[Operands], others: set[Operands]) -> set[Operands]:
        """The products that may equal one of the others. Only those of one shape are compared."""
        by_shape = defaultdict(list)
        for other in others:
            for shape in self._shapes(other):
                by_shape[shape].append(other)
        return {
            a
            for a in products
            if any(self._may_match(MUL, a, b) for shape in self._shapes(a) for b in by_shape[shape])
        }

    def _shapes(self, factors: Operands) -> set[frozenset[Hashable]]:
        """Each factor as its last operator, or as a bucket, since a table has many literals."""
        roots = (
            {self._operations[n][0] if n in self._operations else n % _BUCKETS for n in each}
            for each in factors
        )
        return set(map(frozenset, product(*roots)))

    def _may_match(self, op: Primitive, a: Operands, b: Operands) -> bool:
        orders = (b, b[::-1]) if op in _COMMUTING else (b,)
        return any(all(map(self._may_equal, a, each)) for each in orders)

    def _have_a_value_in_common(self, a: Numbers, b: Numbers) -> bool:
        left, right = (
            [self._operations[n] for n in each if n in self._operations] for each in (a, b)
        )
        return not a.isdisjoint(b) or any(
            op is other and self._may_match(op, xs, ys)
            for (op, xs), (other, ys) in product(left, right)
        )

    def of(self, key: Hashable, sign: int = 1) -> Numbers:
        return frozenset([sign * self._numbers.setdefault(key, len(self._numbers) + 1)])

    def visit(self, term: Term, can_fuse: bool, sum: Call | None = None) -> Value:
        """`sum` takes the term, and would fuse it."""
        if isinstance(term, Let):
            for var, value in term.bindings:
                self.values[var] = self.visit(value, can_fuse)
            return self.visit(term.body, can_fuse, sum)
        if isinstance(term, Lit):
            return self.of(term.value, -1)
        if not isinstance(term, Call):
            return self.values.get(term) or self.of("any index")
        if any(isinstance(arg, Lam) for arg in term.args):
            return self._loop(term, can_fuse)
        side = _product_side(term) if can_fuse else None
        args = [
            self.visit(a, can_fuse, term if k == side else None) for k, a in enumerate(term.args)
        ]
        if term.op is MUL and _is_float(term):
            # A product with zero is exact, whether it is fused or not.
            factors = _ordered([each - self.of(0, -1) or each for each in args])
            (self._candidates[sum] if sum else self._rounded).add(factors)
        return self._result(term, args)

    def _result(self, term: Call, args: list[Value]) -> Value:
        op = term.op
        if op.definition:
            return self._enter(op.definition, args, can_fuse=False)
        if op in (TUPLE, p.ZIP):
            return tuple(args)
        if op is FIELD:
            return args[1][int(size_of(term.args[0]))]
        if op in (MIN, MAX, ARRAY, p.CONCAT):
            return _either(args)
        if op is IF or (op is p.PAD and not p.view_of(term)):
            return _either(args[-2:])
        if op in CASTS.values() and term.args[0].type in BYTES:
            # A table may have been made for all the values of a byte.
            args = [self.of("any byte")]
        if op.meaning:
            operation = op, _ordered(args) if op in _COMMUTING else tuple(args)
            (number,) = numbers = self.of(operation)
            self._operations[number] = operation
            return numbers
        return args[0 if op is INDEX else -1]

    def _loop(self, term: Call, can_fuse: bool) -> Value:
        """A state counts as its start while its step is read."""
        op, functions = term.op, [arg for arg in term.args if isinstance(arg, Lam)]
        data = [self.visit(arg, can_fuse) for arg in term.args if not isinstance(arg, Lam)]
        if op in p.GENERATES:
            return self.visit(functions[0].body, can_fuse)
        if op is p.MAP:
            return self._enter(functions[0], data, can_fuse)
        if op is p.REDUCE_BY_INDEX:
            # An atomic update adds a value that is already rounded.
            args, can_fuse = [data[1], data[2][1]], False
        else:
            args = data if op in (p.REDUCE, p.SCAN) else data[-1:]
        *_, last = [self._enter(function, args, can_fuse) for function in functions]
        return last[1] if op is p.SWEEP else _either([args[0], last])

    def _enter(self, function: Lam, args: Iterable[Value], can_fuse: bool) -> Value:
        self.values.update(zip(function.params, args, strict=False))
        return self.visit(function.body, can_fuse)


def _either(values: list[Value]) -> Value:
    return map_leaves(frozenset[int]().union, *values)


def _ordered(operands: list[Numbers]) -> Operands:
    """Literals and inputs first, so that most comparisons end before they go deep."""
    return tuple(sorted(operands, key=max))
