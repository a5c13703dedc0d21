"""A hypothesis strategy of well-typed programs, each with inputs and the type of its result."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

import numpy as np
from hypothesis import strategies as st

from generator.expressions import LENGTHS, Expressions
from generator.nests import nest
from generator.values import SCALAR_TYPES, SMALL, Scope, Value, elements
from lift.ir.types import BOOL, Scalar, Tuple, Type, array_of, leaves

seeds = st.integers(0, 2**64)


@dataclass(frozen=True, repr=False)
class Sample:
    source: str
    inputs: dict[str, Any]
    result: Type
    recipe: str
    """The call that makes it again."""

    def __repr__(self) -> str:
        return f"{self.recipe}\n{self.source}"


def samples(open_sizes: bool | None = None) -> st.SearchStrategy[Sample]:
    """With one seed, fewer stages give the start of the same program, so failures shrink."""
    named = st.booleans() if open_sizes is None else st.just(open_sizes)
    return st.builds(sample, seeds, st.integers(1, 4), named)


def sample(seed: int, stages: int, open_sizes: bool = False) -> Sample:
    """A program of some `let`s, each of which may use all before it."""
    random = Random(seed)
    inputs = _Inputs(random, open_sizes)
    expressions = Expressions(random, inputs.size)
    first = nest(random, inputs.new) if random.random() < 0.35 else None
    usual = random.choice(SCALAR_TYPES)
    for k in range(0 if first else random.randint(1, 3)):
        rank = random.choice([1, 1, 2, 2, 3] if k == 0 else [0, 1, 1, 2])
        shape = random.choices(LENGTHS[:-4] if rank == 3 else LENGTHS, k=rank)
        inputs.new(shape, usual if random.random() < 0.7 else random.choice(SCALAR_TYPES))
    if len(inputs.values) > 2 and random.random() < 0.3:
        inputs.pair()
    values, lines, results = list(inputs.values), list[str](), list[Value]()
    for k in range(stages):
        scope = Scope(tuple(values), depth=random.choice([1, 2, 2, 3]))
        value = first if first and k == 0 else expressions.anything(scope)
        pattern, whole, bound = expressions.binder(value.type, value.bound)
        # What nothing reads would be dropped, and so go untested.
        results = [r for r in results if r.text not in value.text or random.random() < 0.2]
        results.append(whole)
        values += bound
        lines.append(
            f"  let {pattern} = {value} in\n" if results != [whole] or k < stages - 1 else ""
        )
    last = f"({', '.join(map(str, results))})" if lines[-1] else value.text
    type = Tuple(tuple(r.type for r in results)) if len(results) > 1 else results[0].type
    source = f"def main({', '.join(inputs.parameters)}) =\n{''.join(lines)}  {last}\n"
    return Sample(source, inputs.data, type, f"sample({seed}, {stages}, {open_sizes})")


class _Inputs:
    def __init__(self, random: Random, open_sizes: bool) -> None:
        self._numbers = np.random.default_rng(random.getrandbits(64))
        self._has_extremes = random.random() < 0.15
        self._prefix = "N" if open_sizes else ""
        """Equal lengths get one name, so that they can still be zipped."""
        self.values: list[Value] = []
        self.parameters: list[str] = []
        self.data: dict[str, Any] = {}

    def new(self, shape: Sequence[int], scalar: Scalar) -> Value:
        value = Value(f"x{len(self.values)}", array_of(shape, scalar))
        dimensions = "".join(f"[{self._prefix}{n}]" for n in shape)
        self.values.append(value)
        self.parameters.append(f"{value}: {dimensions}{scalar}")
        self.data[value.text] = self._contents(value.type)[()]
        return value

    def pair(self) -> None:
        """Make the last two inputs the parts of one."""
        (a, first), (b, second) = (each.split(": ") for each in self.parameters[-2:])
        self.parameters[-2:] = [f"({a}, {b}): ({first}, {second})"]
        self.data[f"{a}_{b}"] = self.data.pop(a), self.data.pop(b)

    def size(self, n: int) -> str:
        """A scalar input that gives a size."""
        if f"n{n}" not in self.data:
            self.parameters.append(f"n{n}: Int")
            self.data[f"n{n}"] = n
        return f"n{n}"

    def _contents(self, type: Type) -> Any:
        ((shape, scalar),) = leaves(type)
        low, high = (0, 1) if scalar == BOOL else (0 if scalar.kind == "uint" else -SMALL, SMALL)
        array = np.array(self._numbers.integers(low, high + 1, shape)).astype(scalar.dtype)
        if self._has_extremes and scalar != BOOL and array.size:
            infinities = [np.inf, -np.inf] * (scalar.bits > 8)
            for extreme in [np.nan, *infinities] if scalar.is_float else scalar.limits:
                array.flat[self._numbers.integers(elements(type))] = extreme
        return array
