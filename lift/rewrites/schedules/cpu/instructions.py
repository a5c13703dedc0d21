"""Instruction selection: the rewrites that give arithmetic a form that vectors are quick at."""

from __future__ import annotations

from lift.analysis.accesses import has_loop, reads, widest_bytes
from lift.analysis.contractions import is_product
from lift.ir.nests import Nest
from lift.ir.patterns import GENERATE
from lift.ir.primitives import is_call
from lift.ir.terms import Term, Var, unlet, walk
from lift.ir.types import INT, byte_size, leaves, shape_of
from lift.rewrites.bindings import is_view
from lift.rewrites.decisions import either
from lift.rewrites.derivation import Derivation, Site
from lift.rewrites.rules.narrowing import NARROW, narrowed
from lift.rewrites.rules.pairs import narrow_product, pairable
from lift.rewrites.rules.polynomials import calls_in_vectors
from lift.rewrites.schedules.cursor import readers_of
from lift.rewrites.strategy import Strategy

_LEAST_READS = 4
"""Of each byte of both arrays. With fewer, they are quicker to read as they are."""


@Strategy
def pair_products(derivation: Derivation) -> Derivation:
    """Multiply narrow integers two at a time, where enough reads repay making the pairs."""
    stages = dict(unlet(derivation.function.body)[0])
    for var, stage in list(stages.items()):
        for fold in _folds_to_pair(stage, stages) if is_call(stage, GENERATE) else ():
            if derivation.decide(f"{var.name}.{fold}: pairs", True, either):
                site, reason = Site(var.name, at=0), "a lane then takes two products at once"
                derivation = derivation.apply("pair-products", site, {"fold": fold}, reason)
                derivation = _fuse_into_pairs(derivation, stage)
                stages = dict(unlet(derivation.function.body)[0])
    return derivation


def _fuse_into_pairs(derivation: Derivation, product: Term) -> Derivation:
    """An operand that was stored as whole `Int`s is now read only to make its pairs."""
    stages, result = unlet(derivation.function.body)
    readers = readers_of(stages)
    arrays = [
        var.name
        for var, value in stages
        if var in product.free - result.free and is_call(value, GENERATE)
        if shape_of(var.type)[1] == INT and not has_loop(Nest.of(value).body)
        if len(readers[var]) == 1 and not has_loop(Nest.of(dict(stages)[readers[var][0]]).body)
    ]
    reason = "each is read once"
    return derivation.apply("fuse", Site(), {"arrays": arrays}, reason) if arrays else derivation


def _folds_to_pair(stage: Term, stages: dict[Var, Term]) -> list[str]:
    """The longest of each sum's folds."""
    outer = {var for var in stage.free if isinstance(var, Var)}
    chosen: dict[Term, str] = {}
    for node in walk(stage):
        factors = narrow_product(node, stages)[1]
        if factors and factors[0] not in chosen and (loops := pairable(node, outer, stages)):
            terms = {read.term for factor in factors for read in reads(factor)}
            own = [read for read in reads(stage) if read.term in terms]
            if all(read.trips >= _LEAST_READS * _narrow_bytes(read.array) for read in own):
                chosen[factors[0]] = max(loops, key=lambda loop: loop.extent).name
    return list(chosen.values())


def _narrow_bytes(array: Var) -> int:
    """An operand that was widened as it was stored counts as its pairs, which take its place."""
    return byte_size(array.type) // (2 if shape_of(array.type)[1] == INT else 1)


@Strategy
def narrow_integers(derivation: Derivation) -> Derivation:
    """Compute in 8 or 16 bits where that gives a stage more lanes, or its array fewer bytes."""
    program = derivation.function.body
    stages = unlet(program)[0]
    names = [*derivation.function.params, *(var for var, _ in stages)]
    if not any(scalar in NARROW for var in names for _, scalar in leaves(var.type)):
        return derivation
    # A product has its pairs, and would have to widen a narrow operand at every step.
    products = [(var, value) for var, value in stages if is_product(Nest.of(value))]
    kept = {name for var, value in products for name in (var, *value.free)}
    tried = [var.name for var, value in stages if var not in kept and has_loop(value)]
    arrays = [
        var.name
        for (var, old), (own, new) in zip(stages, unlet(narrowed(program, tried))[0], strict=True)
        if var.name in tried and (own.type != var.type or widest_bytes(new) < widest_bytes(old))
    ]
    if not (arrays and derivation.decide("narrow integers", True, either)):
        return derivation
    reason = "their values fit, and a vector holds more of them"
    derivation = derivation.apply("narrow", Site(), {"arrays": arrays}, reason)
    if any(is_view(derivation.stage(name)) for name in arrays):
        return derivation.apply("index-form", Site(), {}, "a stage that only widened is now a copy")
    return derivation


@Strategy
def inline_maths(derivation: Derivation) -> Derivation:
    """Write out the elementary functions in vectors, since a call there spills every register."""
    if derivation.exact or not calls_in_vectors(derivation.function.body):
        return derivation
    if not derivation.decide("polynomials", True, either):
        return derivation
    return derivation.apply("polynomials", Site(), {}, "the lanes then need no library call")
