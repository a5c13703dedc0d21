"""A stream's fields, and which are computed from which."""

from __future__ import annotations

from dataclasses import dataclass

from lift.ir.primitives import TUPLE, is_call
from lift.ir.sizes import Symbol
from lift.ir.terms import Term, Var, unlet
from lift.streaming.transition import Transition


@dataclass(frozen=True)
class Field:
    kind: str
    """input, constant or state, which a step reads; probe, next or output, which it gives."""
    name: str
    type: str
    sources: tuple[int, ...] = ()
    """The positions of the fields that it is computed from, with no other between."""


def fields_of(transition: Transition) -> list[Field]:
    """Each comes after its sources."""
    start, roles = transition.compilation.start, transition.roles
    stages, result = unlet(start.function.body)
    fields: list[Field] = []
    reaches: dict[Symbol, frozenset[int]] = {}

    def add(kind: str, name: str, type: object, value: Term | None = None) -> frozenset[int]:
        fields.append(Field(kind, name, str(type), tuple(sorted(sources(value))) if value else ()))
        return frozenset([len(fields) - 1])

    def sources(term: Term) -> frozenset[int]:
        return frozenset().union(*(reaches.get(symbol, ()) for symbol in term.free))

    for param in start.function.params:
        kind = "constant" if param.name in start.constants else "input"
        reaches[param] = add("state" if param.name in roles.state else kind, param.name, param.type)
    count = len(roles.state) + len(roles.outputs)
    parts = result.children if is_call(result, TUPLE) else (result,)
    own, probed = parts[: len(parts) - len(roles.probes)], parts[len(parts) - len(roles.probes) :]
    waiting = dict(zip(roles.probes, probed, strict=True))
    for var, value in stages:
        reaches[var] = sources(value)
        for name in [name for name, part in waiting.items() if part is var]:
            reaches[var] = add("probe", name, var.type, waiting.pop(name))
    for name, part in waiting.items():
        add("probe", name, part.type, part)
    names = [
        *roles.state,
        *(_output_name(k, len(roles.outputs)) for k in range(len(roles.outputs))),
    ]
    types = [*roles.state.values(), *roles.outputs]
    for k, (name, type) in enumerate(zip(names, types, strict=True)):
        # Results that come out of one loop share their sources.
        part = own[k] if len(own) == count else TUPLE(*own)
        is_state = k < len(roles.state)
        is_named = not is_state and isinstance(part, Var) and part.name in start.function.written
        add("next" if is_state else "output", str(part) if is_named else name, type, part)
    return fields


def _output_name(position: int, count: int) -> str:
    return "output" if count == 1 else f"output {position + 1}"
