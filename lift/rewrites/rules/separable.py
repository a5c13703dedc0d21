"""Separating a stencil: two passes replace it, unless its weights are no outer product."""

from __future__ import annotations

import math
from collections.abc import Sequence, Set
from dataclasses import dataclass
from typing import Any

import numpy as np

from lift.analysis.accesses import has_loop, reads
from lift.analysis.sums import Sum, operands, product_of
from lift.ir import patterns as p
from lift.ir.bounds import is_total
from lift.ir.errors import RewriteError
from lift.ir.interpreter import interpret
from lift.ir.laws import neutral
from lift.ir.nests import Loop, Nest, loop_of, wrap
from lift.ir.primitives import (
    ARRAY,
    Primitive,
    element,
    index_variable,
    indexed,
    is_call,
    is_read,
    literal,
)
from lift.ir.scalars import ADD, MUL
from lift.ir.sizes import Symbol, size
from lift.ir.terms import (
    Binding,
    Call,
    Function,
    Term,
    Var,
    fingerprint,
    let,
    live_let,
    size_of,
    transform,
)
from lift.ir.types import FLOAT32, FLOAT64
from lift.rewrites.bindings import with_fresh_names
from lift.rewrites.rule import Context, examples, rule
from lift.rewrites.rules.folds import liftable_folds, nested_folds, regroupable

_ULPS = 4
"""How far the weights may be from an outer product: what rounding them would have done."""


@dataclass(frozen=True)
class Stencil:
    """`Fold(down, ..., Fold(across, ..., op(acc, operand * weight)))`, where each fold slides along
    one loop. Any other loops of the nest are a batch: they pick the image or the channel.
    """

    fold: Call
    op: Primitive
    down: Var
    across: Var
    operand: Term
    read: Term
    """The one element that the operand is a function of."""
    loop: Loop
    axis: int
    """The loop that `down` slides along, and the index of the read in which they meet."""
    weight: Term | None


def stencil_of(nest: Nest) -> Stencil | None:
    loops: dict[Symbol, Loop] = {loop.index: loop for loop in nest.loops}
    for fold in liftable_folds(nest) if len(loops) >= 2 else ():
        op, steps, factors = _combined(fold, loops.keys())
        data = [factor for factor in factors if not factor.free.isdisjoint(loops)]
        is_outer = len(data) == 1 and data[0].free <= {*loops, *steps, *nest.body.free}
        read = _only_read(data[0], {*loops, *steps}) if is_outer and len(steps) == 2 else None
        if read is None:
            continue
        indices = indexed(read)[1]
        axes = [k for k, index in enumerate(indices) if not index.free.isdisjoint(steps)]
        if len(axes) != 2:
            continue
        others = (index.free for k, index in enumerate(indices) if k != axes[0])
        row, column = (indices[k].free for k in axes)
        down, across = steps if steps[0] in row else steps[::-1]
        along = [loops.get(symbol) for symbol in (*(row - {down}), *(column - {across}))]
        is_window = len(row) == len(column) == len(along) == 2 and all(along)
        if is_window and (loop := along[0]) and not any(loop.index in free for free in others):
            weights = [factor for factor in factors if factor is not data[0]]
            weight = product_of(weights) if weights else None
            return Stencil(fold, op, down, across, data[0], read, loop, axes[0], weight)
    return None


def _combined(fold: Call, loops: Set[Symbol]) -> tuple[Primitive, Sequence[Var], list[Term]]:
    """The operator of some nested folds, their steps, and the factors of what they combine. Only a
    sum of floats has several, and only if all but one of them are weights."""
    total = Sum.of(fold) if fold.type in (FLOAT32, FLOAT64) else None
    if total and (summand := total.only) and summand.is_dense:
        factors = operands(summand.term, MUL)
        is_weighted = sum(not factor.free.isdisjoint(loops) for factor in factors) == 1
        return ADD, summand.steps, factors if is_weighted else [summand.term]
    *outer, inner = chain = nested_folds(fold)
    step = regroupable(inner, exact=False) if len(outer) == 1 else None
    if step is None or any(each.args[0].free for each in chain):
        return ADD, (), []
    return step.op, [loop_of(each)[0].index for each in chain], [step.operand]


def _only_read(operand: Term, indices: Set[Symbol]) -> Term | None:
    """The element through which alone a term depends on some indices, unless others might fail."""
    found = [read for read in reads(operand) if not indices.isdisjoint(read.item.free)]
    if len({fingerprint(read.item) for read in found}) != 1 or has_loop(operand):
        return None
    read = found[0].item
    if all(each.guarded for each in found) and not is_total(read):
        # The second pass would go to its row without the test that keeps it in range.
        return None
    rest = _with_read(operand, read, Var("element", read.type))
    return read if indices.isdisjoint(rest.free) and is_total(rest) else None


def _with_read(operand: Term, old: Term, new: Term) -> Term:
    key = fingerprint(old)
    return transform(operand, lambda t: new if is_read(t) and fingerprint(t) == key else None)


