"""A loop over bits, each of whose results is an exclusive or of input bits, becomes tables.

Such a function is affine over GF(2), so its values at zero and at each single bit say all about it.
The loop runs here on those samples, for as long as each of its operations is known to be affine.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import reduce
from typing import Any

import numpy as np

from lift.ir import patterns as p
from lift.ir.errors import RewriteError
from lift.ir.primitives import (
    ARRAY,
    FIELD,
    IF,
    IN_RANGE,
    TUPLE,
    element,
    index_variable,
    is_call,
    is_read,
    literal,
    literal_value,
)
from lift.ir.scalars import BIT_AND, BIT_XOR, CASTS, OPERATIONS, Values, cast
from lift.ir.sizes import size
from lift.ir.terms import (
    Binding,
    Call,
    Idx,
    Let,
    Term,
    Var,
    fingerprint,
    idx,
    instantiate,
    live_let,
    size_of,
)
from lift.ir.types import BOOL, INT, Scalar, Tuple, Type
from lift.rewrites.rule import Context, examples, rule
from lift.rewrites.runs import start_of, step_of

_MOST_STEPS = 64
"""A step for each bit of the widest integer."""
_MOST_NESTED_STEPS = 512
"""Those of the loops inside it too, each of which takes its time to compile."""
_MOST_INPUT_BITS = 256
"""Their 32 tables of `Int`s are all that a first-level cache holds."""
_SHIFTS = OPERATIONS["ShiftRight"], OPERATIONS["ShiftLeft"]
_NOT_AFFINE = "its bits are not known to be exclusive ors of its inputs' bits"


def _is_integers(type: Type) -> bool:
    if isinstance(type, Tuple):
        return all(map(_is_integers, type.items))
    return isinstance(type, Scalar) and type.is_integer


def is_short_on_integers(term: Term) -> bool:
    count = literal_value(term.args[0]) if is_call(term, p.FOLD, p.ITERATE) else None
    return count is not None and 0 < count <= _MOST_STEPS and _is_integers(term.type)


@rule(
    "bit-tables",
    "loops",
    is_short_on_integers,
    purpose="choose what to store",
    suits=(),
    test=examples(
        "Iterate(8, c => BitXor(ShiftRight(c, 1), if BitAnd(c, 1) == 1 then 33800 else 0), z)",
        """(z, xs[0]) >> Iterate(5, (c, b) =>
           (if BitXor(c, b) < 0 then BitXor(c * 2, 4129) else c * 2, ShiftLeft(b, 1)))""",
        types=["Int"],
    ),
)
def bit_tables(term: Call, context: Context) -> Term:
    """Replaces a short loop whose bits are exclusive ors of its inputs' bits, such as a shift
    register, by a table for each byte of the inputs. A byte that is only shifted needs none.

    Iterate(2, c => BitXor(ShiftRight(c, 1), BitAnd(c, 1) * 12), x)
    ~> BitXor(ShiftRight(x, 2), [0, 6, 12, 10][BitAnd(x, 3)])
    """
    return by_tables(term, context.fresh)


def by_tables(loop: Call, fresh: Callable[[str], str] = str) -> Term:
    sampler = _Sampler(loop)
    samples = sampler.run(loop)
    names = {term: Var(fresh("bits"), term.type) for term in sampler.inputs}
    bindings: list[Binding] = [(var, term) for term, var in names.items()]

    def parts(change: Values, type: Scalar) -> Iterator[Term]:
        for term, (own, places) in sampler.inputs.items():
            shifted, columns = _shifted(names[term], own[places], change[places], type)
            yield from shifted
            for low in _bytes_in(columns):
                entries = [0]
                for column in columns[low : low + 8].tolist():
                    entries += [entry ^ column for entry in entries]
                items = ARRAY(*(literal(entry, type) for entry in entries))
                bindings.append((table := Var(fresh("table"), items.type), items))
                if isinstance(term, Idx):
                    yield element(table, term.size // (1 << low) % len(entries))
                    continue
                high = _SHIFTS[0](names[term], idx(low)) if low else names[term]
                byte = BIT_AND(cast(high, INT), idx(0xFF))
                at = index_variable("byte", len(entries))
                bindings.append((at, IN_RANGE(idx(len(entries)), byte, span=loop.span)))
                yield element(table, size(at))

    def result(values: Any, type: Type) -> Term:
        if isinstance(type, Tuple):
            return TUPLE(*map(result, values, type.items))
        assert isinstance(type, Scalar)
        terms = [*parts(values ^ values[0], type), *[literal(values[0], type)] * bool(values[0])]
        return reduce(BIT_XOR, terms) if terms else literal(0, type)

    body = result(samples, loop.type)
    return live_let(bindings, body)


def _bytes_in(columns: Values) -> list[int]:
    return [low for low in range(0, len(columns), 8) if columns[low : low + 8].any()]


def _shifted(x: Term, bits: Values, columns: Values, type: Scalar) -> tuple[list[Term], Values]:
    """The shift of an input, if any, that leaves the fewest bytes to tables; and what it leaves."""
    mask, bits = np.bitwise_or.reduce(columns), bits.astype(type.dtype)
    counts = np.arange(type.bits, dtype=type.dtype)[:, None]
    shifts = np.concatenate([bits >> counts, bits << counts])
    left = [len(_bytes_in(each)) for each in columns ^ shifts & mask]
    if left[best := int(np.argmin(left))] >= len(_bytes_in(columns)):
        return [], columns
    term = _SHIFTS[best // type.bits](cast(x, type), idx(best % type.bits))
    term = BIT_AND(term, literal(mask, type)) if (shifts[best] & ~mask).any() else term
    return [term], columns ^ shifts[best] & mask


class _Sampler:
    """A value is an array: at inputs that are all zero, and then at each of their bits in turn."""

    def __init__(self, loop: Call) -> None:
        self._outer, self._used, self._steps = step_of(loop).free, 1, 0
        self._values: dict[Term, Any] = {}
        self.inputs: dict[Term, tuple[Values, slice]] = {}
        """Each one's samples, and those among them in which one of its own bits is set."""

    def run(self, loop: Call) -> Any:
        start, step = start_of(loop), step_of(loop)
        state = self._value(start) if self._values else self._input(start)
        self._steps += (count := literal_value(loop.args[0]))
        if self._steps > _MOST_NESTED_STEPS:
            raise RewriteError("it takes too many steps")
        for k in range(count):
            self._values[step.params[0]] = state
            state = self._value(instantiate(step, step.params[0], *[idx(k)] * (loop.op is p.FOLD)))
        return state

    def _input(self, term: Term) -> Any:
        if is_call(term, TUPLE):
            return tuple(map(self._input, term.args))
        if not isinstance(type := term.type, Scalar) or type.is_float:
            raise RewriteError("it is not a function of integers alone")
        samples = np.zeros(_MOST_INPUT_BITS + 1, type.dtype)
        if (known := literal_value(term)) is not None:
            return samples + np.array(known).astype(type.dtype)
        key = next((each for each in self.inputs if fingerprint(each) == fingerprint(term)), term)
        if key not in self.inputs:
            bits = type.bits
            if isinstance(term, Idx) and term.size.within(0, INT.limits[1]):
                bits = max(1, int(term.size.interval[1]).bit_length())
            if not type.is_integer or self._used + bits > len(samples):
                raise RewriteError("its inputs are not a few integers")
            places = slice(self._used, self._used + bits)
            samples[places] = np.ones(bits, type.dtype) << np.arange(bits, dtype=type.dtype)
            self.inputs[key], self._used = (samples, places), places.stop
        return self.inputs[key][0]

    def _value(self, term: Term) -> Any:
        if term in self._values:
            return self._values[term]
        if isinstance(term, Let):
            for var, value in term.bindings:
                self._values[var] = self._value(value)
            return self._value(term.body)
        if term.free <= self._outer and (is_read(term) or not isinstance(term, Call)):
            return self._input(term)
        if is_call(term, FIELD):
            return self._value(term.args[1])[int(size_of(term.args[0]))]
        if is_call(term, TUPLE):
            return tuple(map(self._value, term.args))
        if is_call(term, IF):
            return _chosen(*map(self._value, term.args))
        if isinstance(term, Call) and is_short_on_integers(term):
            return self.run(term)
        is_exact = term.type == BOOL or _is_integers(term.type)
        if isinstance(term, Call) and term.op.meaning and is_exact:
            operands = [self._value(arg) for arg in term.args]
            if _is_affine(term, operands):
                with np.errstate(all="ignore"):
                    return term.op.meaning(*operands)
        raise RewriteError(_NOT_AFFINE)


