"""Which folds may be regrouped or reordered."""

import pytest

from lift.ir.laws import is_associative, is_commutative
from lift.ir.primitives import TUPLE
from lift.ir.terms import Lam, Var, instantiate
from lift.ir.types import BOOL
from lift.syntax.entry import open_entry
from lift.syntax.modules import load_text

AFFINE = "((a, b), (c, d)) => (a * c, b * c + d)"


def operator(type, function):
    items = "xs" if "," not in type else "Zip(xs, xs)"
    scalar = type.split(",")[0]
    source = f"def f(xs: [N]{scalar}) = {items} >> Reduce({function}, {items}[0])"
    return open_entry(load_text(source).entry()).function.body.args[0]


@pytest.mark.parametrize(
    ("type", "function", "associative", "commutative"),
    [
        ("Int", "Add", True, True),
        ("Float32", "(a, b) => b * a", True, True),
        ("Float32", "Max", True, True),
        ("UInt8", "BitXor", True, True),
        ("Int", "Sub", False, False),
        ("Int", "(a, x) => 2 * a + x", False, False),
        ("Int", "(a, b) => b", True, False),
        ("Int", "(a, b) => a + b + 1", True, True),
        ("Int8", "(a, b) => a * b + 1", False, True),
        ("Int", "(a, b) => if a > b then a else b", True, True),
        ("UInt8", "(a, b) => if a < b then a else b", True, True),
        ("Int", "(a, b) => if b != 0 then b else a", True, False),
        ("Int8", "(a, b) => Min(a + b, 100)", False, True),
        ("Bool", "(a, b) => a && b", True, True),
        ("Bool", "(a, b) => a != b", True, True),
        ("Bool", "(a, b) => !a || b", False, False),
        ("Float32", "(a, b) => a + b - a * b", True, True),
        ("Float32", "(a, b) => 0.5 * (a + b)", False, True),
        # A NaN on the left is dropped, and one on the right is kept.
        ("Float32", "(a, b) => if a > b then a else b", False, False),
        ("Float32,", AFFINE, True, False),
        ("Int,", "((a, b), (c, d)) => (Min(a, c), b + d)", True, True),
        ("Int,", "((i, a), (j, b)) => if b > a then (j, b) else (i, a)", True, False),
        ("Float32", "(a, b) => Sin(a) + b", False, False),
    ],
)
def test_laws(type, function, associative, commutative):
    op = operator(type, function)
    assert (is_associative(op), is_commutative(op)) == (associative, commutative)


@pytest.mark.parametrize(
    ("type", "function", "associative"),
    [
        ("Float32", "Add", False),
        ("Float64", "Mul", False),
        ("Float32,", AFFINE, False),
        ("Float32", "Min", True),
        ("Int", "Add", True),
    ],
)
def test_exact_forbids_what_changes_rounding(type, function, associative):
    assert is_associative(operator(type, function), exact=True) == associative


def test_a_function_that_gives_another_type_obeys_no_law():
    source = "def f(xs: [N]Bool) = Zip(xs, xs) >> Map((a, b) => if a then 1 else 2)"
    pair = open_entry(load_text(source).entry()).function.body.args[0]
    a, b = Var("a", BOOL), Var("b", BOOL)
    op = Lam((a, b), instantiate(pair, TUPLE(a, b)))
    assert not is_associative(op)
    assert not is_commutative(op)
