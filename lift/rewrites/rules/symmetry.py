"""A fold that is symmetric in two indices, as in a covariance, is needed for only one triangle."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import combinations

from lift.ir import patterns as p
from lift.ir.bounds import is_total
from lift.ir.errors import RewriteError
from lift.ir.nests import Nest, wrap
from lift.ir.primitives import IF, element, is_call, literal
from lift.ir.scalars import ABS, ADD, COMPARISONS, MAX, MIN, MUL, SUB
from lift.ir.sizes import Size, Symbol, size
from lift.ir.terms import (
    Call,
    Idx,
    Lam,
    Term,
    Var,
    binders,
    fingerprint,
    let,
    substitute,
    transform,
    unlet,
    walk,
)
from lift.ir.types import Scalar
from lift.rewrites.bindings import with_fresh_names
from lift.rewrites.rule import Context, rule


def symmetric_folds(nest: Nest) -> Iterator[tuple[Term, Var, Var]]:
    """The folds of a nest that keep their values when two of its indices change places."""
    local, keys = set(binders(nest.body)), _Keys()
    for fold in walk(nest.body):
        is_scalar = isinstance(fold.type, Scalar) and fold.type == fold.type.computed
        if is_call(fold, p.FOLD) and is_scalar and local.isdisjoint(fold.free):
            for i, j in combinations([v.index for v in nest.loops if v.index in fold.free], 2):
                swap: dict[Symbol, Size] = {i: size(j), j: size(i)}
                is_same = i.extent == j.extent and keys.of(fold, {}, {}) == keys.of(fold, swap, {})
                if is_same and is_total(fold):
                    yield fold, i, j


class _Keys:
    """Numbers terms. Two get the same number if they differ only in the order of the operands of a
    commutative operator, or of a difference whose sign is dropped. Neither changes any rounding."""

    def __init__(self) -> None:
        self._numbers: dict[object, int] = {}

    def _number(self, *key: object) -> int:
        return self._numbers.setdefault(key, len(self._numbers) + 1)

    def of(self, term: Term, indices: Mapping[Symbol, Size], known: Mapping[Var, int]) -> int:
        """The numbers of `a - b` and `b - a` differ in their signs."""
        (bindings, term), known, checks = unlet(term), dict(known), []
        for var, value in bindings:
            known[var] = self.of(value, indices, known)
            checks += [known[var]] if var.extent else []
        if checks:
            return self._number(self.of(term, indices, known), *checks)
        if isinstance(term, Var):
            return known.get(term) or self._number(term)
        if isinstance(term, Idx):
            return self._number(term.size.substitute(indices))
        if isinstance(term, Lam):
            return self.of(term.body, indices, known)
        if not isinstance(term, Call):
            return self._number(fingerprint(term))
        parts = [self.of(arg, indices, known) for arg in term.args]
        # An unsigned difference wraps, so it has no sign for `Abs` to drop.
        is_signed = isinstance(term.type, Scalar) and term.type.kind != "uint"
        if (term.op is ABS and is_signed) or (term.op is MUL and parts[0] == parts[1]):
            return self._number(term.op, abs(parts[0]))
        if term.op in (ADD, SUB, MUL, MIN, MAX):
            sign = -1 if term.op is SUB and parts[0] > parts[1] else 1
            return sign * self._number(term.op, *sorted(parts))
        return self._number(term.op, *parts)


@rule(
    "store-triangle",
    "loops",
    lambda term: is_call(term, p.GENERATE) and len(Nest.of(term).loops) > 1,
    purpose="choose what to store",
    test=[
        """Generate(M, i => Generate(M, j =>
           F(Fold(K, z, (a, k) => Step(a, A[i][k] * A[j][k], k)), i)))""",
        """Generate(M, i => Generate(N, o => Generate(M, j =>
           Fold(K, xs[o], (a, k) => let d = A[i][k] - A[j][k] in Step(a, d * d, k)))))""",
    ],
)
def store_triangle(term: Call, context: Context) -> Term:
    """Computes a fold that is symmetric in two indices of a nest for one triangle, ahead of the
    nest, which reads the other triangle from its mirror image.

    Generate(n, i => Generate(n, j => g(i, j, Dot(xs[i], xs[j]))))
    ~> let t = Generate(n, i => Generate(n, j => if j <= i then Dot(xs[i], xs[j]) else 0)) in
       Generate(n, i => Generate(n, j => g(i, j, if i < j then t[j][i] else t[i][j])))
    """
    nest = Nest.of(term, [p.GENERATE])
    for fold, i, j in symmetric_folds(nest):
        loops = [loop for loop in nest.loops if loop.index in fold.free]
        is_lower = COMPARISONS["<="](j.use, i.use)
        half = with_fresh_names(wrap(loops, IF(is_lower, fold, literal(0, fold.type))), context)
        triangle = Var(context.fresh("triangle"), half.type)
        read = element(triangle, *(size(loop.index) for loop in loops))
        mirrored = IF(COMPARISONS["<"](i.use, j.use), substitute(read, {i: j.use, j: i.use}), read)
        return let([(triangle, half)], transform(term, {fold: mirrored}.get))
    raise RewriteError("it has no fold that is symmetric in two of its indices")
