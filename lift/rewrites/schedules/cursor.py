"""A cursor: a derivation in progress on one stage, whose loops a strategy addresses by name.

A *move* is a function that applies a few rules through a cursor, such as a split with the
interchange that goes with it. `Cursor.tries` undoes a move if any of its rules refuses.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from lift.analysis.accesses import frequency, is_loop, trip_count
from lift.analysis.cost import operations_and_reads
from lift.ir.errors import RewriteError
from lift.ir.machine import Machine
from lift.ir.memo import cached_property
from lift.ir.nests import Loop, Nest, loop_of, stays_on_host
from lift.ir.patterns import FOLD, GENERATE, GENERATE_VEC
from lift.ir.primitives import is_call, unguarded
from lift.ir.sizes import Symbol
from lift.ir.terms import Binding, Call, Lam, Term, Var, unlet, walk
from lift.rewrites.decisions import Option, Options, OptionT
from lift.rewrites.derivation import Derivation, Site
from lift.rewrites.rule import fresh_name
from lift.rewrites.schedules.typical_sizes import AtTypicalSizes, for_all_sizes

T = TypeVar("T")

_MOST_STEPS = 2**40
"""A product of varying sizes has a far higher bound, whose chunks' strides wouldn't fit 64 bits."""


class Cursor:
    def __init__(self, derivation: Derivation) -> None:
        self.derivation = derivation
        self.exact = derivation.exact
        self.constants = frozenset(derivation.constant_stages())
        self.start("")

    def start(self, stage: str) -> None:
        """Go to a stage, and forget what has been chosen for the loops of the last one."""
        self.stage = stage
        self.settled: set[str] = set()
        """The loops that stay as they are."""
        self.peeled: set[str] = set()
        """The parts of loops that have been peeled, which aren't peeled again."""
        self.ordered: set[str] = set()
        """The folds whose order among each other is chosen."""
        self.scalarised: set[str] = set()
        """The loops whose bodies have been written out as far as they can be."""
        self.operations = 0.0
        """Those of the whole stage, before it was scheduled."""
        self.at_top = True
        """Whether the loop in hand may be shared among the cores."""

    @cached_property
    def machine(self) -> Machine:
        """An accelerator has none, and uses only the steps that don't ask."""
        assert self.derivation.machine is not None
        return self.derivation.machine

    def is_constant(self, term: Term) -> bool:
        return bool(self.constants) and term.free <= self.constants

    def do(
        self,
        rule: str,
        loop: str | None,
        reason: str = "",
        optional: bool = False,
        **parameters: Any,
    ) -> None:
        """Apply a rule at a loop, or with none to the whole program.

        If it refuses, so does the move that it is part of, unless it is optional.
        """
        try:
            site = Site(self.stage, loop, 0)
            self.derivation = self.derivation.apply(rule, site, parameters, reason)
        except RewriteError:
            if not optional:
                raise

    def tries(self, move: Callable[..., object], *arguments: Any) -> bool:
        """Make all of a move's steps, or none if one refuses. A move declines by giving False."""
        before = self._state()
        try:
            return move(self, *arguments) is not False
        except RewriteError:
            vars(self).update(before)
            return False

    def trial(self) -> Cursor:
        """A copy on which to try a move. It takes every default, so a search doesn't see it."""
        other = copy(self)
        vars(other).update(self._state(), derivation=replace(self.derivation, decider=None))
        return other

    def _state(self) -> dict[str, object]:
        return {k: copy(v) if isinstance(v, set) else v for k, v in vars(self).items()}

    def at(self, rule: str, term: Term, reason: str, **parameters: Any) -> None:
        """Apply a rule to a part of the stage, which need not be a loop with a name."""
        matches = self.derivation.matches(self.derivation.rule(rule), Site(self.stage))
        site = Site(self.stage, at=[match for _, match in matches].index(term))
        self.derivation = self.derivation.apply(rule, site, parameters, reason)

    def decide(self, loop: str, what: str, default: OptionT, options: Options[OptionT]) -> OptionT:
        """The default, unless a search asks for another of the options."""
        if (decider := self.derivation.decider) is None:
            return default
        return decider.decide(f"{self.stage}.{loop}: {what}", default, options, self._share(loop))

    def decide_among(
        self,
        loop: str,
        candidates: Iterable[T],
        cost: Callable[[T], float],
        facets: Mapping[str, Callable[[T], Option]],
    ) -> T:
        if (decider := self.derivation.decider) is None:
            return min(candidates, key=cost)
        return decider.among(f"{self.stage}.{loop}", candidates, cost, facets, self._share(loop))

    def _share(self, loop: str) -> float:
        return min(1.0, _work_in(self.term, loop) / self._whole_work)

    @cached_property
    def _whole_work(self) -> float:
        return max(1.0, operations_and_reads(self.derivation.function.body))

    def note(self, choice: str) -> None:
        self.derivation = self.derivation.noting([(self.stage, choice)])

    def split(self, loop: str, by: int, role: str, reason: str = "", rule: str = "split") -> str:
        """Split a loop, and give the outer loop's name."""
        outer = self.fresh(f"{loop}_{role}")
        self.do(rule, loop, reason, by=by, outer=outer)
        return outer

    def fresh(self, hint: str) -> str:
        names = {var.name for var in self.derivation.function.params}
        return fresh_name(
            hint, names.union(self.term.names, self.derivation.stages(), self.settled)
        )

    @property
    def term(self) -> Term:
        return self.derivation.stage(self.stage)

    def stages(self) -> tuple[Binding, ...]:
        return unlet(self.derivation.function.body)[0]

    def loop(self, name: str) -> Call:
        return self.first_loop([name])

    def first_loop(self, names: Collection[str]) -> Call:
        return find_loop(self.term, names)

    @property
    def general_term(self) -> Term:
        """The stage as it is for all sizes. In `term`, sizes that vary have typical values."""
        return for_all_sizes(self.derivation).stage(self.stage)

    @property
    def varying_loops(self) -> dict[str, float]:
        """The stage's loops whose lengths differ from call to call, and the most that each is."""
        if not isinstance(self.derivation, AtTypicalSizes):
            return {}
        return {label(v): trip_count(v) for v in loops_in(self.general_term) if v.args[0].free}

    def most_steps(self, fold: Call) -> float:
        """Speed is planned for typical sizes, but a sum must be accurate at all of them."""
        return min(self.varying_loops.get(label(fold), trip_count(fold)), _MOST_STEPS)

    def next_loop(self) -> Call | None:
        """Go to the outermost loop that isn't settled."""
        pending = [(self.term, True)]
        while pending:
            term, self.at_top = pending.pop()
            if is_call(term, GENERATE, FOLD) and label(term) not in self.settled:
                return term
            if term.names and not is_call(term, GENERATE_VEC):
                for child in reversed(term.children):
                    pending.append((child, self.at_top and stays_on_host(term, child)))
        return None

    def constants_at(self, loop: str) -> frozenset[Var]:
        """The arrays that a loop can pack before any call: none, inside a loop or a branch."""
        outermost = (label(each) for each in run_once(self.term) if is_call(each, GENERATE, FOLD))
        return self.constants if self.constants and loop in outermost else frozenset()


