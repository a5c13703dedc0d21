"""What is known of indices: which `Int`s are index arithmetic, and what a test says of them.

Each index is proved in range, with the enclosing branches as facts, or else checked.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lift.ir.patterns import ITERATE, WHILE, length_of
from lift.ir.primitives import (
    IF,
    IN_RANGE,
    INDEX,
    Primitive,
    index_variable,
    is_call,
    literal,
    literal_value,
)
from lift.ir.prover import (
    RELATIONS,
    TRUE,
    Comparison,
    Condition,
    Junction,
    decide,
    in_range,
    negate,
    prove,
)
from lift.ir.scalars import ADD, BIT_AND, BIT_OR, BIT_XOR, DIV, INDEX_OPERATORS, MUL, NEG, NOT, SUB
from lift.ir.sizes import OPERATORS, Size, size
from lift.ir.terms import (
    Call,
    Idx,
    Lam,
    Let,
    Lit,
    Term,
    idx,
    let,
    size_of,
    transform,
    walk,
    with_children,
)
from lift.ir.types import BOOL, INT, Scalar, wrapped_int

_MAX_WEIGHT = 48
_MOST_FIELDS = 3
"""A mask with more runs of equal bits is quicker to apply as it is."""


def check_indices(term: Term, facts: tuple[Condition, ...] = ()) -> Term:
    """Make every `xs[i]` safe: what isn't proved becomes `let j = InRange(n, i) in xs[j]`."""
    if not term.has_written_index:
        return term
    if is_call(term, IF):
        test, yes, no = term.args
        branches = [
            check_indices(branch, (*facts, implied(test, outcome)))
            for branch, outcome in ((yes, True), (no, False))
        ]
        return with_children(term, [check_indices(test, facts), *branches])
    term = with_children(term, [check_indices(child, facts) for child in term.children])
    if isinstance(term, Call) and (unit := term.op.definition) and unit.has_written_index:
        checked = Lam(unit.params, check_indices(unit.body, facts))
        return replace(term, op=replace(term.op, definition=checked))
    if not (isinstance(term, Call) and term.op is INDEX and term.span):
        return term
    xs, index = term.args
    checks, xs = (xs.bindings, xs.body) if isinstance(xs, Let) else ((), xs)
    length = length_of(xs)
    if isinstance(index, Idx) and _is_safe(index.size, length, facts):
        return let(checks, INDEX(xs, index))
    position = index_variable("position", length)
    check = IN_RANGE(Idx(length), index, span=term.span)
    return let([*checks, (position, check)], INDEX(xs, position.use))


def _is_safe(index: Size, length: Size, facts: tuple[Condition, ...]) -> bool:
    """An index of an empty range has no value, so code that uses one never runs."""
    is_dead = any(symbol.extent == size(0) for symbol in index.symbols)
    return is_dead or prove(in_range(index, length), facts)


def is_total(term: Term) -> bool:
    """Whether a term can run without the tests around it: it ends, and its reads are in range."""
    for node in walk(term):
        if is_call(node, IN_RANGE, WHILE, ITERATE):
            return False
        if isinstance(node, Call) and node.op.definition and not is_total(node.op.definition):
            return False
        if is_call(node, INDEX):
            array, index = node.args
            if not (isinstance(index, Idx) and prove(in_range(index.size, length_of(array)))):
                return False
    return True


def fits_int(term: Term) -> bool:
    """Whether a term is index arithmetic that never wraps when it is used as an `Int`."""
    return isinstance(term, Idx) and term.size.within(*INT.limits)


def index_arithmetic(op: Primitive, operands: Sequence[Term]) -> Idx | None:
    """An operation on `Int`s as index arithmetic, where that gives the same value."""
    if op is NEG:
        op, operands = SUB, [idx(0), *operands]
    sizes = [operand.size for operand in operands if isinstance(operand, Idx)]
    if op not in INDEX_OPERATORS or len(sizes) != 2 or sum(s.weight for s in sizes) > _MAX_WEIGHT:
        return None
    if op not in (ADD, SUB, MUL) and not all(map(fits_int, operands)):
        return None
    result = OPERATORS[INDEX_OPERATORS[op]](*sizes)
    if result.constant is not None:
        return idx(wrapped_int(result.constant))
    # Wrapping commutes with + - *, so open sizes, which have no bound yet, need no proof.
    is_open = math.inf in map(abs, result.interval) and all(abs(k) < 2**31 for _, k in result.terms)
    return Idx(result) if is_open or result.within(*INT.limits) else None


