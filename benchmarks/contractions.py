"""Random tensor contractions: loop nests that nobody had in mind while writing the rules."""

from __future__ import annotations

import math
import random
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

import lift
from benchmarks.case import Case, Cases, Options, operands, wide
from benchmarks.throughput import Throughput

_COUNT = 10
_OPERATIONS = (1e8, 2e9)
_MOST_ELEMENTS = 1 << 23


@dataclass(frozen=True)
class Contraction:
    """`einsum("left,right->result")`, with an extent for each index."""

    left: str
    right: str
    result: str
    extents: dict[str, int]

    def __str__(self) -> str:
        extents = " ".join(f"{index}={extent}" for index, extent in self.extents.items())
        return f"`{self.subscripts}` {extents}"

    @property
    def subscripts(self) -> str:
        return f"{self.left},{self.right}->{self.result}"

    @property
    def summed(self) -> str:
        return "".join(index for index in self.left if index not in self.result)

    @property
    def operations(self) -> int:
        return 2 * math.prod(self.extents.values())

    def shape(self, indices: str) -> list[int]:
        return [self.extents[index] for index in indices]

    def source(self) -> str:
        """The program, in which index `i` runs over the size `I`."""
        body = f"left{_bracketed(self.left)} * right{_bracketed(self.right)}"
        for index in reversed(self.summed):
            body = f"Sum(Generate({index.upper()}, {index} => {body}))"
        for index in reversed(self.result):
            body = f"Generate({index.upper()}, {index} => {body})"
        left, right = _bracketed(self.left.upper()), _bracketed(self.right.upper())
        return f"def contract(left: {left}Float32, right: {right}Float32) = {body}"


def table(options: Options) -> Iterator[str]:
    return Throughput(cases(options.seed), "einsum", mean=0.8)(options)


def cases(seed: int) -> Cases:
    """A batched product, and then contractions of three to six indices in turn."""
    generator = random.Random(seed)
    patterns = [("bik", "bkj", "bij")]
    patterns += [_pattern(generator, 3 + number % 4) for number in range(1, _COUNT)]
    drawn = [_with_extents(generator, *pattern) for pattern in patterns]
    return {str(contraction): partial(_case, contraction) for contraction in drawn}


def _pattern(generator: random.Random, count: int) -> tuple[str, str, str]:
    """The indices of the two operands and of the result, each in a random order."""
    row, column, summed, batch = (0, 2), (1, 2), (0, 1), (0, 1, 2)
    roles = [row, column, summed, *generator.choices([row, column, summed, batch], k=count - 3)]

    def indices_of(array: int) -> str:
        indices = [index for index, role in zip("ijklmn", roles, strict=False) if array in role]
        return "".join(generator.sample(indices, len(indices)))

    return indices_of(0), indices_of(1), indices_of(2)


def _with_extents(generator: random.Random, *arrays: str) -> Contraction:
    """Draw extents, with no regard for any tile, until the work and the arrays are of fair size."""
    left, right, result = arrays
    indices = sorted(set(left + right))
    least, most = _OPERATIONS
    while True:
        extents = {index: round(2 ** generator.uniform(2.5, 11)) for index in indices}
        contraction = Contraction(left, right, result, extents)
        largest = max(math.prod(contraction.shape(array)) for array in arrays)
        if least <= contraction.operations <= most and largest <= _MOST_ELEMENTS:
            return contraction


def _case(contraction: Contraction) -> Case:
    shape = contraction.shape
    terms = math.prod(shape(contraction.summed))
    a, b = operands(shape(contraction.left), shape(contraction.right), terms)
    einsum = partial(np.einsum, contraction.subscripts, optimize=True)
    program = lift.parse(contraction.source())
    truth = einsum(wide(a), wide(b))
    return Case(program, (a, b), partial(einsum, a, b), truth, contraction.operations)


def _bracketed(indices: str) -> str:
    return "".join(f"[{index}]" for index in indices)