def _is_stencil(term: Term) -> bool:
    return is_call(term, p.GENERATE) and stencil_of(Nest.of(term, [p.GENERATE])) is not None


@rule(
    "separate",
    "loops",
    _is_stencil,
    inexact=True,
    purpose="separate a stencil",
    test=examples(
        """let image = W[0] in Generate(14, y => Generate(14, x => Fold(3, z, (s, a) =>
           s + Fold(3, 0, (t, b) =>
           t + image[y + a][x + b] * [[1, 0, -1], [2, 0, -2], [1, 0, -1]][a][b]))))""",
        """Generate(N - 1, y => Generate(K - 2, x =>
           Fold(2, z, (s, a) => s + Fold(3, 0, (t, b) => t + B[y + a][x + b]))))""",
        """Generate(N, n => Generate(14, y => Generate(14, x =>
           Fold(3, z, (s, b) => s + Fold(2, 0, (t, a) =>
           t + W[n][y + a][x + b] * [1, 2][a] * [1, 0, -1][b])))))""",
        """Generate(N - 1, y => Generate(K - 2, x =>
           Fold(2, z, (s, a) => Fold(3, s, (t, b) => Max(t, H(B[y + a][x + b]))))))""",
        types=["Float32"],
    ),
)
def separate(term: Call, context: Context) -> Term:
    """A stencil whose constant weights are `u[a] * v[b]` runs along the rows, then down them. So
    does a window's maximum, or any other built-in operator's fold of a function of its elements.
    The nest may have other loops too, over images or channels. The equation shows a 3×3 stencil.

    Generate(h, y => Generate(w, x => Fold(3, 0, (s, a) =>
      Fold(3, s, (t, b) => t + xs[y + a][x + b] * (u[a] * v[b])))))
    ~> let rows = Generate(h + 2, y => Generate(w, x =>
         Fold(3, 0, (s, b) => s + xs[y][x + b] * v[b]))) in
       Generate(h, y => Generate(w, x => Fold(3, 0, (s, a) => s + rows[y + a][x] * u[a])))
    where h > 0
    """
    nest = Nest.of(term, [p.GENERATE])
    stencil = stencil_of(nest)
    assert stencil is not None
    type, tables = stencil.fold.type, list[Binding]()

    def weighted(weights: Any, k: Var, init: Term, read: Term) -> Term:
        if weights is not None and not (weights == 1).all():
            table = ARRAY(*(literal(weight, type) for weight in weights.tolist()))
            tables.append((Var(context.fresh("weights"), table.type), table))
            read = MUL(read, element(tables[-1][0], size(k)))
        return p.fold(k, init, acc := Var("acc", type), stencil.op(acc, read))

    u, v = _factors(_weights(stencil, stencil.weight, context)) if stencil.weight else (None, None)
    (array, terms), axis = indexed(stencil.read), stencil.axis
    indices, y = list(map(size_of, terms)), index_variable("row", p.length_of(array, axis))
    moved = element(array, *indices[:axis], size(y), *indices[axis + 1 :])
    each = _with_read(stencil.operand, stencil.read, moved)
    used = (loop for loop in nest.loops if loop.index in stencil.read.free)
    loops = [Loop(y) if loop is stencil.loop else loop for loop in used]
    along = wrap(loops, weighted(v, stencil.across, neutral(stencil.op, type), each))
    rows = Var(context.fresh("rows"), along.type)
    at = [indices[axis] if loop.index is y else size(loop.index) for loop in loops]
    total = weighted(u, stencil.down, stencil.fold.args[1], element(rows, *at))
    body = transform(nest.body, lambda node: total if node is stencil.fold else None)
    first = (rows, with_fresh_names(along, context))
    return let([*tables, first], Nest(nest.layouts, nest.loops, body).term())


def _weights(stencil: Stencil, weight: Term, context: Context) -> Any:
    table = wrap([Loop(stencil.down), Loop(stencil.across)], weight)
    closed = live_let(context.stages, table)
    if closed.free:
        raise RewriteError("its weights are not constants")
    return interpret(Function("weights", (), closed), [])


def _factors(weights: Any) -> tuple[Any, Any]:
    a, b = np.unravel_index(np.abs(weights).argmax(), weights.shape)
    with np.errstate(all="ignore"):
        u, v = weights[:, b], weights[a] / weights[a, b]
        error = np.abs(np.outer(u, v) - weights)
    if not (error <= _ULPS * np.finfo(weights.dtype).eps * np.abs(weights)).all():
        raise RewriteError("its weights are not an outer product")
    if (weights == 1).all():
        return u, v
    # A row's sum then can't overflow where the weighted sum wouldn't. Powers of two round nothing.
    shift = math.ceil(math.log2(np.abs(v).sum()))
    with np.errstate(over="ignore"):
        u, v = np.ldexp(u, shift), np.ldexp(v, -shift)
    if not np.isfinite(u).all():
        raise RewriteError("its weights are too large")
    return u, v
