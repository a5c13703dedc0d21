"""The arrays of scales and of codes that a rule adds ahead of a layer."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from lift.ir.patterns import JOIN
from lift.ir.primitives import ARRAY, element, index_variable
from lift.ir.scalars import CASTS
from lift.ir.sizes import Size, size
from lift.ir.terms import Binding, Term, Var, fingerprint
from lift.ir.types import FLOAT32, Scalar, shape_of
from lift.nn.quantize.layers import Layer, picking
from lift.nn.quantize.products import nest
from lift.nn.quantize.schemes import Encoder, Scheme
from lift.rewrites.rule import Context


def cast(term: Term, scalar: Scalar) -> Term:
    return term if term.type == scalar else CASTS[scalar](term)


def format_of(array: Term) -> str:
    return str(shape_of(array.type)[1]).lower()


def indices_of(array: Term) -> list[Var]:
    return [index_variable("i", length) for length in shape_of(array.type)[0]]


def elementwise(array: Term, change: Callable[[Term, list[Size]], Term]) -> Term:
    """`change` gets each element and its indices."""
    indices = indices_of(array)
    position = list(map(size, indices))
    return nest(indices, change(element(array, *position), position))


def scales_of(weights: Term, axes: Sequence[int], scheme: Scheme) -> Term:
    """A scale for each position along some axes."""
    indices = indices_of(weights)
    others = [index for k, index in enumerate(indices) if k not in axes]
    vector = nest(others, cast(element(weights, *map(size, indices)), FLOAT32))
    for _ in others[1:]:
        vector = JOIN(vector)
    return nest(
        [indices[k] for k in axes], scheme.weight_scale(vector if others else ARRAY(vector))
    )


def codes_of(array: Term, encode: Encoder, scales: Term, axes: Sequence[int]) -> Term:
    return elementwise(
        array, lambda x, at: encode(cast(x, FLOAT32), element(scales, *(at[k] for k in axes)))
    )


class Arrays:
    def __init__(self, program: Term, context: Context) -> None:
        context.taken |= program.names
        self.fresh = context.fresh
        self.bindings: list[Binding] = []
        self._stages = context.stages

    def named(self, name: str, value: Term) -> Var:
        """Layers that read the same array share the stages that are made of it."""
        for var, other in self._stages:
            is_like = var.name.startswith(name) and other.free == value.free
            if is_like and fingerprint(other) == fingerprint(value):
                return var
        self.bindings.append((Var(self.fresh(name), value.type), value))
        return self.bindings[-1][0]

    def codes(self, array: Var, encode: Encoder, scales: Term, axes: Sequence[int]) -> Var:
        value = codes_of(array, encode, scales, axes)
        return self.named(f"{array.name}_{format_of(value)}", value)

    def activation(self, layer: Layer, codes: Var, suffix: str) -> Term:
        """The code of 0 is 0, so a layer's padding and windows can be made of codes."""
        arrays, scalar = {layer.source: codes}, shape_of(codes.type)[1]
        assert isinstance(scalar, Scalar)
        for var, view in layer.views:
            arrays[var] = self.named(
                f"{var.name}_{suffix}", picking(view, arrays, scalar, self.fresh)
            )
        return picking(layer.product.activation, arrays, scalar, self.fresh)
