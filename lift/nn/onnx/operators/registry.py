"""How an operator is declared. Its function's parameters say what it supports."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from lift.nn.onnx.graph import Graph
from lift.nn.onnx.tensors import Tensor

Translate = Callable[..., Tensor | Sequence[Tensor] | Graph]
"""From a `Call` and the node's arguments to its results, or to the branch that gives them."""

F = TypeVar("F", bound=Translate)


@dataclass(frozen=True)
class Operator:
    translate: Translate
    parameters: tuple[str, ...]
    """The inputs in order, and then the attributes.

    What is an attribute in one opset and an input in the next, such as `axes`, is one parameter.
    """
    is_variadic: bool
    fixed: Collection[str]
    """The inputs that decide a size. They are passed as numbers or lists, as attributes are."""
    ignored: Collection[str]
    """The attributes that make no difference here."""
    choices: Mapping[str, Collection[Any]]

    def takes(self, attribute: str, value: Any) -> bool:
        if attribute in self.choices:
            values = value if isinstance(value, list) else [value]
            return all(each in self.choices[attribute] for each in values)
        return attribute in self.parameters or attribute in self.ignored

    def arguments(
        self, inputs: Sequence[Tensor | None], attributes: Mapping[str, Any]
    ) -> tuple[Sequence[Tensor | None], dict[str, Any]]:
        named = {key: value for key, value in attributes.items() if key in self.parameters}
        if self.is_variadic:
            return inputs, named
        return (), named | {key: x for key, x in zip(self.parameters, inputs, strict=False) if x}


OPERATORS: dict[str, Operator] = {}


def operator(
    *names: str,
    fixed: Collection[str] = (),
    ignored: Collection[str] = (),
    **choices: Collection[Any],
) -> Callable[[F], F]:
    """`choices` has the supported values of those attributes for which not all are."""

    def register(function: F) -> F:
        _call, *others = inspect.signature(function).parameters.values()
        parameters = tuple(p.name for p in others if p.kind != p.VAR_POSITIONAL)
        is_variadic = len(parameters) < len(others)
        for name in names:
            OPERATORS[name] = Operator(function, parameters, is_variadic, fixed, ignored, choices)
        return function

    return register
