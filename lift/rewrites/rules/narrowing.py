"""Integer arithmetic in as few bits as its values need, so that a vector has more lanes."""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

from lift.analysis.accesses import reads
from lift.analysis.intervals import Intervals, holds, hull, integer_of
from lift.ir import patterns as p
from lift.ir.errors import RewriteError
from lift.ir.primitives import ARRAY, IF, INDEX, indexed, is_call, literal_value
from lift.ir.scalars import CASTS, COMPARISONS, MAX, MIN, OPERATIONS, cast
from lift.ir.terms import Binding, Call, Lam, Let, Lit, Term, Var, idx, let, unlet, with_children
from lift.ir.types import BOOL, INT, SCALARS, Scalar, has_array
from lift.rewrites.rule import Context, examples, name_list, rule

NARROW = [SCALARS[name] for name in ("UInt8", "Int8", "UInt16", "Int16")]
INT16 = NARROW[-1]

_WRAPPING = [
    OPERATIONS[name]
    for name in ("Add", "Sub", "Mul", "negation", "BitAnd", "BitOr", "BitXor", "BitNot")
]
"""The low bits of their results depend only on the low bits of their operands."""
_ON_VALUES = [OPERATIONS[name] for name in ("Min", "Max", "Abs")]
_BY_A_NUMBER = [OPERATIONS[name] for name in ("Div", "remainder", "ShiftRight", "ShiftLeft")]
"""These and the last need their operands whole. By a variable, narrow vectors are no quicker."""


@rule(
    "narrow",
    "loops",
    None,
    purpose="narrow the integers",
    suits=(),
    test=examples(
        """let a = xs >> Map(UInt8) in let b = ys >> Map(Int8) in
           let t = Generate(N, i => Min(Int(a[i]) + Int(b[i]), 200) / 3) in
           Generate(N, i => if t[i] > 9 then UInt8(t[i] * 999) else UInt8(Abs(t[N - 1 - i])))""",
        """let a = A >> Map2D(UInt8) in let w = [1, -2, 1] in
           let t = Generate(M, i => Fold(3, 0, (s, k) => s + w[k] * Int(a[i][k % K]))) in
           Generate(M, i => ShiftRight(t[i], 1) % 7)""",
        arrays=["t"],
        types=["Int"],
        setup=[{"rule": "index-form"}],
    ),
)
def narrow(program: Term, context: Context, arrays: Any) -> Term:
    """Computes the named stages in integers of 8 or 16 bits, wherever interval arithmetic shows
    that the values fit, or a cast keeps only their low bits. A stage whose elements fit is stored
    in the narrow type, unless it is a result. No value changes.

    Generate(n, i => UInt8(Min(Int(UInt8(xs[i])) + 9, 255)))
    ~> Generate(n, i => UInt8(Min(UInt16(UInt8(xs[i])) + 9, 255)))
    """
    names = name_list("arrays", arrays)
    if missing := set(names) - {var.name for var, _ in unlet(program)[0]}:
        raise RewriteError(f"there is no stage called {min(missing)}")
    return narrowed(program, names)


def narrowed(program: Term, stages: Collection[str]) -> Term:
    bindings, result = unlet(program)
    narrower, new = _Narrower(program), list[Binding]()
    for var, value in bindings:
        if var.name not in stages:
            new.append((var, narrower.widened(value)))
            continue
        narrower.intervals.of(value)
        is_result = var in result.free
        new.append((var, narrower.same(value)) if is_result else narrower.binding(var, value))
    return let(new, result)