def integer_arithmetic(call: Call) -> Term | None:
    """An operation on integers as a number or as index arithmetic, if it is one."""
    op, operands = call.op, call.args
    types = [t for each in (call, *operands) if isinstance(t := each.type, Scalar) and t.is_integer]
    if op.meaning is None or len(types) <= len(operands):
        return None
    if simple := index_arithmetic(op, operands):
        return simple
    if None in (numbers := list(map(literal_value, operands))):
        return _bit_arithmetic(op, operands)
    values = (np.array([n]).astype(t.dtype) for n, t in zip(numbers, types[1:], strict=True))
    with np.errstate(all="ignore"):
        return literal(op.meaning(*values)[0], call.type)


def _bit_arithmetic(op: Primitive, operands: Sequence[Term]) -> Idx | None:
    """Of a shift or a mask by a constant."""
    sizes = [size_of(each) for each in operands if fits_int(each) and each.weight <= _MAX_WEIGHT]
    if len(sizes) != len(operands):
        return None
    if op.name == "BitNot":
        return Idx(-sizes[0] - 1)
    if op in (BIT_AND, BIT_OR, BIT_XOR):
        value, mask = sorted(sizes, key=lambda each: each.constant is not None)
        return None if mask.constant is None else _masked(op, value, int(mask))
    if op.name in ("ShiftLeft", "ShiftRight") and sizes[1].constant in range(INT.bits - 1):
        scale = idx(1 << int(sizes[1]))
        return index_arithmetic(MUL if op.name == "ShiftLeft" else DIV, [operands[0], scale])
    return None


def _masked(op: Primitive, value: Size, mask: int) -> Idx | None:
    """Each run of equal bits in the mask keeps, flips, clears or sets one digit of the value."""
    assert op.meaning is not None
    starts = [0, *(k for k in range(1, INT.bits) if (mask >> k ^ mask >> k - 1) & 1)]
    if len(starts) > _MOST_FIELDS:
        return None
    result = size(0)
    for start, end in itertools.zip_longest(starts, starts[1:]):
        digit, ones = value // (1 << start), -1
        if end is not None:
            digit, ones = digit % (1 << end - start), (1 << end - start) - 1
        from_zero, from_one = (int(op.meaning(bit, mask >> start & 1)) for bit in (0, 1))
        result += (digit * (from_one - from_zero) + from_zero * ones) * (1 << start)
    return Idx(result)


def implied(test: Term, outcome: bool = True) -> Condition:
    """What is known of indices where a Bool term has this outcome."""
    if is_call(test, NOT):
        return implied(test.args[0], not outcome)
    if is_call(test, IF):
        first, yes, no = test.args
        cases = [
            (implied(first, b), implied(arm, outcome)) for b, arm in ((True, yes), (False, no))
        ]
        return Junction("||", tuple(Junction("&&", case) for case in cases))
    if isinstance(test, Call) and test.op.name in RELATIONS and all(map(fits_int, test.args)):
        left, right = (arg.size for arg in test.args if isinstance(arg, Idx))
        condition = Comparison(left, test.op.name, right)
        return condition if outcome else negate(condition)
    return negate(TRUE) if literal_value(test) is (not outcome) else TRUE


def settled_test(test: Term) -> bool | None:
    """The outcome of a Bool term, where the ranges of its indices decide it."""
    return next((b for b in (True, False) if decide(implied(test, not b)) is False), None)


def without_settled_branches(term: Term) -> Term:
    """A term in which each `if` that can go only one way is that branch."""

    def change(node: Term) -> Term | None:
        if not is_call(node, IF):
            return None
        if (outcome := settled_test(node.args[0])) is not None:
            return transform(node.children[2 - outcome], change)
        # `a && b` is `if a then b else False`, so `b` is a branch that may itself be settled.
        test, *arms = (transform(child, change) for child in node.children)
        outcomes = [settled_test(arm) if arm.type == BOOL else None for arm in arms]
        if outcomes == [True, False]:
            return test
        arms = [arm if b is None else Lit(b, BOOL) for arm, b in zip(arms, outcomes, strict=True)]
        return with_children(node, [test, *arms])

    return transform(term, change)
