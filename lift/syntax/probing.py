"""Elaboration that keeps each `Probe`, for a stream."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

from lift.ir.errors import ProgramError, Span
from lift.ir.probes import MARK
from lift.ir.terms import Function, Term, Var, Word
from lift.ir.types import Type
from lift.syntax.elaborate import Elaborator
from lift.syntax.entry import specialise
from lift.syntax.modules import Definition
from lift.syntax.values import Value, has_function

_Probe = tuple[str, Term, Span | None]


def marked(
    definition: Definition,
    types: Mapping[str, Type],
    scalars: Mapping[str, Any],
    varying: Mapping[str, Var] | None = None,
) -> Function:
    """`specialise`, with a `MARK` for each probe."""
    return specialise(definition, types, scalars, _Prober(), varying)


def uses_probe(definition: Definition) -> bool:
    """In its own text, or in that of any def that it reaches."""
    seen, pending = {definition}, [definition]
    while pending:
        current = pending.pop()
        for name in current.uses():
            if (other := current.scope.find(name)) is None and name.text == "Probe":
                return True
            if other and other not in seen:
                seen.add(other)
                pending.append(other)
    return False


class _Prober(Elaborator):
    def __init__(self) -> None:
        super().__init__()
        self._waiting: list[list[_Probe]] = [[]]
        """For each block that is being built, the probes that its value has to carry."""
        self._uses: Counter[str] = Counter()

    def probe(self, name: str, value: Value, span: Span | None) -> Value:
        shared = self.share(value, name if name.isidentifier() else "probe", implicit=False)
        self._uses[name] += 1
        own = name if self._uses[name] == 1 else f"{name}#{self._uses[name]}"
        self._waiting[-1].append((own, self.data(shared), span))
        return shared

    def block(self, build: Callable[[], Value]) -> Value:
        def marked() -> Value:
            self._waiting.append([])
            try:
                value = build()
            finally:
                probes = self._waiting.pop()
            # Such a block's bindings join the one around it.
            if has_function(value):
                self._waiting[-1] += probes
                return value
            for name, term, span in reversed(probes):
                value = MARK(Word(name), term, self.data(value), span=span)
            return value

        return super().block(marked)

    def unit(self, definition: Definition, args: list[Value], span: Span | None) -> Value:
        before = self._uses.total()
        call = super().unit(definition, args, span)
        if self._uses.total() > before:
            hint = "A unit runs as a whole. Probe what it takes or gives."
            raise ProgramError(f"there is a Probe inside the unit {definition.name}", span, hint)
        return call
