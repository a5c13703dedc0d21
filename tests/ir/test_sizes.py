"""The index simplifier against Python's integers and z3, and what the prover won't prove."""

import itertools
import operator

import pytest
import z3
from hypothesis import given, settings
from hypothesis import strategies as st

from lift.ir.prover import Encoding, Junction, compare, decide, in_range, negate, prove
from lift.ir.sizes import (
    OPERATORS,
    UNBOUNDED,
    Symbol,
    exact_quotient,
    maximum,
    minimum,
    recombine,
    size,
)

SYMBOLS = {
    Symbol("i", extent=size(4)): [0, 1, 2, 3],
    Symbol("j", extent=size(24)): [0, 5, 12, 23],
    Symbol("n"): [0, 1, 7],
    Symbol("d", UNBOUNDED): [-9, -1, 0, 4],
}
POINTS = [dict(zip(SYMBOLS, point, strict=True)) for point in itertools.product(*SYMBOLS.values())]
i, j, n, d = map(size, SYMBOLS)

PYTHON = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": lambda a, b: a // b if b else 0,
    "%": lambda a, b: a % b if b else 0,
    "Min": min,
    "Max": max,
}
CONSTANTS = st.sampled_from([2, 4, 3, 8, 6, 12, 1, 0, -1, -4])


def expressions(linear):
    def grow(inner):
        free = ["+", "-", "Min", "Max"] if linear else list(PYTHON)
        digits = st.tuples(st.just("+"), st.tuples(st.just("*"), inner, CONSTANTS), inner)
        return st.one_of(
            st.tuples(st.sampled_from("/%*"), inner | digits, CONSTANTS),
            st.tuples(st.sampled_from(free), inner, inner | CONSTANTS),
        )

    return st.recursive(st.sampled_from(list(SYMBOLS)), grow, max_leaves=6)


def fold(tree, leaf, operators):
    if not isinstance(tree, tuple):
        return leaf(tree)
    return operators[tree[0]](*(fold(part, leaf, operators) for part in tree[1:]))


def value_at(simple, point):
    """Evaluate the normal form with Python's operators, not with the simplifier's."""
    total = 0
    for monomial, factor in simple.terms:
        product = factor
        for atom in monomial:
            if isinstance(atom, Symbol):
                product *= point[atom]
            else:
                sides = value_at(atom.left, point), value_at(atom.right, point)
                product *= PYTHON[atom.operator](*sides)
        total += product
    return total


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(expressions(linear=False))
def test_simplifying_keeps_every_value_and_bounds_it(tree):
    simple = fold(tree, size, OPERATORS)
    joined = recombine(simple)
    for point in POINTS:
        truth = fold(tree, lambda leaf, point=point: point.get(leaf, leaf), PYTHON)
        assert value_at(simple, point) == value_at(joined, point) == truth
        assert simple.interval[0] <= truth <= simple.interval[1]
    assert int(simple.substitute({s: size(value) for s, value in point.items()})) == truth


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(expressions(linear=True))
def test_z3_finds_no_point_where_simplifying_is_wrong(tree):
    encoding, simple = Encoding(), fold(tree, size, OPERATORS)
    operators = {
        name: f if name in "+-*" else lambda a, b, name=name: encoding.operation(name, a, b)
        for name, f in PYTHON.items()
    }
    truth = fold(tree, lambda leaf: encoding.size(size(leaf)), operators)
    low, high = simple.interval
    wrong = [truth != encoding.size(simple), truth != encoding.size(recombine(simple))]
    wrong += [truth < low] if isinstance(low, int) else []
    wrong += [truth > high] if isinstance(high, int) else []
    solver = z3.Solver()
    solver.add(z3.Or(wrong), *encoding.ranges)
    assert solver.check() == z3.unsat


@pytest.mark.parametrize("name", ["/", "%", "Min", "Max"])
def test_the_encoding_agrees_with_python(name):
    for a, b in itertools.product([-7, -1, 0, 6, 7], [-3, -1, 0, 2]):
        formula = Encoding().operation(name, z3.IntVal(a), z3.IntVal(b))
        assert z3.simplify(formula).as_long() == PYTHON[name](a, b)


@pytest.mark.parametrize(
    ("simplified", "expected"),
    [
        ((j * 4 + i) // 4, j),
        ((j * 4 + i) % 4, i),
        ((j * 4 + i) // 8, j // 2),
        (d // 2 // 3, d // 6),
        (d % 12 % 4, d % 4),
        (n * d % n, size(0)),
        (minimum(maximum(i, size(0)), size(3)), i),
        (recombine(d // 4 * 4 + d % 4), d),
        (recombine(j // 12 * 12 + j // 4 % 3 * 4 + j % 4), j),
        (exact_quotient(n * d, n), d),
    ],
    ids=str,
)
def test_what_generated_code_relies_on_is_simplified(simplified, expected):
    assert simplified == expected


@pytest.mark.parametrize(
    "claim",
    [
        compare((size(3) - i) % 3, "==", -(i % 3)),
        compare((size(3) - i) % 3, "==", size(3) - i),
        compare(size(1) % (n + 1), "==", 1),
        compare((j * (n + 1) + d) // (n + 1), "==", j),
        compare(d // d, "==", 1),
        compare(n * j // n, "==", j),
        compare(-d // 2, "==", -(d // 2)),
        compare(d % n, "<", n),
        in_range(i + 1, size(4)),
    ],
    ids=str,
)
def test_false_identities_are_not_proved(claim):
    assert decide(claim) is not True
    assert not prove(claim)


def test_true_ones_are():
    row = Symbol("row", extent=n)
    assert prove(in_range(size(row) * 4 + i, n * 4))
    assert prove(compare(d // d, "==", 1), [compare(d, "!=", 0)])
    assert prove(in_range(j - 1, size(23)), [negate(compare(j, "==", 0))])
    assert prove(Junction("||", (compare(d % 2, "==", 0), compare((d + 1) % 2, "==", 0))))
