"""The types of data: scalars, arrays with symbolic lengths, and tuples."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from lift.ir.memo import cached_property
from lift.ir.sizes import Size, Symbol, show, size


class Type:
    def __str__(self) -> str:
        return show_type(self)


@dataclass(frozen=True)
class Scalar(Type):
    name: str
    kind: str
    """`bool`, `int`, `uint` or `float`; `any` for what an untyped input leaves open."""
    bits: int

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def is_integer(self) -> bool:
        return self.kind in ("int", "uint")

    @property
    def limits(self) -> tuple[int, int]:
        """An integer type's least and greatest value."""
        least = -(1 << (self.bits - 1)) if self.kind == "int" else 0
        return least, least + (1 << self.bits) - 1

    @property
    def computed(self) -> Scalar:
        """The type that arithmetic on it is carried out in."""
        return FLOAT32 if self.is_float and self.bits < 32 else self

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        if self.name == "Float8":
            import ml_dtypes

            float8: np.dtype[Any] = np.dtype(ml_dtypes.float8_e4m3fn)
            return float8
        return np.dtype("bool" if self.kind == "bool" else f"{self.kind}{self.bits}")


@dataclass(frozen=True)
class Array(Type):
    length: Size
    element: Type


@dataclass(frozen=True)
class Tuple(Type):
    items: tuple[Type, ...]

    @cached_property
    def width(self) -> int:
        """The number of plain arrays and scalars that it is made of."""
        inner = (shape_of(item)[1] for item in self.items)
        return sum(item.width if isinstance(item, Tuple) else 1 for item in inner)


BOOL = Scalar("Bool", "bool", 8)
INT = Scalar("Int", "int", 32)
INT64 = Scalar("Int64", "int", 64)
FLOAT8, FLOAT16, FLOAT32, FLOAT64 = (Scalar(f"Float{n}", "float", n) for n in (8, 16, 32, 64))
FLOAT8_MAX = 448

SCALARS: dict[str, Scalar] = {
    **{t.name: t for t in (BOOL, INT, INT64, FLOAT8, FLOAT16, FLOAT32, FLOAT64)},
    **{f"Int{n}": Scalar(f"Int{n}", "int", n) for n in (8, 16)},
    **{f"UInt{n}": Scalar(f"UInt{n}", "uint", n) for n in (8, 16, 32, 64)},
    "Int32": INT,
}


def wrapped_int(value: int) -> int:
    """An integer as the `Int` with the same low bits."""
    return (value + 2**31) % 2**32 - 2**31


def scalar_of(dtype: np.dtype[Any]) -> Scalar | None:
    name = "float8" if dtype.name == "float8_e4m3fn" else dtype.name
    return next((t for key, t in SCALARS.items() if key.lower() == name), None)


def array_of(shape: Iterable[Size | int], element: Type) -> Type:
    for length in reversed(list(shape)):
        element = Array(size(length), element)
    return element


def shape_of(type: Type) -> tuple[tuple[Size, ...], Type]:
    """The lengths of its outer arrays, and what they hold."""
    shape = []
    while isinstance(type, Array):
        shape.append(type.length)
        type = type.element
    return tuple(shape), type


Leaf = tuple[tuple[int, ...], Scalar]


def leaves(type: Type) -> list[Leaf]:
    """The shape and scalar type of each plain array that holds a value of a type of fixed size."""
    shape, inner = shape_of(type)
    lengths = tuple(map(int, shape))
    if isinstance(inner, Tuple):
        return [(lengths + rest, scalar) for item in inner.items for rest, scalar in leaves(item)]
    assert isinstance(inner, Scalar)
    return [(lengths, inner)]


def assemble(type: Type, parts: Iterable[Any]) -> Any:
    """Nest one part for each of `leaves(type)` into tuples, the way that `type` nests."""
    remaining = iter(parts)
    inner = shape_of(type)[1]
    if isinstance(inner, Tuple):
        return tuple(assemble(item, remaining) for item in inner.items)
    return next(remaining)


def flatten(value: Any) -> list[Any]:
    """The reverse of `assemble`."""
    return [leaf for item in value for leaf in flatten(item)] if type(value) is tuple else [value]


def map_leaves(function: Callable[..., Any], *values: Any) -> Any:
    """Apply a function to the corresponding leaves of nested tuples."""
    if type(values[0]) is tuple:
        return tuple(map_leaves(function, *items) for items in zip(*values, strict=True))
    return function(*values)


def byte_size(type: Type) -> int:
    return sum(math.prod(shape) * scalar.bits // 8 for shape, scalar in leaves(type))


def has_array(type: Type) -> bool:
    return isinstance(type, Array) or (isinstance(type, Tuple) and any(map(has_array, type.items)))


def map_type(type: Type, on_size: Callable[[Size], Size]) -> Type:
    if isinstance(type, Array):
        return Array(on_size(type.length), map_type(type.element, on_size))
    if isinstance(type, Tuple):
        return Tuple(tuple(map_type(item, on_size) for item in type.items))
    return type


def show_type(type: Type, name: Callable[[Symbol], str] = repr) -> str:
    if isinstance(type, Array):
        return f"[{show(type.length, name)}]{show_type(type.element, name)}"
    if isinstance(type, Tuple):
        return f"({', '.join(show_type(item, name) for item in type.items)})"
    return type.name if isinstance(type, Scalar) else repr(type)
