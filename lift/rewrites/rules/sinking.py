"""Outer-loop vectorisation: a loop moves inside the loops and scans that its body runs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from lift.ir import patterns as p
from lift.ir.errors import RewriteError
from lift.ir.nests import Loop, Nest, lay_out, loop_of, peel
from lift.ir.primitives import INDEX, element, indexed, is_call, is_read
from lift.ir.sizes import size
from lift.ir.terms import Binding, Call, Idx, Lam, Term, Var, let, substitute, transform, unlet
from lift.ir.types import Array, Type, has_array, shape_of
from lift.rewrites.rule import PREPARES, Context, examples, rule

Widened = Mapping[Var, Var]
"""For each value that differs among the iterations, the array that holds it for all of them."""


def _runs_loops(term: Term) -> bool:
    if not is_call(term, p.GENERATE):
        return False
    bindings, result = unlet(loop_of(term)[1])
    return bool(bindings) or is_call(result, p.SCAN)


@rule(
    "sink-loop",
    "loops",
    _runs_loops,
    purpose=PREPARES,
    test=[
        "Generate(M, i => A[i] >> Scan(G, z))",
        "Generate(K, k => Transpose(Reverse(A))[k] >> Scan(G, v[k]))",
        """Generate(M, i => let top = Fold(K, z, (a, k) => Step(a, A[i][k], i)) in
           let t = Generate(K, k => G(A[i][k], top)) >> Scan(G, top) in
           Generate(K, j => F(t[K - 1 - j], i)))""",
    ],
)
def sink_loop(term: Call, context: Context) -> Term:
    """Moves a loop inside the loops, folds and scans that its body runs, so that its iterations go
    through them in step and can be the lanes of a vector. Each value that the body binds gains an
    innermost dimension.

    Generate(n, i => let t = Generate(m, k => g(i, k)) >> Scan(f, z) in Generate(m, j => h(t[j])))
    ~> let t = Generate(m, k => Generate(n, i => g(i, k)))
         >> Scan((a, x) => Generate(n, i => f(a[i], x[i])), Generate(n, i => z)) in
       Generate(n, i => Generate(m, j => h(t[j][i])))
    """
    loop, body = loop_of(term)
    bindings, result = unlet(body)
    if is_call(result, p.SCAN) or peel(result)[0]:
        last = Var("scan", result.type)
        bindings, result = (*bindings, (last, result)), _by_elements(last, context)
    sinking = _Sinking(loop, context)
    ahead, widened = sinking.bindings(bindings, {})
    return let(ahead, p.generate(loop.index, sinking.narrowed(result, widened, loop.index)))


def _by_elements(array: Term, context: Context) -> Term:
    if not isinstance(array.type, Array):
        return _through_views(array)
    name, length = context.fresh("j"), p.length_of(array)
    return p.tabulate(name, length, lambda j: _by_elements(element(array, j), context))


def _through_views(item: Term) -> Term:
    """An element of a view, such as a chunk's, as an element of the array behind it."""
    array, indices = indexed(item)
    if not (isinstance(array, Call) and (view := p.view_of(array))):
        return item
    (rank, source), at = view, [index.size for index in indices if isinstance(index, Idx)]
    if not rank <= len(at) == len(indices):
        return item
    return _through_views(element(array.args[-1], *source(array.args, at[:rank]), *at[rank:]))


class _Sinking:
    def __init__(self, loop: Loop, context: Context) -> None:
        self._loop, self._context = loop, context

    def bindings(
        self, bindings: tuple[Binding, ...], widened: Widened
    ) -> tuple[list[Binding], Widened]:
        ahead: list[Binding] = []
        for var, value in bindings:
            if var.extent is not None:
                raise RewriteError(f"its body binds the index {var.name}")
            sunk = self._sunk(value, widened)
            ahead.append((Var(self._context.fresh(f"{var.name}_all"), sunk.type), sunk))
            widened = {**widened, var: ahead[-1][0]}
        return ahead, widened

    def _sunk(self, term: Term, widened: Widened) -> Term:
        """A term's values in all the iterations, which make its innermost dimension."""
        if isinstance(term, Var) and term in widened:
            return widened[term]
        bindings, value = unlet(term)
        if bindings and has_array(term.type):
            ahead, widened = self.bindings(bindings, widened)
            return let(ahead, self._sunk(value, widened))
        if not has_array(term.type):
            own = self._loop.index.renamed(self._context.fresh(f"{self._loop.name}_lane"))
            return p.generate(own, self.narrowed(term, widened, own))
        if isinstance(term.type, Array) and (is_read(term) or is_call(term, INDEX)):
            return self._sunk(_by_elements(term, self._context), widened)
        layouts, source = peel(term)
        if layouts and not any(self._loop.index in n.free for x in layouts for n in x.sizes):
            return lay_out(layouts, self._sunk(source, widened))
        if is_call(term, p.GENERATE) and self._loop.index not in term.args[0].free:
            inner, body = loop_of(term)
            return p.generate(inner.index, self._sunk(body, widened))
        if is_call(term, p.SCAN) and isinstance(step := term.args[0], Lam):
            wide = {var: Var(var.name, self._wide(var.type)) for var in step.params}
            function = Lam(tuple(wide.values()), self._sunk(step.body, {**widened, **wide}))
            return p.SCAN(function, *(self._sunk(arg, widened) for arg in term.args[1:]))
        raise RewriteError("its body makes an array that is no Generate or Scan")

    def _wide(self, type: Type) -> Type:
        if isinstance(type, Array):
            return Array(type.length, self._wide(type.element))
        assert self._loop.index.extent is not None
        return Array(self._loop.index.extent, type)

    def narrowed(self, term: Term, widened: Widened, own: Var) -> Term:
        """A term for the iteration `own`, which picks its values out of the widened ones."""

        def pick(node: Term) -> Term | None:
            array, indices = indexed(node)
            if not (isinstance(array, Var) and array in widened):
                return None
            if len(indices) != len(shape_of(array.type)[0]) or has_array(node.type):
                raise RewriteError(f"{array.name} is used whole, and not by its elements")
            node = widened[array]
            for index in indices:
                node = INDEX(node, transform(index, pick))
            return element(node, size(own))

        term = transform(term, pick)
        return term if own is self._loop.index else substitute(term, {self._loop.index: own.use})


def copied_stage(term: Term) -> Var | None:
    """The array that a nest copies whole, element for element."""
    nest = Nest.of(term, [p.GENERATE])
    array, indices = indexed(nest.body)
    own = [size(loop.index) for loop in nest.loops]
    is_same = [index.size for index in indices if isinstance(index, Idx)] == own
    is_whole = own and not nest.layouts and len(indices) == len(own) and array.type == term.type
    return array if is_same and is_whole and isinstance(array, Var) else None


@rule(
    "drop-copy",
    "memory",
    None,
    purpose="choose what to store",
    suits=(),
    test=examples(
        "let t = xs >> Scan(G, z) in let u = Generate(N, i => t[i]) in (u, z)", array=["u"]
    ),
)
def drop_copy(program: Term, context: Context, array: Any) -> Term:
    """Removes a stage that only copies an earlier one, as `relayout` may leave of a transposition.

    let t = xs >> Map(f) in let u = Generate(Length(t), i => t[i]) in g(u)
    ~> let t = xs >> Map(f) in g(t)
    """
    stages, result = unlet(program)
    for k, (var, value) in enumerate(stages):
        if var.name == array and (source := copied_stage(value)) in dict(stages):
            return let(stages[:k], substitute(let(stages[k + 1 :], result), {var: source}))
    raise RewriteError(f"no stage called {array} copies another")
