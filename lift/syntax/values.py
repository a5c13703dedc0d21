"""What an expression stands for during elaboration, before it becomes a term."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Union

from lift.ir.errors import Span
from lift.ir.terms import Term
from lift.ir.types import Tuple, shape_of
from lift.syntax import tree


@dataclass(frozen=True)
class Numeral:
    """A number with no type yet. Each use of it takes the type that its context needs."""

    value: Decimal
    is_float: bool
    span: Span | None


@dataclass(frozen=True)
class Closure:
    """A lambda, a def or a built-in, with the arguments that it has been given so far."""

    name: str
    params: tuple[Any, ...]
    """A name for each parameter, or nested tuples of names."""
    run: Callable[[list[Value], Span | None], Value]
    span: Span | None
    held: tuple[Value, ...] = ()
    takes_tuple: bool = True
    """Whether several arguments for its last parameter are meant as one tuple."""
    variadic: bool = False

    @property
    def remaining(self) -> tuple[Any, ...]:
        return self.params[len(self.held) :]


Value = Union[Term, Numeral, Closure, tuple["Value", ...]]  # noqa: UP007 - a recursive alias


def has_function(value: Value) -> bool:
    return isinstance(value, Closure) or (
        isinstance(value, tuple) and any(map(has_function, value))
    )


def width(value: Value) -> int:
    """The number of parts in a value, through all of its nested tuples."""
    if isinstance(value, tuple):
        return sum(map(width, value))
    inner = shape_of(value.type)[1] if isinstance(value, Term) else None
    return inner.width if isinstance(inner, Tuple) else 1


def names_of(pattern: tree.Node) -> Any:
    return pattern.text if isinstance(pattern, tree.Name) else tuple(map(names_of, pattern.parts))


def joined(names: Any) -> str:
    """One name for a whole pattern."""
    return names if isinstance(names, str) else "_".join(map(joined, names))
