"""Conditions on sizes, and their proof: by ranges where that is enough, else by z3.

Unknown means not proved. z3 runs under a limit on its own steps, not on time, so that a program
compiles to the same code on a fast machine and a slow one.
"""

from __future__ import annotations

import math
import operator
import threading
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from lift.ir.sizes import Atom, Size, Symbol, show, size

_RESOURCE_LIMIT = 2_000_000

Z3_LOCK = threading.RLock()
"""Held around every use of z3, whose one context is not thread-safe."""

RELATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
OPPOSITES = {"==": "!=", "!=": "==", "<": ">=", ">=": "<", ">": "<=", "<=": ">"}


@dataclass(frozen=True)
class Comparison:
    left: Size
    relation: str
    right: Size

    def __str__(self) -> str:
        return show_condition(self)


@dataclass(frozen=True)
class Junction:
    """All of its parts (`&&`) or any of them (`||`)."""

    connective: str
    parts: tuple[Condition, ...]

    def __str__(self) -> str:
        return show_condition(self)


Condition = Comparison | Junction
TRUE = Junction("&&", ())


def compare(left: Size | int, relation: str, right: Size | int) -> Comparison:
    return Comparison(size(left), relation, size(right))


def in_range(index: Size, length: Size) -> Condition:
    return Junction("&&", (compare(index, ">=", 0), compare(index, "<", length)))


def negate(condition: Condition) -> Condition:
    if isinstance(condition, Comparison):
        return Comparison(condition.left, OPPOSITES[condition.relation], condition.right)
    connective = "||" if condition.connective == "&&" else "&&"
    return Junction(connective, tuple(map(negate, condition.parts)))


def substitute(condition: Condition, values: Mapping[Symbol, Size]) -> Condition:
    if isinstance(condition, Junction):
        return Junction(condition.connective, tuple(substitute(p, values) for p in condition.parts))
    left, right = condition.left.substitute(values), condition.right.substitute(values)
    return Comparison(left, condition.relation, right)


def symbols_of(condition: Condition) -> frozenset[Symbol]:
    if isinstance(condition, Junction):
        return frozenset().union(*map(symbols_of, condition.parts))
    return condition.left.symbols | condition.right.symbols


def show_condition(condition: Condition, name: Callable[[Symbol], str] = repr) -> str:
    if isinstance(condition, Comparison):
        return f"{show(condition.left, name)} {condition.relation} {show(condition.right, name)}"
    parts = [show_condition(part, name) for part in condition.parts]
    if not parts:
        return str(condition.connective == "&&")
    return f"({f' {condition.connective} '.join(parts)})"


def decide(condition: Condition) -> bool | None:
    """What ranges alone say of a condition."""
    if isinstance(condition, Junction):
        decisive = condition.connective == "||"
        answers = [decide(part) for part in condition.parts]
        return decisive if decisive in answers else None if None in answers else not decisive
    low, high = (condition.left - condition.right).interval
    values = [low, high, 0] if low <= 0 <= high else [low, high]
    truths = {bool(RELATIONS[condition.relation](value, 0)) for value in values}
    return truths.pop() if len(truths) == 1 else None


def prove(goal: Condition, facts: Iterable[Condition] = ()) -> bool:
    """Whether `goal` holds wherever `facts` do, for all values of the symbols in their ranges."""
    facts = tuple(facts)
    if isinstance(goal, Junction) and goal.connective == "&&":
        return all(prove(part, facts) for part in goal.parts)
    answer = decide(goal)
    if answer is not None and (answer or not facts):
        return answer
    return solver_proves(goal, facts)


@lru_cache(maxsize=4096)
def solver_proves(goal: Condition, facts: tuple[Condition, ...] = ()) -> bool:
    """`prove`, by z3 alone."""
    with Z3_LOCK:
        encoding = Encoding()
        denial = [encoding.condition(part) for part in (*facts, negate(goal))]
        return unsatisfiable([*denial, *encoding.ranges])


def unsatisfiable(formulas: Iterable[Any]) -> bool:
    import z3

    solver = z3.Solver()
    solver.set("rlimit", _RESOURCE_LIMIT)
    solver.set("ctrl_c", False)  # Or z3 would swallow it, and answer "unknown".
    solver.add(*formulas)
    return bool(solver.check() == z3.unsat)


class Encoding:
    """Sizes and conditions as z3 formulas; `ranges` gathers what is known of their symbols."""

    def __init__(self) -> None:
        import z3

        self._z3 = z3
        self._atoms: dict[Atom, Any] = {}
        self.ranges: list[Any] = []

    def condition(self, condition: Condition) -> Any:
        if isinstance(condition, Junction):
            join = self._z3.And if condition.connective == "&&" else self._z3.Or
            return join([self.condition(part) for part in condition.parts])
        return RELATIONS[condition.relation](self.size(condition.left), self.size(condition.right))

    def size(self, value: Size) -> Any:
        products = (math.prod(map(self._atom, monomial), start=k) for monomial, k in value.terms)
        return sum(products, self._z3.IntVal(0))

    def operation(self, name: str, a: Any, b: Any) -> Any:
        choose = self._z3.If
        if name in ("Min", "Max"):
            return choose(a < b if name == "Min" else a > b, a, b)
        # SMT-LIB's division leaves a non-negative remainder, so it floors only when b > 0.
        quotient = choose(b > 0, a / b, (-a) / (-b))
        return choose(b == 0, 0, quotient if name == "/" else a - b * quotient)

    def _atom(self, atom: Atom) -> Any:
        if atom in self._atoms:
            return self._atoms[atom]
        if not isinstance(atom, Symbol):
            value = self.operation(atom.operator, self.size(atom.left), self.size(atom.right))
            return self._atoms.setdefault(atom, value)
        value = self._atoms[atom] = self._z3.Int(f"s{len(self._atoms)}")
        low, high = atom.interval
        self.ranges += [value >= low] if low > -math.inf else []
        self.ranges += [value <= high] if high < math.inf else []
        if atom.extent is not None:
            self.ranges.append(value < self.size(atom.extent))
        return value
