"""The rewrites to advise: the steps that the default strategy's scheduler takes on a slow stage.

The advisor has no scheduler of its own. It runs the ordinary one on the stages that are at fault,
after whatever the user has done, and explains the steps in groups. So together they make a plan.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby, takewhile

from explore.advice.verdicts import Fault
from lift.analysis.cost import operations_and_reads
from lift.ir.errors import LiftError
from lift.ir.nests import Nest, is_lowered
from lift.ir.patterns import GENERATE, GENERATE_PAR
from lift.ir.primitives import is_call
from lift.ir.terms import walk
from lift.rewrites.derivation import Derivation, Rewrite
from lift.rewrites.schedules.arranging import arrange_stages
from lift.rewrites.schedules.cpu import schedule as cpu
from lift.rewrites.schedules.cpu.instructions import inline_maths
from lift.rewrites.schedules.cpu.moves import parallelise
from lift.rewrites.schedules.cpu.reductions import chunk_reductions
from lift.rewrites.schedules.cursor import Cursor
from lift.rewrites.schedules.gpu import schedule as gpu
from lift.rewrites.schedules.stages import each_stage
from lift.rewrites.strategy import Strategy, apply, attempt, none

Lowers = Callable[[Derivation], object]
"""Raises a `LiftError` if the target can't make code of a derivation."""


@dataclass(frozen=True)
class Remedy:
    aim: str
    steps: tuple[Rewrite, ...] = ()
    """If there are none, the aim says what to do."""


@dataclass(frozen=True)
class Complaint:
    """What is wrong with the stages of a kernel."""

    stages: tuple[str, ...]
    faults: frozenset[Fault]


@dataclass(frozen=True)
class _Aim:
    """What some rules are for. Any other rule, such as `split`, only prepares for one of these."""

    text: str
    mends: set[Fault]
    rules: tuple[str, ...]


_CHUNKING = ("fold-chunks", "fold-fission", "scan-chunks", "private-bins", "spread-fold")
_AIMS = (
    _Aim("cut a long reduction into chunks that don't depend on each other", {"cores"}, _CHUNKING),
    _Aim(
        "let several accumulators take turns",
        {"chain", "lanes"},
        ("split-accumulator", "fold-lanes"),
    ),
    _Aim("fill the lanes of vectors", {"lanes", "chain", "strides"}, ("vectorise",)),
    _Aim(
        "keep a tile of sums in registers, so that they overlap and share what they load",
        {"chain", "loads"},
        ("register-tile",),
    ),
    _Aim(
        "copy what is read often to where it is quick to read",
        {"loads", "strides"},
        ("pack", "stage-local", "pad-local", "prefetch"),
    ),
    _Aim("unroll short loops, so that their values can stay in registers", set(), ("unroll",)),
    _Aim("compute elementary functions in vectors too", {"slots", "lanes"}, ("polynomials",)),
    _Aim("use all the cores", {"cores"}, ("parallelise",)),
    _Aim(
        "share the work among work-items",
        {"cores", "lanes", "chain", "strides"},
        ("map-global", "map-group", "map-local", "one-group", "group-reduce", "group-scan"),
    ),
)
_AIM_OF = {rule: aim for aim in _AIMS for rule in aim.rules}
_REGROUPING = {*_CHUNKING, "split-accumulator", "fold-lanes", "group-reduce", "polynomials"}


def prescribe(
    start: Derivation, complaints: Sequence[Complaint], lowers: Lowers
) -> tuple[Derivation, list[Remedy]]:
    """The derivation with all the remedies, and those remedies."""
    prepared = _in_index_form(start)
    improved = _scheduler(prepared, _faults_by_stage(start, prepared, complaints))(prepared)
    preparation = prepared.steps[len(start.steps) :]
    fuses = any(step.rule == "fuse" for step in preparation)
    remedies = list(_explained(improved.steps[len(prepared.steps) :]))
    if not (remedies or fuses):
        return start, []
    try:
        lowers(improved)
    except LiftError:
        return start, []
    aim = "give the loops names" + ", and compute arrays where they are read" * fuses
    return improved, [Remedy(aim, preparation)] * bool(preparation) + remedies


