"""A model as plain data, which holds nothing of the protocol buffer that it came from."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from lift.ir.scalars import Values
from lift.ir.types import Scalar


@dataclass(frozen=True, eq=False)
class Node:
    operator: str
    """With its domain, unless that is ONNX's own."""
    opset: int
    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    """An optional input or output that is left out has an empty name."""
    attributes: Mapping[str, Any]
    encoded: bytes
    """The node as it is in the file, for ONNX's checker and its function bodies."""

    @property
    def branches(self) -> list[Graph]:
        return [value for value in self.attributes.values() if isinstance(value, Graph)]

    def __str__(self) -> str:
        name = self.name or next(filter(None, self.outputs), "")
        return f"{self.operator} {name!r}"


@dataclass(frozen=True)
class Input:
    shape: tuple[int | str, ...] | None
    """Each length or its name, which may be empty. None if not even the rank is given."""
    type: Scalar | str
    """The language's, or else ONNX's name for it."""


@dataclass(frozen=True, eq=False)
class Graph:
    name: str
    inputs: Mapping[str, Input]
    """Without those that have an initializer, which are constants."""
    constants: Mapping[str, Values]
    nodes: tuple[Node, ...]
    """Only those that the outputs need, each after those that it reads."""
    outputs: tuple[str, ...]

    def every_node(self) -> Iterator[Node]:
        """In order, with those of its branches."""
        for node in self.nodes:
            for branch in node.branches:
                yield from branch.every_node()
            yield node
