"""Long programs work, with text that grows in step; explosive ones are refused."""

import numpy as np
import pytest
from syntax.meaning import assert_same, run

import lift


def lines(count, pattern):
    return "\n".join(pattern.format(k=k, last=k - 1) for k in range(1, count + 1))


X = {"x": 1, "xs": np.int32([0, 1])}
LONG = {
    "stages": ("xs" + " >> Map(Add(1))" * 2000, [2000, 2001]),
    "lets": ("let x0 = x in " + lines(5000, "let x{k} = x{last} + 1 in") + " x5000", 5001),
    "lets of one name": ("let x = x + 1 in " * 500 + "x", 501),
    "terms": (" + ".join(["x"] * 2000), 2000),
    "conditions": (" && ".join(["x > 0"] * 500), True),
    "defs": ("def f0(x) = x " + lines(1000, "def f{k}(x) = f{last}(x) + 1"), 1001),
    "defs with lets": (
        "def f0(x) = x " + lines(1000, "def f{k}(x) = let y = f{last}(x) in Max(y, y + 1)"),
        1001,
    ),
    "items": (f"{list(range(10_000))}[9998 + x]", 9999),
    "doubling lets": (
        "let x0 = Int64(x) in " + lines(40, "let x{k} = x{last} + x{last} in") + " x40",
        np.int64(2**40),
    ),
    "doubling arguments": ("def d(x) = Max(x, x) def f(x) = " + "d(" * 40 + "x" + ")" * 40, 1),
    "views": ("xs" + " >> Pad(1, 1, Clamp) >> Slide(3, 1) >> Map(Reduce(Max, 0))" * 30, [1, 1]),
    "branches": (lines(200, "if x == {k} + 1 then {k} else") + " 7", 7),
}


@pytest.mark.parametrize("name", LONG)
def test_long_programs(name):
    source, expected = LONG[name]
    program = lift.parse(source)
    assert_same(run(program, X), expected)
    text = str(program)
    assert len(text) < 8 * len(source)
    assert str(lift.parse(text)) == text


def test_three_hundred_inputs():
    program = lift.parse(" + ".join(f"x{k}" for k in range(300)))
    assert program.interpret(*range(300)) == sum(range(300))


REFUSED = {
    "text": ("1" + " " * 2_000_000, "2,000,000 characters"),
    "brackets": ("[" * 300 + "1" + "]" * 300, "nested more than 256"),
    "signs": ("-" * 10_000 + "x", "nested more than 256"),
    "lambdas": ("x => " * 300 + "x", "nested more than 256"),
    "digits": ("9" * 5000, "doesn't fit"),
    "doubling defs": (
        "def f0(x) = x + 1 " + lines(40, "def f{k}(x) = f{last}(f{last}(x))"),
        "too large",
    ),
    "doubling tuples": (
        "let p0 = x in " + lines(40, "let p{k} = (p{last}, p{last}) in") + " p40",
        "4096 parts",
    ),
    "doubling zips": (
        "let z0 = xs in " + lines(40, "let z{k} = Zip(z{last}, z{last}) in") + " z40",
        "4096 parts",
    ),
    "squaring sizes": (
        "let n0 = Length(xs) in "
        + lines(40, "let n{k} = n{last} * n{last} in")
        + " Generate(n40, i => 0)",
        "too large",
    ),
    "self-application": ("(f => f(f))(f => f(f))", "too large"),
    "branches in defs": (
        "def f0(x) = x " + lines(400, "def f{k}(x) = if x > 0 then f{last}(x) else 0"),
        "nested",
    ),
    "dimensions": ("[" * 70 + "x" + "]" * 70, "more than 60"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_explosive_programs(name):
    source, words = REFUSED[name]
    with pytest.raises(lift.LiftError, match=words) as caught:
        run(lift.parse(source), X)
    assert len(str(caught.value)) < 1000
