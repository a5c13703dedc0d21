"""A rule that finds work for many processors in the long folds of a small nest."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from lift.ir import patterns as p
from lift.ir.errors import RewriteError
from lift.ir.nests import Nest, wrap
from lift.ir.primitives import element, index_variable, is_call
from lift.ir.semigroups import semigroup
from lift.ir.sizes import minimum, size
from lift.ir.terms import Call, Idx, Term, Var, let, transform, walk
from lift.ir.varying import depends_on_indices
from lift.rewrites.bindings import with_fresh_names
from lift.rewrites.candidates import Parameters, SearchSite, longest, values_of
from lift.rewrites.rule import Context, examples, positive, rule
from lift.rewrites.rules.folds import liftable_folds
from lift.rewrites.runs import applied, fold_over, operator_of, run_total, step_of, steps_of


def _folds(term: Term) -> list[Call]:
    if not is_call(term, p.GENERATE, p.FOLD):
        return []
    return [fold for fold in liftable_folds(Nest.of(term, [p.GENERATE])) if fold.op is p.FOLD]


def spreadable(term: Term, by: int, exact: bool) -> list[Call]:
    """The folds of a nest, or the fold itself, that `spread-fold` would cut."""
    longer = (fold for fold in _folds(term) if steps_of(fold).within(by + 1, 2**62))
    groups = ((fold, semigroup(step_of(fold))) for fold in longer)
    return [fold for fold, group in groups if group and not (exact and group.rounds)]


def _chunk_sizes(site: SearchSite) -> Iterator[Parameters]:
    lengths = [longest(steps_of(node)) for node in walk(site.term) if is_call(node, p.FOLD)]
    return values_of("by", site.chunks(max(lengths)))


@rule(
    "spread-fold",
    "loops",
    lambda term: bool(_folds(term)),
    purpose="cut folds into parts",
    candidates=_chunk_sizes,
    test=examples(
        "Generate(K, i => H(Fold(N, z, (a, k) => a + B[k][i])))",
        "Fold(N, z, (a, k) => Max(a, xs[k]))",
        by=[1, 3, 4],
    ),
)
def spread_fold(term: Call, context: Context, by: int) -> Term:
    """Cuts the long folds in a nest, or a fold on its own, into chunks. A new nest with one more
    loop folds the chunks, so there is more parallel work. The last chunk may be short, and the
    operator must be proved associative. A built-in operator also allows a length that varies.

    Generate(m, i => g(Fold(n, z, (a, k) => a # f(i, k))))
    ~> let parts = Generate((n + by - 1) / by, c => Generate(m, i =>
         Fold(Min(by, n - c * by) - 1, f(i, c * by), (a, k) => a # f(i, c * by + k + 1)))) in
       Generate(m, i => g(Fold((n + by - 1) / by, z, (a, c) => a # parts[c][i])))
    where 0 < by && by < n
    """
    nest, folds = Nest.of(term, [p.GENERATE]), spreadable(term, positive("by", by), context.exact)
    if any(steps_of(fold).constant is None for fold in folds):
        raise RewriteError("its length is not fixed")
    if not folds:
        # With a neutral value to start each chunk from, a length may be anything, even 0.
        fold = max(_folds(term), key=lambda each: steps_of(each).interval[1])
        count, group, folds = steps_of(fold), operator_of(fold, context.exact), [fold]
        if group.neutral is None or count.constant is not None or count.interval[0] < 0:
            raise RewriteError(f"it is not known to have more than {by} steps")
        if depends_on_indices(count):
            raise RewriteError(f"its length {count} changes within a loop")
    ahead, gathered = [], dict[Term, Term]()
    for fold in folds:
        array = with_fresh_names(_chunks(fold, nest, by), context)
        ahead.append((Var(context.fresh("parts"), array.type), array))
        gathered[fold] = with_fresh_names(_gathered(fold, nest, ahead[-1][0]), context)
    return let(ahead, replace(nest, body=transform(nest.body, gathered.get)).term())


def _chunks(fold: Call, nest: Nest, by: int) -> Term:
    group, count = operator_of(fold, exact=False), steps_of(fold)
    chunk = index_variable("chunk", (count + (by - 1)) // by)
    start = size(chunk) * by
    if by == 1:
        total = applied(group.operand, Idx(start))
    else:
        length = minimum(size(by), count - start)
        total = run_total(step_of(fold), group, length, lambda k: Idx(start + k))
    return p.generate(chunk, wrap(nest.loops, total))


def _gathered(fold: Call, nest: Nest, parts: Var) -> Term:
    combine, indices = operator_of(fold, exact=False).combine, [size(v.index) for v in nest.loops]
    count = p.length_of(parts)
    return fold_over(combine, count, fold.args[1], lambda c: element(parts, c, *indices))
