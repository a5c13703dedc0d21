"""What keeps the hot loops of a derived program out of vectors, and where its source says so.

It reads only the result of a derivation, so it serves any strategy or plan. The reasons are those
with which `vectorise`, `scalarise` and `split-accumulator` refuse.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from lift.analysis.accesses import SHORT_FOLD, frequency, has_loop, reads, trip_count
from lift.analysis.cost import operations_and_reads
from lift.analysis.locality import CHANNELS
from lift.ir import patterns as p
from lift.ir.errors import LiftError, RewriteError, Span
from lift.ir.nests import array_maker, as_scalars, computed_from, loop_of, vector_obstacle
from lift.ir.primitives import is_call
from lift.ir.terms import Call, Term, unlet, walk
from lift.ir.types import has_array
from lift.rewrites.derivation import Derivation
from lift.rewrites.rules.scalars import scalarised
from lift.rewrites.runs import accumulation_of, step_of

_SEQUENTIAL = (p.FOLD, p.SCAN, p.REDUCE_BY_INDEX, p.ITERATE, p.WHILE, p.SWEEP)


@dataclass(frozen=True)
class ScalarLoop:
    stage: str
    reason: str
    span: Span | None

    def lines(self) -> list[str]:
        """As an error is shown, so that an editor can jump to the place."""
        return str(LiftError(self.reason, self.span)).splitlines()

    def as_json(self) -> dict[str, object]:
        span = self.span
        place = (span.source.name, span.line, span.column) if span else (None,) * 3
        facts = self.stage, self.reason, *place
        return dict(zip(("stage", "reason", "file", "line", "column"), facts, strict=True))


def scalar_loops(derivation: Derivation) -> list[ScalarLoop]:
    """Those of the stages that are worth a launch, innermost first. Only a CPU has vectors."""
    machine, constants = derivation.machine, derivation.constant_stages()
    if machine is None or machine.gpu:
        return []
    return [
        ScalarLoop(var.name, reason, span)
        for var, stage in unlet(derivation.function.body)[0]
        if var not in constants and operations_and_reads(stage) >= machine.grain
        for reason, span in _reasons(_busiest(stage), derivation.exact)
    ]


def _busiest(term: Term) -> list[Term]:
    """The terms around those that do most of a stage's work, outermost first."""
    path = [term]
    while has_loop(term) and not is_call(term, p.GENERATE_VEC):
        work = {each: frequency(term, each) * _instructions(each) for each in term.children}
        busiest = max(work, key=lambda each: (work[each], has_loop(each)))
        is_fed = is_call(term, p.SCAN, p.REDUCE_BY_INDEX) and is_call(busiest, p.GENERATE)
        if is_fed and not has_loop(loop_of(busiest)[1]):
            # Elements that are made one at a time for a scan or a histogram are part of its steps.
            break
        path.append(term := busiest)
    return path


def _instructions(term: Term) -> float:
    """Roughly, where a vector's lanes count once."""
    if is_call(term, p.GENERATE_VEC):
        return operations_and_reads(loop_of(term)[1])
    if not has_loop(term):
        return operations_and_reads(term)
    return sum(frequency(term, child) * _instructions(child) for child in term.children)


def _reasons(path: list[Term], exact: bool) -> Iterator[tuple[str, Span | None]]:
    """Vectors could run along the innermost long loop, or else along the rows around it."""
    if any(is_call(term, p.GENERATE_VEC, p.MAP, p.REDUCE) for term in path):
        return
    is_blamed = False
    for loop in reversed(path):
        if is_call(loop, p.GENERATE, p.GENERATE_PAR) and trip_count(loop) > CHANNELS:
            # With vectors inside it, what stays scalar is only their short remainder.
            if not any(is_call(node, p.GENERATE_VEC) for node in walk(loop)):
                yield _of_rows(loop)
            return
        if is_call(loop, *_SEQUENTIAL) and trip_count(loop) > SHORT_FOLD and not is_blamed:
            is_blamed = True
            yield _of_steps(loop, exact)


def _of_steps(loop: Call, exact: bool) -> tuple[str, Span | None]:
    step = step_of(loop)
    if loop.op is p.REDUCE_BY_INDEX:
        return "ReduceByIndex stays scalar, since two lanes might update one bin", _place(loop)
    if loop.op is not p.FOLD:
        reason = "each step needs the result of the one before"
        return f"{loop.op.name} stays scalar, since {reason}", _place(loop)
    start, state = f"the fold {loop_of(loop)[0].name} stays scalar", step.params[0]
    users = (node for node in walk(step) if state in node.free and getattr(node, "span", None))
    span = _place(next(users, loop))
    try:
        accumulation_of(step, exact)
    except RewriteError as refusal:
        return f"{start}, since {refusal.message}", span
    return _of_body(start, loop, span)


def _of_rows(loop: Call) -> tuple[str, Span | None]:
    return _of_body(f"the loop {loop_of(loop)[0].name} stays scalar", loop, _place(loop))


def _of_body(start: str, loop: Call, span: Span | None) -> tuple[str, Span | None]:
    own, body = loop_of(loop)
    if obstacle := vector_obstacle(scalars := as_scalars(body)):
        if not has_array(scalars.type) and (maker := array_maker(scalars)):
            span = _place(maker) or span
            try:
                scalarised(body)
            except RewriteError as refusal:
                obstacle += f", and scalarise refuses: {refusal.message}"
        return f"{start}, since {obstacle}", span
    positions = computed_from(own.index, body)
    for read in reads(body):
        is_strided = read.varies(own.index) and abs(read.stride(own.index)) > CHANNELS
        if is_strided or not positions.isdisjoint(read.offset.symbols):
            gather = f"its lanes would read {read.array.name} one element at a time"
            return f"{start}: vectorise applies, but {gather}", span
    return f"{start}: no rule refuses it, but the strategy chose no vectors", span


def _place(term: Term) -> Span | None:
    """A loop that a rule has made has no place of its own, so its first operation stands for it."""
    return next((node.span for node in walk(term) if isinstance(node, Call) and node.span), None)
