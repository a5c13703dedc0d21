"""Inferred windows, against every value that the positions take."""

import itertools
import random

from lift.ir.regions import window
from lift.ir.sizes import OPERATORS, Symbol, size


def position(generator, symbols, depth):
    if depth == 0:
        return sum(
            (size(s) * generator.randint(-3, 8) for s in symbols), size(generator.randint(-9, 9))
        )
    operator = generator.choice(list(OPERATORS))
    is_constant = operator in "/%*" or generator.random() < 0.5
    right = size(generator.randint(1, 40)) if is_constant else position(generator, symbols, 0)
    return OPERATORS[operator](position(generator, symbols, depth - 1), right)


def test_a_window_holds_every_position():
    generator = random.Random(0)
    extents = {"o": 5, "k": 3, "i": 70}
    symbols = [Symbol(name, extent=size(extent)) for name, extent in extents.items()]
    for depth in [0, 1, 2, 3] * 8:
        positions = [position(generator, symbols, depth) for _ in range(2)]
        found = window(positions, symbols[0])
        for values in itertools.product(range(5), range(3), range(0, 70, 3)):
            for each in positions:
                value = int(each.substitute(dict(zip(symbols, map(size, values), strict=True))))
                assert 0 <= value - found.step * values[0] - found.start < found.length


def test_a_clamped_stencil_needs_only_its_halo():
    o, i, k = (Symbol(name, extent=size(n)) for name, n in (("o", 10), ("i", 8), ("k", 3)))
    row = OPERATORS["Min"](OPERATORS["Max"](size(o) * 8 + size(i) + size(k) - 1, size(0)), size(79))
    found = window([row], o)
    assert (found.step, found.start, found.length) == (8, -1, 10)
