"""Inputs for tests, and values as source text."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from lift.ir.scalars import Values, convert
from lift.ir.types import FLOAT32, INT, Array, Scalar, Tuple, Type, assemble, leaves, map_leaves

TAME = ("counting", "small", "fractions")
"""The styles of input under which a change of rounding stays small. The plainest is first."""
STYLES = (*TAME, "edges")
SCALED = "scaled"
"""Floats of about the size of the rule's own numbers, where a cut-off or an epsilon shows."""
PEAKS = {"high last": 100, "low last": -100}
"""A long array has every small value early on, so only these make its ends count for a `Max`."""

_FLOAT_EDGES = (0.0, -0.0, 1.0, -1.0, math.inf, -math.inf, math.nan, 1e30, -1e30, 1e-30, 2.0**24)
_LISTED = 12


def inputs_of(
    types: Sequence[Type], style: str, seed: int, numbers: Sequence[float] = ()
) -> list[Any]:
    """A value of each type. The edges include the `numbers`, and their neighbours."""
    random, start = np.random.default_rng(seed), 1

    def leaf(shape: tuple[int, ...], scalar: Scalar) -> Values:
        nonlocal start
        count = math.prod(shape)
        values: Values = random.integers(-4, 5, count)
        if style == "counting":
            values, start = np.arange(start, start + count), start + count
        elif style == "fractions" and scalar.is_float:
            values = random.uniform(0.25, 3, count) * random.choice([-1, 1], count)
        elif style == "fractions":
            values = random.integers(-100, 101, count)
        elif style == SCALED and scalar.is_float:
            values = random.choice([1, *numbers], count) * random.uniform(-3, 3, count)
        elif style in PEAKS and count > 1:
            values[[0, -1]] = -PEAKS[style], PEAKS[style]
        if scalar.kind == "bool":
            return np.asarray(values % 2, bool).reshape(shape)
        values = convert(values, scalar)
        if style == "edges":
            edges = random.choice(_edges(scalar, numbers), count)
            values = np.where(random.random(count) < 0.7, edges, values)
        return values.reshape(shape)

    with np.errstate(all="ignore"):
        return [assemble(type, [leaf(*each) for each in leaves(type)]) for type in types]


def _edges(scalar: Scalar, numbers: Sequence[float]) -> Values:
    near = [number + step for number in numbers for step in (0, 0, -1, 1)]
    if scalar.is_float:
        return convert(np.array([*_FLOAT_EDGES, *near], np.float64), scalar)
    least, most = scalar.limits
    whole = [int(number) for number in near if least <= number <= most]
    return np.array([0, 1, least, most, least + 1, most // 2 + 1, *whole], scalar.dtype)


def source(value: Any, type: Type) -> str:
    """An expression with this value and type, where `NaN` is `Inf - Inf`."""
    if isinstance(type, Tuple):
        return f"({', '.join(map(source, value, type.items))})"
    if isinstance(type, Scalar):
        return _scalar(np.asarray(value)[()], type)
    assert isinstance(type, Array)
    length = int(type.length)
    if length == 0 and type.element != INT:
        zeros = [np.zeros(shape, scalar.dtype) for shape, scalar in leaves(type.element)]
        return f"Generate(0, _ => {source(assemble(type.element, zeros), type.element)})"
    if length > _LISTED and type.element == INT and (np.diff(value.astype(int)) == 1).all():
        return f"Generate({length}, i => i + {value[0]})"
    rows = (map_leaves(lambda array, k=k: array[k], value) for k in range(length))
    return f"[{', '.join(source(row, type.element) for row in rows)}]"


def _scalar(value: Any, type: Scalar) -> str:
    text = str(value).replace("inf", "Inf").replace("nan", "NaN")
    return text if type in (INT, FLOAT32) or type.kind == "bool" else f"{type}({text})"
