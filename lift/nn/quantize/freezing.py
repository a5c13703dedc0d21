"""Computing the codes and the scales of the weights once, so that the floats needn't be kept."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from lift.inputs import Value
from lift.ir.primitives import TUPLE
from lift.ir.terms import Function, live_let, unlet
from lift.nn.quantize.layers import constants_of
from lift.nn.quantize.observing import evaluate


def frozen(
    function: Function, before: Function, bound: Mapping[str, Value]
) -> tuple[Function, dict[str, Value]]:
    """Each constant stage that it didn't have `before` becomes a bound input; unused ones go."""
    stages, result = unlet(function.body)
    weights = [param for param in function.params if param.name in bound]
    new = constants_of(function.body, weights).difference(
        weights, (var for var, _ in unlet(before.body)[0])
    )
    body = live_let([(var, value) for var, value in stages if var not in new], result)
    made = [var for var, _ in stages if var in new and var in body.free]
    kept = [param for param in function.params if param.name not in bound or param in body.free]
    values = {param.name: bound[param.name] for param in kept if param.name in bound}
    computed = evaluate(function, TUPLE(*made), bound)
    values |= {var.name: value for var, value in zip(made, computed, strict=True)}
    return replace(function, params=(*kept, *made), body=body, untyped=frozenset()), values