def inexact_remedies(
    start: Derivation, complaints: Sequence[Complaint], lowers: Lowers
) -> list[Remedy]:
    """For an exact derivation: whether exactness is part of what holds it back."""
    exact, free = (
        {step.rule for remedy in prescribe(each, complaints, lowers)[1] for step in remedy.steps}
        for each in (start, replace(start, exact=False))
    )
    if rules := sorted((free - exact) & _REGROUPING):
        return [Remedy(f"drop --exact, which rules out {', '.join(rules)}")]
    if any(complaint.faults & {"chain", "slots"} for complaint in complaints):
        return [Remedy("drop --exact, so that sums may regroup, and fuse with their products")]
    return []


def _in_index_form(derivation: Derivation) -> Derivation:
    """The loop rules apply only there. What the user has scheduled by hand isn't fused."""
    if any(step.rule == "index-form" for step in derivation.steps):
        return derivation
    is_by_hand = is_lowered(derivation.function.body)
    return attempt(apply("index-form") >> (none if is_by_hand else arrange_stages))(derivation)


def _faults_by_stage(
    start: Derivation, prepared: Derivation, complaints: Sequence[Complaint]
) -> dict[str, frozenset[Fault]]:
    """The stages that index form has made take the place of any that it has lost."""
    before, after = set(start.stages()), set(prepared.stages())
    faults = dict.fromkeys(after, frozenset[Fault]())
    for complaint in complaints:
        is_kept = set(complaint.stages) <= before & after
        for stage in after & {*complaint.stages, *(() if is_kept else after - before)}:
            faults[stage] |= complaint.faults
    return faults


def _scheduler(derivation: Derivation, faults: Mapping[str, frozenset[Fault]]) -> Strategy:
    """The passes of the default strategy that rewrite loops, and leave the algorithm as it is."""
    assert derivation.machine is not None
    found = frozenset[Fault]().union(*faults.values())

    def mend(schedule: Callable[[Cursor], None], cursor: Cursor) -> None:
        """A stage that the scheduler has split off is scheduled in any case."""
        before, own = cursor.derivation, faults.get(cursor.stage)
        if own is None:
            cursor.tries(schedule)
        elif own and cursor.tries(schedule) and not _mends(before, cursor.derivation, own):
            cursor.derivation = before

    def if_it_helps(strategy: Strategy) -> Strategy:
        return Strategy(lambda d: after if _mends(d, after := attempt(strategy)(d), found) else d)

    if derivation.machine.gpu:
        return each_stage(partial(mend, gpu.schedule_stage))
    # These two passes take the whole program, and mustn't go over their own work.
    used = {step.rule for step in derivation.steps}
    return (
        (if_it_helps(chunk_reductions) if used.isdisjoint(_CHUNKING) else none)
        >> each_stage(partial(mend, _schedule_for_a_cpu))
        >> (none if "polynomials" in used else if_it_helps(inline_maths))
    )


def _schedule_for_a_cpu(cursor: Cursor) -> None:
    """The scheduler passes over a nest that has vectors already, but its cores may be idle."""
    nest = Nest.of(cursor.term)
    plain = list(takewhile(lambda loop: loop.kind is GENERATE, nest.loops))
    is_shared = any(is_call(node, GENERATE_PAR) for node in walk(cursor.term))
    if 0 < len(plain) < len(nest.loops) and not is_shared:
        cursor.tries(parallelise, plain, operations_and_reads(cursor.term))
    cpu.schedule_stage(cursor)


def _mends(before: Derivation, after: Derivation, faults: frozenset[Fault]) -> bool:
    aims = (_AIM_OF.get(step.rule) for step in after.steps[len(before.steps) :])
    return any(aim.mends & faults for aim in aims if aim)


def _explained(steps: Sequence[Rewrite]) -> Iterator[Remedy]:
    """Stage by stage. Once an aim comes up again, the rest of a stage's steps are one remedy."""
    for _, own in groupby(steps, lambda step: step.site.stage):
        told, pending = set[str](), list(own)
        while pending:
            aim, count = _first_aim(pending)
            if aim in told or aim is None:
                aim, count = "schedule the loops that are left", len(pending)
            told.add(aim)
            yield Remedy(aim, tuple(pending[:count]))
            del pending[:count]


def _first_aim(steps: Sequence[Rewrite]) -> tuple[str | None, int]:
    """With the number of steps up to the last that serves it, before any that serves another."""
    aims = [(_AIM_OF[s.rule].text, k) for k, s in enumerate(steps, 1) if s.rule in _AIM_OF]
    first = list(takewhile(lambda pair: pair[0] == aims[0][0], aims))
    return first[-1] if first else (None, len(steps))
