"""Sums of products of narrow integers, two products at a time."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from lift.analysis.accesses import reads
from lift.analysis.intervals import Intervals, holds
from lift.analysis.sums import Sum, summed
from lift.ir import patterns as p
from lift.ir.errors import RewriteError
from lift.ir.nests import Loop, wrap
from lift.ir.primitives import IF, element, index_variable, indexed, is_call
from lift.ir.scalars import BIT_AND, BIT_OR, COMPARISONS, MUL, PAIR_DOT
from lift.ir.sizes import Size, size
from lift.ir.terms import (
    Binding,
    Call,
    Idx,
    Term,
    Var,
    idx,
    let,
    operands,
    size_of,
    transform,
    unlet,
    walk,
)
from lift.ir.types import INT, SCALARS, shape_of
from lift.rewrites.candidates import Parameters, SearchSite, values_of
from lift.rewrites.rule import Context, examples, rule
from lift.rewrites.rules.loops import is_generate


def narrow_product(fold: Term, stages: Mapping[Var, Term]) -> tuple[tuple[Var, ...], list[Term]]:
    """The steps of a sum, and the two factors whose product it adds up, if both fit in 16 bits.
    Any other term has neither."""
    total = Sum.of(fold) if fold.type == INT else None
    summand = total.only if total else None
    if not (summand and summand.is_dense and is_call(product := summand.term, MUL)):
        return (), []
    intervals = Intervals(stages)
    fits = all(holds(SCALARS["Int16"], intervals.of(factor)) for factor in product.args)
    return (summand.steps, list(product.args)) if fits else ((), [])


@dataclass(frozen=True)
class _Row:
    """The dimension of an array that a fold runs along, from an even position."""

    factor: Term
    source: Term
    """The read of the array, which is all that changes in the factor."""
    array: Var
    indices: tuple[Size, ...]
    axis: int

    @staticmethod
    def of(factor: Term, step: Loop, outer: Collection[Var]) -> _Row | None:
        read = next((r.term for r in reads(factor) if step.index in r.term.free), factor)
        array, terms = indexed(read)
        rest = transform(factor, lambda node: idx(0) if node is read else None)
        if not (isinstance(array, Var) and all(v in outer for v in (array, *rest.free))):
            return None
        indices = tuple(map(size_of, terms))
        axes = [k for k, at in enumerate(indices) if step.index in at.symbols]
        if len(axes) != 1 or any(is_call(node, IF) for node in walk(factor)):
            return None
        start, length = indices[axes[0]] - size(step.index), p.length_of(array, axes[0])
        # After an odd number of steps comes a zero, which only the end of a row has.
        ends_well = step.extent % 2 == 0 or start + step.extent == length
        is_even = step.index not in start.symbols and start % 2 == size(0)
        return _Row(factor, read, array, indices, axes[0]) if is_even and ends_well else None

    def words(self, context: Context) -> Binding:
        name, lengths = self.array.name, list(shape_of(self.array.type)[0])
        length, lengths[self.axis] = lengths[self.axis], (lengths[self.axis] + 1) // 2
        own = [index_variable(context.fresh(f"{name}_i"), n) for n in lengths]

        def half(offset: int) -> Term:
            at = list(map(size, own))
            at[self.axis] = at[self.axis] * 2 + offset
            value = transform(self.factor, {self.source: element(self.array, *at)}.get)
            if offset and length % 2 != size(0):
                return IF(COMPARISONS["<"](Idx(at[self.axis]), Idx(length)), value, idx(0))
            return value

        word = BIT_OR(BIT_AND(half(0), idx(0xFFFF)), MUL(half(1), idx(0x10000)))
        value = wrap(map(Loop, own), word)
        return Var(context.fresh(f"{name}_pairs"), value.type), value

    def read(self, words: Var, step: Var, pair: Var) -> Term:
        at = list(self.indices)
        at[self.axis] = (at[self.axis] - size(step)) // 2 + size(pair)
        return element(words, *at)


def pairable(fold: Term, outer: Collection[Var], stages: Mapping[Var, Term]) -> list[Loop]:
    """The folds of a sum whose steps can go in pairs, if it reads arrays among the `outer` ones."""
    steps, factors = narrow_product(fold, stages)
    loops = map(Loop, steps)
    return [v for v in loops if v.extent > 1 and all(_Row.of(x, v, outer) for x in factors)]


def _folds_to_pair(site: SearchSite) -> Iterator[Parameters]:
    arrays, stages = operands(site.term), dict(unlet(site.program)[0])
    loops = (loop for node in walk(site.term) for loop in pairable(node, arrays, stages))
    return values_of("fold", dict.fromkeys(loop.name for loop in loops))


@rule(
    "pair-products",
    "hardware",
    is_generate,
    candidates=_folds_to_pair,
    test=examples(
        """let a = A >> Map2D(x => Int8(40 * x)) in
           let b = B >> Map2D(x => Int16(9000 * x)) in
           Generate(M, i => Generate(N, j => Fold(K, z, (s, k) =>
           s + Int(a[i][k]) * Int(b[j][k]))))""",
        """let a = A >> Map2D(x => Int8(40 * x)) in
           let b = B >> Map2D(x => Int8(90 * x)) in
           Generate(M, i => Generate(N, j => Fold(K, z, (s, k) =>
           s + (Int(a[i][k]) - 3) * (2 * Int(b[j][k])))))""",
        fold=["k"],
        types=["Int"],
        setup=[{"rule": "index-form"}],
    ),
)
def pair_products(term: Call, context: Context, fold: str) -> Term:
    """In a sum of products of narrow integers, stores neighbouring operands as the two halves of
    one `Int`. Each step then adds two products, which a vector unit does in one instruction. An
    operand may be computed, as it is with a zero point, if its range fits in 16 bits. A row
    of odd length gets a zero at its end. The equation shows a matrix times a vector.

    Generate(m, i => Fold(n, z, (a, k) => a + Int(Int8(A[i][k])) * Int(Int8(v[k]))))
    ~> let pairs = row => Generate((n + 1) / 2, k =>
         let high = if 2 * k + 1 < n then Int(Int8(row[2 * k + 1])) else 0 in
         BitOr(BitAnd(Int(Int8(row[2 * k])), 65535), ShiftLeft(high, 16))) in
       let A_pairs = Generate(m, i => pairs(A[i])) in let v_pairs = pairs(v) in
       Generate(m, i => Fold((n + 1) / 2, z, (a, k) => a + PairDot(A_pairs[i][k], v_pairs[k])))
    where m > 0 && n > 0
    """
    outer, stages = {var for var in term.free if isinstance(var, Var)}, dict(context.stages)
    found = ((node, loop) for node in walk(term) for loop in pairable(node, outer, stages))
    total, step = next((each for each in found if each[1].name == fold), (None, None))
    if total is None or step is None:
        raise RewriteError(f"no fold {fold} sums products along rows of two narrow arrays")
    pair = index_variable(step.name, (step.extent + 1) // 2)
    steps, factors = narrow_product(total, stages)
    rows = [row for factor in factors if (row := _Row.of(factor, step, outer))]
    copies = [row.words(context) for row in rows]
    words = [row.read(var, step.index, pair) for row, (var, _) in zip(rows, copies, strict=True)]
    halved = [pair if index is step.index else index for index in steps]
    paired = summed(halved, PAIR_DOT(*words), total.children[1])
    return let(copies, transform(term, {total: paired}.get))
