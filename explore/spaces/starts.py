"""Where a search starts, and the rules that it uses."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from lift.analysis.estimate import Estimate, estimate
from lift.driver.options import Options
from lift.driver.programs import GenericProgram, Specialisation
from lift.driver.targets import Target
from lift.ir.errors import InputError, RewriteError
from lift.rewrites.derivation import Derivation
from lift.rewrites.rule import LEVELS
from lift.runtime.host import host_machine
from lift.syntax.modules import suggest


@dataclass(frozen=True, eq=False)
class Start:
    generic: GenericProgram
    specialised: Specialisation | None
    """None if the sizes are open."""
    derivation: Derivation
    target: Target[Any] | None

    def estimate(self, derivation: Derivation) -> Estimate:
        """The cost of a program on the target or, without one, on this processor."""
        if self.target:
            return self.target.estimate(derivation)
        return estimate(derivation.function, host_machine(), derivation.constants, is_final=True)


def start_of(
    generic: GenericProgram, specialised: Specialisation | None, options: Options
) -> Start:
    """The program as it is written or, with a strategy, as that leaves it."""
    has_target = any(x is not None for x in (options.target, options.device, options.profile))
    target = options.find_target() if has_target else None
    if specialised is None and target is not None and target.rules:
        hint = "Its rules cut arrays to its units and memories."
        raise InputError(f"exploring for {target.name} needs the inputs", hint=hint)
    machine = target.machine if target else host_machine()
    derivation = Derivation(
        specialised.function if specialised else generic.entry().function,
        generic.rules.over(target.rules) if target else generic.rules,
        machine,
        options.exact,
        frozenset(generic.bound),
    )
    if options.strategy not in (None, "none"):
        if specialised is None:
            raise InputError("a strategy needs the inputs, whose shapes it schedules for")
        derivation = options.find_strategy()(derivation)
    return Start(generic, specialised, derivation, target)


def chosen_rules(start: Start, choice: object) -> list[str]:
    """From the names of rules and levels. A level, like no choice, has what suits the machine.

    A user's rule must pass verification, or one wrong rule would spoil all that follows it.
    """
    rules, names = start.derivation.rules, _named(start, choice)
    if own := {name: rules[name] for name in names if rules[name].level == "user"}:
        from lift.verification import require_verified

        require_verified(own)
    return names


def _named(start: Start, choice: object) -> list[str]:
    derivation = start.derivation
    rules, suitable = derivation.rules, _suitable(start)
    if choice is None:
        return suitable
    names = choice.split(",") if isinstance(choice, str) else choice
    if not isinstance(names, Iterable):
        raise InputError(f"rules must be a list of the names of rules or levels, not {choice!r}")
    chosen: set[str] = set()
    for given in names:
        name = given.strip() if isinstance(given, str) else repr(given)
        if name in rules:
            if rules[name].inexact and derivation.exact:
                raise RewriteError(f"{name} changes rounding, which an exact search rules out")
            chosen.add(name)
        elif name in LEVELS:
            chosen.update(each for each in suitable if rules[each].level == name)
        else:
            hint = suggest(name, [*rules, *LEVELS]) or f"The levels are {', '.join(LEVELS)}."
            raise RewriteError(f"there is no rule or level called {name}", hint=hint)
    return [name for name in rules if name in chosen]


def _suitable(start: Start) -> list[str]:
    """Not the rules for another kind of machine, nor those that change number formats."""
    machine, exact = start.derivation.machine, start.derivation.exact
    kind = "accelerator" if machine is None else "gpu" if machine.gpu else "cpu"
    return [
        name
        for name, rule in start.derivation.rules.items()
        if kind in rule.suits and rule.converts is None and not (rule.inexact and exact)
    ]
