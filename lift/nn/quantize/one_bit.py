"""A layer of signs, packed into words and multiplied by xor and popcount."""

from __future__ import annotations

from lift.ir.errors import RewriteError
from lift.ir.terms import Term
from lift.nn.quantize.arrays import Arrays
from lift.nn.quantize.layers import Layer


def packed_sum(layer: Layer, arrays: Arrays) -> Term:
    raise RewriteError("one-bit layers aren't supported yet")
