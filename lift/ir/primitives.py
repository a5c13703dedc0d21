"""The table of primitives, and those that are syntax: tuples, array literals, `if` and indexing."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeGuard

from lift.ir.prover import compare
from lift.ir.sizes import Size, size
from lift.ir.terms import Call, Idx, Lam, Lit, Term, Typing, Var, idx, size_of
from lift.ir.terms import Primitive as Primitive
from lift.ir.types import BOOL, INT, Array, Scalar, Tuple, Type
from lift.ir.units import UnitText

ANY_SCALAR = frozenset({"bool", "int", "uint", "float"})
NUMBER = ANY_SCALAR - {"bool"}
INTEGER = NUMBER - {"float"}
FLOAT = frozenset({"float"})


BUILT_INS: dict[str, Primitive] = {}
"""The primitives that programs call by name."""


def built_in(name: str, params: str, **traits: Any) -> Callable[[Callable[..., Type]], Primitive]:
    """Define a primitive by its type rule."""

    def define(result: Callable[..., Type]) -> Primitive:
        BUILT_INS[name] = Primitive(name, tuple(params.split()), result, **traits)
        return BUILT_INS[name]

    return define


def named_definition(name: str, definition: Lam, unit: UnitText | None) -> Primitive:
    params = ("value",) * len(definition.params)
    return Primitive(name, params, lambda *_: definition.type, definition=definition, unit=unit)


def is_call(term: Term, *ops: Primitive) -> TypeGuard[Call]:
    return isinstance(term, Call) and term.op in ops


def unguarded(term: Term) -> tuple[Term, ...]:
    """A term's children, without the branches of an `if`."""
    return term.children[:1] if is_call(term, IF) else term.children


def _array_literal(t: Typing, *items: Term) -> Type:
    for item in items[1:]:
        t.same("the items of an array need one type", items[0], item)
    return Array(size(len(items)), items[0].type)


def _choice(t: Typing, test: Term, yes: Term, no: Term) -> Type:
    t.expect("the test of an `if` must be a Bool", test, BOOL)
    t.same("the branches of an `if` need one type", yes, no)
    return yes.type


def _element(t: Typing, xs: Term, index: Term) -> Type:
    t.scalar(index, INTEGER)
    return t.array(xs).element


TUPLE = Primitive("tuple", (), lambda _, *items: Tuple(tuple(item.type for item in items)))
ARRAY = Primitive("array", (), _array_literal)
IF = Primitive("if", ("value",) * 3, _choice, cost=1)
INDEX = Primitive("indexing", ("value",) * 2, _element)


@built_in("Field", "size value")
def FIELD(t: Typing, position: Term, whole: Term) -> Type:
    items, k = t.items(whole), size_of(position).constant
    valid = k is not None and 0 <= k < len(items)
    t.require("Field needs the position of one of the tuple's parts", compare(int(valid), "==", 1))
    return items[k or 0]


@built_in("InRange", "size value")
def IN_RANGE(t: Typing, length: Term, index: Term) -> Type:
    t.scalar(index, INTEGER)
    return INT


def field(whole: Term, position: int) -> Term:
    return whole.args[position] if is_call(whole, TUPLE) else FIELD(idx(position), whole)


def element(xs: Term, *indices: Size) -> Term:
    for index in indices:
        xs = INDEX(xs, Idx(index))
    return xs


def indexed(term: Term) -> tuple[Term, list[Term]]:
    """The array and the indices of `xs[i][j]...`."""
    indices: list[Term] = []
    while is_call(term, INDEX):
        indices.insert(0, term.args[1])
        term = term.args[0]
    return term, indices


def literal(value: float, type: Type) -> Term:
    assert isinstance(type, Scalar)
    if type == INT:
        return idx(int(value))
    convert = {"float": float, "bool": bool}.get(type.kind, int)
    return Lit(convert(value), type)


def literal_value(term: Term) -> Any:
    """The number that a term is, or None."""
    if isinstance(term, Idx):
        return term.size.constant
    return term.value if isinstance(term, Lit) else None


def is_atomic(term: Term) -> bool:
    """Whether a term costs nothing to repeat."""
    if is_call(term, FIELD):
        return is_atomic(term.args[1])
    return not isinstance(term, Call) and not term.children


def index_variable(name: str, extent: Size | int) -> Var:
    return Var(name, INT, size(extent))


def is_elementary(term: Term) -> TypeGuard[Call]:
    """Whether it is a call of a function such as `Exp`, which the maths library would compute."""
    return isinstance(term, Call) and term.op.is_elementary


def is_read(term: Term) -> bool:
    """Whether a term is a variable, or part of one."""
    while is_call(term, INDEX, FIELD):
        term = term.args[term.op is FIELD]
    return isinstance(term, Var)