@dataclass(frozen=True)
class Part:
    """A loop, and the index of the original nest that it is all or part of."""

    name: str
    extent: int
    index: Var

    @staticmethod
    def of(loop: Loop) -> Part:
        return Part(loop.name, loop.extent, loop.index)

    def split(self, cursor: Cursor, by: int, role: str, reason: str) -> tuple[Part, Part]:
        outer = cursor.split(self.name, by, role, reason)
        return Part(outer, math.ceil(self.extent / by), self.index), Part(self.name, by, self.index)


def reorder(cursor: Cursor, order: Sequence[Part | Loop], reason: str) -> None:
    """Put all the loops of a nest in this order, which settles them."""
    names = [part.name for part in order]
    cursor.settled.update(names)
    root = cursor.first_loop(names)
    if names != [loop.name for loop in Nest.of(root).loops]:
        cursor.do("interchange", label(root), reason, order=names)


def _work_in(term: Term, loop: str) -> float:
    """Of all the runs of the loops that have this name."""
    if is_loop(term) and label(term) == loop:
        return operations_and_reads(term)
    inner = (child for child in term.children if loop in child.names)
    return sum(frequency(term, child) * _work_in(child, loop) for child in inner)


def label(loop: Term) -> str:
    return loop_of(loop)[0].name


def loops_in(term: Term) -> Iterator[Call]:
    return filter(is_loop, walk(term))


def find_loop(term: Term, names: Collection[str]) -> Call:
    """The outermost loop that has one of these names."""
    pending = [term]
    while not (is_loop(term := pending.pop()) and label(term) in names):
        pending += [each for each in term.children[::-1] if not each.names.isdisjoint(names)]
    return term


def run_once(term: Term) -> Iterator[Term]:
    """The parts of a term that no loop or branch encloses."""
    yield term
    for child in unguarded(term):
        yield from () if isinstance(child, Lam) else run_once(child)


def readers_of(stages: Iterable[Binding]) -> dict[Symbol, list[Var]]:
    """For any array, the stages that read it."""
    readers: dict[Symbol, list[Var]] = defaultdict(list)
    for var, value in stages:
        for symbol in value.free:
            readers[symbol].append(var)
    return readers
