"""Folds along axes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from lift.ir.sizes import size
from lift.ir.types import FLOAT64, INT, INT64
from lift.nn.onnx.operators.elementwise import converted, each
from lift.nn.onnx.operators.registry import operator
from lift.nn.onnx.operators.shapes import reshaped, transpose
from lift.nn.onnx.tensors import (
    Shape,
    Tensor,
    extreme,
    fold,
    generate,
    literal,
    mapped,
    product,
    replaced,
)
from lift.nn.onnx.writer import Call

_SUM = "{} + {}"
_REDUCTIONS = {
    "Sum": ("{0}", _SUM, "{0}"),
    "Mean": ("{0}", _SUM, "{0} / {1}"),
    "SumSquare": ("{0} * {0}", _SUM, "{0}"),
    "L1": ("Abs({0})", _SUM, "{0}"),
    "L2": ("{0} * {0}", _SUM, "Sqrt({0})"),
    "LogSum": ("{0}", _SUM, "Log({0})"),
    "Prod": ("{0}", "{} * {}", "{0}"),
    "Max": ("{0}", "Max({}, {})", "{0}"),
    "Min": ("{0}", "Min({}, {})", "{0}"),
}
"""What is made of each element, the step, and what is made of the total and the count."""
_ON_FLOATS = ("Mean", "L2", "LogSum", "LogSumExp")


def _kept(x: Tensor, axes: Sequence[int], keep: bool) -> Shape:
    return tuple(
        size(1) if k in axes else n for k, n in enumerate(x.shape) if keep or k not in axes
    )


def reduced(kind: str, x: Tensor, along: Iterable[int], keep: bool = True) -> Tensor:
    axes, (term, step, last) = sorted(set(along)), _REDUCTIONS[kind]
    extents = tuple(x.shape[k] for k in axes)
    start = extreme(x.type, kind == "Min") if kind in ("Min", "Max") else str(int(kind == "Prod"))

    def element(i: Shape) -> str:
        def read(k: Shape) -> str:
            inner, outer = iter(k), (j for n, j in enumerate(i) if not (keep and n in axes))
            return term.format(x.at([next(inner if n in axes else outer) for n in range(x.rank)]))

        return last.format(fold(extents, read, step, start), f"{x.type}({product(extents)})")

    return generate(_kept(x, axes, keep), x.type, element)


def _log_sum_exp(call: Call, x: Tensor, axes: Sequence[int], keep: bool) -> Tensor:
    """The greatest element is taken out first, so that nothing overflows."""
    top = call.let(reduced("Max", x, axes), "top")
    shift = call.let(each(call, "if Abs({0}) == Inf then 0 else {0}", top), "shift")
    powers = call.let(each(call, "Exp({0} - {1})", x, shift), "powers")
    total = call.let(reduced("LogSum", powers, axes), "total")
    return reshaped(call.let(each(call, "{0} + {1}", total, shift), "whole"), _kept(x, axes, keep))


def _reduction(kind: str) -> Callable[..., Tensor]:
    def translate(
        call: Call, x: Tensor, axes: Any = None, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Tensor:
        along = [x.axis(axis) for axis in np.ravel([] if axes is None else axes).tolist()]
        along = along or ([] if noop_with_empty_axes else list(range(x.rank)))
        is_widened = kind in _ON_FLOATS and not x.type.is_float
        source = call.let(converted(call, x, FLOAT64), "floats") if is_widened else x
        if kind == "LogSumExp":
            result = _log_sum_exp(call, source, along, bool(keepdims))
        else:
            result = reduced(kind, source, along, bool(keepdims))
        return converted(call, call.let(result, "exact"), x.type) if is_widened else result

    return translate


for _kind in (*_REDUCTIONS, "LogSumExp"):
    operator(f"Reduce{_kind}", fixed=["axes"])(_reduction(_kind))


def _position(function: str) -> Callable[..., Tensor]:
    def translate(
        call: Call, x: Tensor, axis: int, keepdims: int, select_last_index: int = 0
    ) -> Tensor:
        axis = x.axis(axis)
        length = x.shape[axis]

        def element(i: Shape) -> str:
            place = f"{length - 1} - k0" if select_last_index else "k0"
            read = x.at([*i[:axis], place, *i[axis + bool(keepdims) :]])
            found = f"{function}(Generate({length}, k0 => {read}))"
            return f"Int64({length - 1} - {found})" if select_last_index else f"Int64({found})"

        return generate(_kept(x, [axis], bool(keepdims)), INT64, element)

    return translate


for _function in ("ArgMax", "ArgMin"):
    operator(_function)(_position(_function))


def along(call: Call, x: Tensor, axis: int, function: str) -> Tensor:
    """A function from vectors to vectors of the same length, applied along an axis."""
    order = [*replaced(range(x.rank), axis), axis]
    rows = call.let(transpose(call, x, order), "rows")
    result = Tensor(f"{rows.text} >> {mapped(function, x.rank - 1)}", rows.shape, x.type)
    if rows is x:
        return result
    return transpose(call, call.let(result, "moved"), np.argsort(order).tolist())


def _running(step: str, start: int) -> Callable[..., Tensor]:
    def translate(call: Call, x: Tensor, axis: Any, exclusive: int, reverse: int) -> Tensor:
        axis = x.axis(np.ravel(axis).item())
        first = literal(start, x.type)
        steps = [f"Scan({step}, {first})"]
        steps += [f"Pad(1, 0, {first})", f"Take({x.shape[axis]})"] * bool(exclusive)
        return along(
            call, x, axis, " >> ".join(["Reverse", *steps, "Reverse"] if reverse else steps)
        )

    return translate


operator("CumSum", fixed=["axis"])(_running("Add", 0))
operator("CumProd", fixed=["axis"])(_running("Mul", 1))


@operator("TopK", fixed=["k"], ignored=["sorted"])
def top(call: Call, x: Tensor, k: Any, axis: int, largest: int = 1) -> list[Tensor]:
    """Each element's rank is the number that come before it, so the work is quadratic."""
    axis, count = x.axis(axis), size(np.ravel(k).item())
    length, relation = x.shape[axis], ">" if largest else "<"
    call.require(count, "<=", length, "k is larger than the axis")
    call.require(count, ">=", 0, "k is negative")

    def rank(i: Shape) -> str:
        def is_before(j: Shape) -> str:
            own, other = x.at(i), x.at(replaced(i, axis, j[0]))
            # NaN counts as the greatest, so that the ranks are all different.
            high, low = (other, own) if largest else (own, other)
            tie = (
                f"({other} == {own} || {other} != {other} && {own} != {own}) && {j[0]} < {i[axis]}"
            )
            return f"Int({other} {relation} {own} || {high} != {high} && {low} == {low} || {tie})"

        return fold((length,), is_before)

    ranks = call.let(generate(x.shape, INT, rank), "ranks")

    def place(i: Shape) -> str:
        found = f"(if {ranks.at(replaced(i, axis, 'k0'))} == {i[axis]} then k0 else 0)"
        return f"Int64({fold((length,), lambda _: found)})"

    places = call.let(generate(replaced(x.shape, axis, count), INT64, place), "places")
    return [generate(places.shape, x.type, lambda i: x.at(replaced(i, axis, places.at(i)))), places]
