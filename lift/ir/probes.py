"""Probes as further results of a function.

Only a stream elaborates `Probe` to anything but its value. It gets marks, which this module takes
out again, so no rule, interpreter or code generator ever meets one.
"""

from __future__ import annotations

from dataclasses import replace

from lift.ir.errors import ProgramError
from lift.ir.patterns import GENERATE, GENERATES, ITERATE, MAP, tabulate
from lift.ir.primitives import IF, TUPLE, Primitive, field, is_atomic, is_call, literal
from lift.ir.scalars import MAX, SUB
from lift.ir.terms import (
    Binding,
    Call,
    Function,
    Lam,
    Let,
    Term,
    Var,
    Word,
    let,
    live_let,
    transform,
    walk,
    with_children,
)
from lift.ir.types import Array, Tuple, Type

MARK = Primitive("Probe", ("word", "value", "value"), lambda _, name, value, rest: rest.type)
"""Means its last argument, and uses the probed value, so that this is never dropped as dead."""


def with_probes(function: Function) -> tuple[Function, tuple[str, ...]]:
    """From a function with marks: one that gives `(result, probe, ...)`, and the probes' names."""
    stages: list[Binding] = []
    values: dict[str, Term] = {}

    def named(name: str, value: Term) -> Term:
        if is_atomic(value):
            return value
        stages.append((var := Var(name if name.isidentifier() else "probe", value.type), value))
        return var

    def hoisted(term: Term) -> Term:
        """The term without its marks. What they and it both need becomes a stage."""
        if not _marks(term):
            return term
        if isinstance(term, Let):
            for var, value in term.bindings:
                stages.append((var, hoisted(value)))
            return hoisted(term.body)
        assert isinstance(term, Call)
        if term.op is MARK:
            values[_name(term)] = named(_name(term), hoisted(term.args[1]))
            return hoisted(term.args[2])
        inner: list[Term] = [arg for arg in term.args if isinstance(arg, Lam)]
        inner += term.args[1:] if term.op is IF else ()
        call = with_children(term, [a if a in inner else hoisted(a) for a in term.args])
        for mark in _marks(call):
            values[_name(mark)] = named(_name(mark), _without_marks(_seen(call, mark)))
        return _without_marks(call)

    result = hoisted(function.body)
    if not values:
        return function, ()
    # A flat tuple, as the strategies expect of a program's results.
    if isinstance(result.type, Tuple) and not is_call(result, TUPLE):
        whole = named("results", result)
        result = TUPLE(*(field(whole, k) for k in range(len(result.type.items))))
    parts = result.children if is_call(result, TUPLE) else (result,)
    return replace(function, body=live_let(stages, TUPLE(*parts, *values.values()))), (*values,)


def _seen(term: Term, mark: Call) -> Term:
    """What a mark within a term sees, with a dimension for each `Map` around it."""
    if term is mark:
        return mark.args[1]
    k, child = next((k, each) for k, each in enumerate(term.children) if mark in _marks(each))
    if isinstance(term, Let):
        return live_let(term.bindings[:k], _seen(child, mark))
    assert isinstance(term, Call)
    if term.op is IF and k:
        seen = _seen(child, mark)
        return IF(term.args[0], *(seen if k == side else _zeros(seen.type) for side in (1, 2)))
    if not isinstance(child, Lam):
        return _seen(child, mark)
    seen = _seen(child.body, mark)
    if term.op is MAP:
        return MAP(Lam(child.params, seen), term.args[1])
    if term.op in GENERATES:
        return GENERATE(term.args[0], Lam(child.params, seen))
    if term.op is ITERATE:
        count, _, start = term.args
        one = literal(1, count.type)
        return let([(child.params[0], ITERATE(SUB(MAX(count, one), one), child, start))], seen)
    raise ProgramError(
        f"the probe {_name(mark)} has a value for each step of a {term.op.name}",
        mark.span,
        f"Probe what the {term.op.name} takes or gives. A Scan gives every state of a Reduce.",
    )


def _marks(term: Term) -> list[Call]:
    return [node for node in walk(term) if is_call(node, MARK)]


def _name(mark: Call) -> str:
    assert isinstance(mark.args[0], Word)
    return mark.args[0].text


def _without_marks(term: Term) -> Term:
    def change(node: Term) -> Term | None:
        if isinstance(node, Let) and _marks(node):
            bindings = [(v, _without_marks(x)) for v, x in node.bindings]
            return live_let(bindings, _without_marks(node.body))
        return _without_marks(node.args[2]) if is_call(node, MARK) else None

    return transform(term, change)


def _zeros(type: Type) -> Term:
    if isinstance(type, Array):
        return tabulate("i", type.length, lambda _: _zeros(type.element))
    return TUPLE(*map(_zeros, type.items)) if isinstance(type, Tuple) else literal(0, type)
