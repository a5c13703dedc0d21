"""The rule that writes elementary functions out, so that vectors need no library calls."""

from __future__ import annotations

from functools import cache, partial
from pathlib import Path
from typing import TypeGuard

from lift.ir.errors import RewriteError
from lift.ir.patterns import GENERATE_VEC
from lift.ir.primitives import is_call, is_elementary
from lift.ir.terms import Call, Function, Term, let, substitute, transform, walk
from lift.ir.types import FLOAT32, FLOAT64, Type
from lift.rewrites.rule import Context, examples, rule
from lift.syntax.entry import open_entry
from lift.syntax.modules import Module, load_file

_FILES: dict[Type, str] = {FLOAT32: "polynomials.lift", FLOAT64: "polynomials64.lift"}


@cache
def _library(type: Type) -> Module:
    return load_file(Path(__file__).parent.parent / _FILES[type])


@cache
def _approximation(name: str, type: Type) -> Function:
    return open_entry(_library(type).entry(f"Inline{name}")).function


def _has_polynomial(term: Term) -> TypeGuard[Call]:
    """Whether it is a call with a def in its type's library, such as `InlineExp` for `Exp`."""
    if not (is_elementary(term) and term.type in _FILES):
        return False
    return f"Inline{term.op.name}" in _library(term.type).visible()


def calls_in_vectors(program: Term) -> list[Call]:
    vectors = (node for node in walk(program) if is_call(node, GENERATE_VEC))
    return [node for vector in vectors for node in walk(vector) if _has_polynomial(node)]


def _inline(wanted: set[tuple[str, Type]], term: Term) -> Term | None:
    if not _has_polynomial(term) or (term.op.name, term.type) not in wanted:
        return None
    function = _approximation(term.op.name, term.type)
    own = {param: param.renamed() for param in function.params}
    arguments = [transform(argument, partial(_inline, wanted)) for argument in term.args]
    return let(zip(own.values(), arguments, strict=True), substitute(function.body, own))


@rule(
    "polynomials",
    "loops",
    None,
    inexact=True,
    purpose="write out the maths",
    suits=["cpu"],
    test=examples(
        "Generate(N, i => GenerateVec(4, j => Exp(W[i][0][j] / 8) + Tanh(W[i][1][j])))",
        """Generate(N, i => GenerateVec(4, j =>
           Log(Abs(W[i][0][j]) + 1) - Log2(Abs(W[i][1][j]) + 2)))""",
        """Generate(N, i => GenerateVec(8, j =>
           Sin(W[i][0][j]) + Cos(W[i][1][j]) + Erf(W[i][2][j])))""",
        "Generate(N, i => GenerateVec(4, j => Expm1(W[i][0][j] / 8) + Erfc(W[i][1][j])))",
        "Generate(N, i => GenerateVec(4, j => Log1p(Abs(W[i][0][j]))))",
        "Generate(N, i => GenerateVec(4, j => Atan2(W[i][0][j], W[i][1][j])))",
        types=["Float32", "Float64"],
    ),
)
def polynomials(program: Term, context: Context) -> Term:
    """Exp, Expm1, Log, Log1p, Log2, Tanh, Erf, Erfc, Sin, Cos, Atan2 and Pow of a Float32 or a
    Float64 become arithmetic on its value and its bits. A function that a vector loop calls is
    replaced in scalar code too, so that it has one value. The last digit may change, so `exact`
    rules this out. The equation shows how Exp's argument is made small; a polynomial then takes the
    place of the Exp on the right.

    GenerateVec(8, i => Exp(xs[i]))
    ~> GenerateVec(8, i =>
         let m = Round(xs[i] / Log(2)) in Exp(xs[i] - m * Log(2)) * Pow(2, m))
    """
    if not (wanted := {(call.op.name, call.type) for call in calls_in_vectors(program)}):
        raise RewriteError("no vector loop has an elementary function of a Float32 or a Float64")
    return transform(program, partial(_inline, wanted))
