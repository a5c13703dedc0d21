"""Random derivations: whichever rules apply, at random places and with random parameters."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from random import Random
from typing import Any

from lift.ir.errors import RewriteError
from lift.ir.nests import Nest
from lift.ir.terms import Term, Var, binders
from lift.ir.types import has_array
from lift.rewrites.derivation import Derivation, Site
from lift.rewrites.rule import Rule

_MAX_WEIGHT = 3000


def walk(start: Derivation, random: Random, steps: int) -> Iterator[Derivation]:
    """The derivation after each step. Half of all walks turn to index form on the way."""
    derivation, turn = start, random.randrange(steps) if random.random() < 0.5 else None
    for k in range(steps):
        names = ["index-form"] if k == turn else list(derivation.rules)
        following = _step(derivation, random.sample(names, len(names)), random)
        if following is None or following.function.body.weight > _MAX_WEIGHT:
            return
        yield (derivation := following)


def _step(derivation: Derivation, names: list[str], random: Random) -> Derivation | None:
    for rule in map(derivation.rule, names):
        # These apply nearly everywhere, and would crowd out the rules that seldom do.
        is_common = rule.name.startswith("to-") or rule.name == "index-form"
        if is_common and len(names) > 1 and random.random() < 0.9:
            continue
        matches = list(enumerate(derivation.matches(rule, Site())))
        for at, (_, term) in random.sample(matches, min(len(matches), 3)):
            try:
                return derivation.apply(rule.name, Site(at=at), _parameters(rule, term, random))
            except RewriteError:
                continue
    return None


def _parameters(rule: Rule, term: Term, random: Random) -> dict[str, Any]:
    def array(candidates: list[Any]) -> str:
        names = sorted(v.name for v in candidates if isinstance(v, Var) and has_array(v.type))
        return random.choice(names or ["none"])

    def order() -> list[str]:
        names = [loop.name for loop in Nest.of(term).loops]
        return random.sample(names, len(names))

    choices: dict[str, Callable[[], Any]] = {
        "order": order,
        "outer": lambda: None,
        "name": lambda: random.choice([None, *(var.name for var in binders(term))]),
        "array": lambda: array(list(term.free)),
        "arrays": lambda: [array(list(binders(term))) for _ in range(random.randint(1, 2))],
        "memory": lambda: random.choice(["private", "global"]),
    }
    return {
        name: choices[name]() if name in choices else random.choice([1, 2, 2, 3, 4, 4, 5, 8, 16])
        for name in rule.parameters
    }
