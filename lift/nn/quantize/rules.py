"""The rules that quantise a layer: one for each scheme. Each is marked as a change of format."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

from lift.ir.errors import InputError, RewriteError
from lift.ir.nests import wrap
from lift.ir.primitives import element, indexed
from lift.ir.scalars import MUL
from lift.ir.terms import Term, size_of
from lift.ir.types import FLOAT32, INT, INT64, Scalar, shape_of
from lift.nn.quantize.arrays import Arrays, cast, elementwise, scales_of
from lift.nn.quantize.layers import Layer, layer_named, picking, replaced
from lift.nn.quantize.one_bit import packed_sum
from lift.nn.quantize.products import summed
from lift.nn.quantize.schemes import SCHEMES, Scheme, number, scheme_named
from lift.nn.quantize.separation import SEPARATE
from lift.rewrites.rule import REQUIRED, Context, Rule


def rule_name(scheme: Scheme) -> str:
    return f"quantize-{scheme.name}"


def _quantize(
    name: str,
    program: Term,
    context: Context,
    layer: str,
    scale: Any,
    per_channel: bool = False,
    bits: int | None = None,
) -> Term:
    try:
        scheme = scheme_named(name, bits)
    except InputError as error:
        raise RewriteError(error.message) from None
    if not isinstance(scale, int | float) or not 0 <= scale < math.inf:
        raise RewriteError(f"scale must be a finite number that isn't negative, not {scale!r}")
    found, arrays = layer_named(program, layer), Arrays(program, context)
    axes = found.channel_axes if per_channel else []
    scales = arrays.named(f"{found.weights.name}_scale", scales_of(found.weights, axes, scheme))
    if scheme.name == "one-bit":
        own, total = number(scale), packed_sum(found, arrays)
    else:
        own = arrays.named(f"{found.source.name}_scale", number(scale))
        total = _coded_sum(found, scheme, arrays, (scales, axes), own)
    both = arrays.named(f"{layer}_scale", elementwise(scales, lambda x, _: MUL(x, own)))
    indices = indexed(found.product.weight)[1]
    value = MUL(cast(total, FLOAT32), element(both, *(size_of(indices[k]) for k in axes)))
    scalar = found.product.weight.type
    assert isinstance(scalar, Scalar)
    return replaced(program, found.var, wrap(found.loops, cast(value, scalar)), arrays.bindings)


def _coded_sum(
    layer: Layer, scheme: Scheme, arrays: Arrays, scales: tuple[Term, list[int]], scale: Term
) -> Term:
    weights = arrays.codes(layer.weights, scheme.weight, *scales)
    codes = {layer.source: arrays.codes(layer.source, scheme.activation, scale, [])}
    narrow = shape_of(codes[layer.source].type)[1]
    assert isinstance(narrow, Scalar)
    suffix = narrow.name.lower()
    # The code of 0 is 0, so padding and windows can be made of the codes.
    for var, view in layer.views:
        codes[var] = arrays.named(
            f"{var.name}_{suffix}", picking(view, codes, narrow, arrays.fresh)
        )
    weight = element(weights, *map(size_of, indexed(layer.product.weight)[1]))
    activation = picking(layer.product.activation, codes, narrow, arrays.fresh)
    wide = sum_type(scheme, layer.product.depth)
    return summed(layer.product.steps, MUL(cast(weight, wide), cast(activation, wide)))


def sum_type(scheme: Scheme, depth: int) -> Scalar:
    """One in which no sum of that many products can overflow."""
    if scheme.largest_product is None:
        return FLOAT32
    return INT if scheme.largest_product * depth <= INT.limits[1] else INT64


def _rule(scheme: Scheme) -> Rule:
    parameters = {"layer": REQUIRED, "scale": REQUIRED, "per_channel": False}
    parameters |= {"bits": None} if scheme.name == "fixed-point" else {}
    return Rule(
        rule_name(scheme),
        "algorithmic",
        f"A layer's products become {scheme.summary}. `scale` is that of its activations.",
        "Fold(n, 0, (a, k) => a + W[i][k] * x[k])\n"
        "~> Float32(Fold(n, 0, (a, k) => a + W_codes[i][k] * x_codes[k])) * (W_scale[i] * scale)",
        None,
        partial(_quantize, scheme.name),
        parameters,
        inexact=True,
        converts=0,
    )


RULES = {rule.name: rule for rule in (SEPARATE, *map(_rule, SCHEMES.values()))}
