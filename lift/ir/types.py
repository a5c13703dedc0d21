"""The types of data: scalars, arrays with symbolic lengths, and tuples."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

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
        return self

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.dtype_name)

    @property
    def dtype_name(self) -> str:
        return "bool" if self.kind == "bool" else f"{self.kind}{self.bits}"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FloatFormat(Scalar):
    """All that the compiler knows of a type of float. It is laid out as IEEE 754 says.

    A format that C has no type for is only stored: arithmetic on it is carried out in `Float32`.
    """

    exponent_bits: int
    fraction_bits: int
    numpy_name: str
    """The name of its type in NumPy or, failing that, in ml_dtypes."""
    tolerance: float
    """How far a right result may be from the expected one, as `compare.difference` measures."""
    has_infinity: bool = True
    """If not, the greatest exponent holds numbers and one NaN, and a cast saturates."""
    c_type: str = ""
    c_suffix: str = ""
    """What C appends to its literals and to the functions of the maths library."""
    description: str = ""
    """What an exported header calls a format that it passes as unsigned integers."""
    dlpack_code: int

    def __repr__(self) -> str:
        """That of a plain scalar: tuning stores know an accelerator by its description's `repr`."""
        return repr(Scalar(self.name, self.kind, self.bits))

    @property
    def computed(self) -> FloatFormat:
        return self if self.c_type else FLOAT32

    @property
    def bias(self) -> int:
        return (1 << (self.exponent_bits - 1)) - 1

    @property
    def greatest(self) -> float:
        steps, exponent = (1, self.bias) if self.has_infinity else (2, self.bias + 1)
        return math.ldexp(2 - steps * 2.0**-self.fraction_bits, exponent)

    @property
    def is_numpys(self) -> bool:
        """NumPy's files and its rounding from `Float64` serve only its own types."""
        return hasattr(np, self.numpy_name)

    @property
    def dtype_name(self) -> str:
        return self.numpy_name

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        if self.is_numpys:
            facts: Any = np.finfo(self.numpy_name)
        else:
            import ml_dtypes  # It is slow to load, and few programs need it.

            facts = ml_dtypes.finfo(self.numpy_name)  # type: ignore[no-untyped-call]
        own = (self.fraction_bits, 2.0 ** (1 - self.bias), self.greatest)
        if (facts.nmant, float(facts.smallest_normal), float(facts.max)) != own:
            raise ValueError(f"{self.numpy_name} doesn't have the layout that {self.name} states")
        dtype: np.dtype[Any] = facts.dtype
        return dtype

    def holds(self, other: FloatFormat) -> bool:
        """Whether it has every finite value of another format."""
        return self.fraction_bits >= other.fraction_bits and self.greatest >= other.greatest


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

SCALARS: dict[str, Scalar] = {type.name: type for type in (BOOL, INT, INT64)}


def _float(name: str, exponent: int, fraction: int, numpy_name: str, **facts: Any) -> FloatFormat:
    bits = 1 + exponent + fraction
    if "c_type" not in facts and not (bits in (8, 16) and exponent <= 8):
        raise ValueError(f"{name} needs a type in C, or else 8 or 16 bits that fit in a Float32")
    facts |= {"exponent_bits": exponent, "fraction_bits": fraction, "numpy_name": numpy_name}
    SCALARS[name] = format = FloatFormat(name, "float", bits, **facts)
    return format


# The two narrow formats round so coarsely that a right result may be a few steps away.
FLOAT8 = _float(
    "Float8",
    4,
    3,
    "float8_e4m3fn",
    tolerance=0.25,
    has_infinity=False,
    description="E4M3 floats",
    dlpack_code=10,
)
FLOAT16 = _float(
    "Float16", 5, 10, "float16", tolerance=1e-2, description="IEEE half floats", dlpack_code=2
)
FLOAT32 = _float(
    "Float32", 8, 23, "float32", tolerance=1e-3, c_type="float", c_suffix="f", dlpack_code=2
)
FLOAT64 = _float("Float64", 11, 52, "float64", tolerance=1e-9, c_type="double", dlpack_code=2)

SCALARS |= {f"Int{n}": Scalar(f"Int{n}", "int", n) for n in (8, 16)}
SCALARS |= {f"UInt{n}": Scalar(f"UInt{n}", "uint", n) for n in (8, 16, 32, 64)}
SCALARS["Int32"] = INT
BYTES = SCALARS["UInt8"], SCALARS["Int8"]


def wrapped_int(value: int) -> int:
    """An integer as the `Int` with the same low bits."""
    return (value + 2**31) % 2**32 - 2**31


def scalar_of(dtype: np.dtype[Any]) -> Scalar | None:
    name = dtype.name
    return next((type for type in SCALARS.values() if type.dtype_name == name), None)


def format_of(dtype: np.dtype[Any]) -> FloatFormat | None:
    """NumPy itself doesn't count the types of ml_dtypes as floating."""
    scalar = scalar_of(dtype)
    return scalar if isinstance(scalar, FloatFormat) else None


def portable(value: object) -> NDArray[Any]:
    """An array in one of NumPy's own types, for a file. Others load as raw bytes."""
    array = np.asarray(value)
    own = format_of(array.dtype)
    return array.astype(np.float32) if own and not own.is_numpys else array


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
    if isinstance(type, Scalar):
        return type.bits // 8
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