def _changing(values: Values) -> int:
    """The bits that are not the same for all inputs."""
    return int(np.bitwise_or.reduce(values ^ values[0]))


def _has_one_bit(*operands: Values) -> bool:
    """Whether they take only two values together. Any function of those is affine."""
    return len(set(zip(*(each.tolist() for each in operands), strict=True))) <= 2


def _chosen(test: Values, yes: Any, no: Any) -> Any:
    if isinstance(yes, tuple):
        return tuple(_chosen(test, *pair) for pair in zip(yes, no, strict=True))
    if _changing(test) and _changing(yes ^ no) and not _has_one_bit(test, yes, no):
        raise RewriteError(_NOT_AFFINE)
    return np.where(test, yes, no)


def _is_affine(call: Call, operands: list[Values]) -> bool:
    a, b = operands[0], operands[-1]
    if _has_one_bit(*operands):
        return True

    def is_power_of_two(values: Values) -> bool:
        return not _changing(values) and values[0] > 0 and int(values[0]).bit_count() == 1

    match call.op.name:
        case "BitXor" | "BitNot":
            return True
        case "BitAnd" | "BitOr":
            return not _changing(a) & _changing(b)
        case "Add":
            return not np.bitwise_or.reduce(a) & np.bitwise_or.reduce(b)
        case "ShiftLeft" | "ShiftRight":
            return not _changing(b)
        case "Mul":
            return is_power_of_two(a) or is_power_of_two(b)
        case "Div" | "remainder":
            return is_power_of_two(b)
        case "==" | "!=":
            return _has_one_bit(a ^ b)
        case "<" | ">=":
            return not b.any()
    return call.op in CASTS.values() and _is_integers(call.type)