class _Narrower:
    def __init__(self, program: Term) -> None:
        self.intervals = Intervals(dict(unlet(program)[0]))
        self._narrow: dict[Term, Var] = {}
        """The names in scope whose values are now held in a narrow type."""
        self._read_whole = {read.array for read in reads(program) if has_array(read.term.type)}

    def _fitting(self, *terms: Term) -> Scalar | None:
        """The narrowest type that holds some integers, if that is narrower than their own."""
        if (own := integer_of(terms[0])) is None:
            return None
        interval = hull(*map(self.intervals.of, terms))
        return next((t for t in NARROW if t.bits < own.bits and holds(t, interval)), None)

    def binding(self, var: Var, value: Term) -> Binding:
        is_plain = var.extent is None and var not in self._read_whole and _is_made(value)
        if not (is_plain and (type := self._fitting(value))):
            return var, self.same(value)
        value = self._low(value, type)
        self._narrow[var] = Var(var.name, value.type)
        return self._narrow[var], value

    def _read(self, term: Term) -> Term | None:
        """A read of a name that has become narrow, in its new type."""
        array, indices = indexed(term)
        if (read := self._narrow.get(array)) is None:
            return None
        for index in indices:
            read = INDEX(read, self.widened(index))  # type: ignore[assignment]
        return read

    def widened(self, term: Term) -> Term:
        """A term that computes as before, from the names that have become narrow."""
        if self._narrow.keys().isdisjoint(term.free):
            return term
        if read := self._read(term):
            return _cast(read, term.type)
        return with_children(term, map(self.widened, term.children))

    def same(self, term: Term) -> Term:
        """A term of the same type, with narrow arithmetic inside it."""
        if isinstance(term, Let):
            return self._block(term, self.same)
        if new := self._read(term) or self._exact(term):
            return _cast(new, term.type)
        if is_call(term, *COMPARISONS.values()) and (new := self._compared(term)):
            return new
        if is_call(term, *(CASTS[type] for type in NARROW)) and integer_of(term.args[0]):
            return self._low(term.args[0], _scalar(term))
        return with_children(term, map(self.same, term.children))

    def _compared(self, test: Call) -> Term | None:
        """Beside a byte, a name of any value compares as the nearest Int16 does."""
        if not any(isinstance(side, Call | Var) for side in test.args):
            return None
        if type := self._fitting(*test.args):
            return test.op(*(self._low(side, type) for side in test.args))
        for name, other in (test.args, test.args[::-1]):
            is_byte = self._fitting(other) in NARROW[:2]
            if is_byte and isinstance(name, Var) and name.type == INT:
                least, most = map(idx, INT16.limits)
                nearest = cast(MAX(MIN(self.same(name), most), least), INT16)
                return test.op(*(nearest if x is name else self._low(x, INT16) for x in test.args))
        return None

    def _block(self, term: Let, finish: Callable[[Term], Term]) -> Term:
        bindings = [self.binding(var, value) for var, value in term.bindings]
        body = finish(term.body)
        for var, _ in term.bindings:
            self._narrow.pop(var, None)
        return let(bindings, body)

    def _exact(self, term: Term) -> Term | None:
        """The value of an operation or a fold, in a narrow type that holds it."""
        if not (isinstance(term, Call) and isinstance(term.type, Scalar)):
            return None
        if term.op in _WRAPPING and (type := self._fitting(term)):
            return self._low(term, type)
        is_by_number = term.op in _BY_A_NUMBER and literal_value(term.args[1]) is not None
        operands = term.args[: 1 if term.op.name.startswith("Shift") else 2]
        if (is_by_number or term.op in _ON_VALUES) and (type := self._fitting(term, *operands)):
            return term.op(*(self._low(x, type) for x in operands), *term.args[len(operands) :])
        if term.op is p.FOLD and isinstance(step := term.args[2], Lam):
            acc, index = step.params
            if type := self._fitting(term, acc):
                start = self._low(term.args[1], type)
                self._narrow[acc] = Var(acc.name, type)
                body = self._low(step.body, type)
                step = Lam((self._narrow.pop(acc), index), body)
                return p.FOLD(self.same(term.args[0]), start, step, span=term.span)
        return None

    def _low(self, term: Term, type: Scalar) -> Term:
        """The low bits of an integer, or of each one in an array that `_is_made`."""
        low = partial(self._low, type=type)
        if (value := literal_value(term)) is not None:
            least = type.limits[0]
            return Lit((int(value) - least) % 2**type.bits + least, type)
        if isinstance(term, Let):
            return self._block(term, low)
        if isinstance(term, Lam):
            return Lam(term.params, low(term.body))
        if is_call(term, IF, p.GENERATE):
            return term.op(self.same(term.args[0]), *map(low, term.args[1:]), span=term.span)
        if is_call(term, ARRAY):
            return ARRAY(*map(low, term.args))
        if _scalar(term).bits <= type.bits:
            return _cast(self.same(term), type)
        if is_call(term, *_WRAPPING):
            return term.op(*map(low, term.args))
        if is_call(term, *CASTS.values()) and integer_of(term.args[0]):
            return low(term.args[0])
        if is_call(term, *CASTS.values()) and term.args[0].type == BOOL:
            return cast(self.same(term.args[0]), type)
        return _cast(self._read(term) or self._exact(term) or self.same(term), type)


def _scalar(term: Term) -> Scalar:
    assert isinstance(term.type, Scalar)
    return term.type


def _cast(term: Term, type: object) -> Term:
    assert isinstance(type, Scalar)
    return cast(term, type)


def _is_made(term: Term) -> bool:
    """Whether a value is a scalar, or an array each of whose scalars a term in it computes."""
    term = unlet(term.body if isinstance(term, Lam) else term)[1]
    if is_call(term, ARRAY, IF, p.GENERATE):
        return all(map(_is_made, term.args))
    return not has_array(term.type)
