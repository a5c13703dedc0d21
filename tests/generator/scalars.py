"""Random literals, casts and operations on scalars."""

from __future__ import annotations

from collections.abc import Callable
from random import Random

from generator.values import SCALAR_TYPES, SMALL, Value, tame, widest
from lift.ir.types import BOOL, Scalar

_ON_NUMBERS = (
    *["({a} + {b})", "({a} - {b})", "Add({a}, {b})", "({a} + {n})", "({n} - {a})"] * 2,
    *["Min({a}, {b})", "Max({a}, {b})", "Abs({a})", "(-{a})", "Relu({a})", "({a} % {n})"],
)
_PRODUCTS = ("({a} * {b})", "({a} * {b})", "({a} * {n})", "ScalarMul({a}, {b})")
_ON_INTEGERS = (
    *["({a} / {b})", "({a} % {b})", "({a} / {n})", "Pow({a}, {b})", "Pow({a}, 2)", "BitNot({a})"],
    *["BitAnd({a}, {b})", "BitOr({a}, {b})", "BitXor({a}, {b})", "PopCount({a})"],
    *["ShiftLeft({a}, {b})", "ShiftRight({a}, {b})"],
)
_ON_FLOATS = ("Floor({a} / 2)", "Ceil({a} / 4)", "Round({a} / 2)", "Floor(Sqrt(Abs({a}) + 0.5))")
# At the whole numbers 0 to 4, none of these is near a tie, so that rounding hides its last bits.
_ELEMENTARY = ("Exp(-{x})", "Log({x} + 1)", "Log2({x} + 1)", "Sin({x})", "Cos({x})", "Tanh({x})")
_ELEMENTARY_TOO = ("Erf({x})", "Sigmoid({x} + 1)", "Atan2({x}, 2)", "Pow({x}, 0.5)")
_ON_BOOLS = ("({a} && {b})", "({a} || {b})", "(!{a})", "Min({a}, {b})", "Max({a}, {b})")
_RELATIONS = ("==", "!=", "<", "<=", ">", ">=")


def literal(random: Random, type: Scalar) -> Value:
    if type == BOOL:
        return Value(random.choice(["True", "False"]), type)
    number = random.choice([0, 0, 1, 1, 2, 3, 5, *([-1, -4] * (type.kind != "uint"))])
    if type.is_integer and random.random() < 0.05:
        number = random.choice(type.limits)
    return Value(f"{type}({number})", type)


def cast(value: Value, type: Scalar) -> Value:
    assert isinstance(value.type, Scalar)
    if value.type == type:
        return value
    if type.is_float and value.type.is_integer:
        return Value(f"{type}({value} % 9)", type)
    # A narrow float may round upwards.
    return tame(Value(f"{type}({value})", type, value.bound * (2 if type.bits < 32 else 1)))


def operation(random: Random, type: Scalar, operand: Callable[[Scalar], Value]) -> Value:
    if type == BOOL and random.random() < 0.7:
        compared = random.choice(SCALAR_TYPES)
        return Value(f"({operand(compared)} {random.choice(_RELATIONS)} {operand(compared)})", type)
    a, b = operand(type), operand(type)
    if type.is_float and random.random() < 0.05:
        function = random.choice(_ELEMENTARY + _ELEMENTARY_TOO).format(x=f"({a} % 5)")
        return Value(f"Round(2 * {function})", type)
    own = _ON_FLOATS if type.is_float else _ON_INTEGERS
    form = random.choice(_ON_BOOLS if type == BOOL else _ON_NUMBERS + _PRODUCTS * 2 + own)
    bound = a.bound * max(b.bound, SMALL) if form in _PRODUCTS else 2 * widest([a, b])
    return tame(Value(form.format(a=a, b=b, n=random.randint(1, 4)), type, bound))


def fold_operator(random: Random, type: Scalar) -> str:
    """An operator under which a fold's floats grow no faster than a sum does."""
    if type == BOOL:
        return random.choice(["Min", "Max", "(a, b) => a || b", "(a, b) => a != b"])
    anywhere = ["Add", "Add", "Add", "Min", "Max", "Sub", "(a, b) => b + a", "(a, b) => b - a"]
    anywhere += ["(a, b) => if a < b then b else a", "(a, b) => b", "(a, b) => a"]
    wrapping = ["Mul", "BitXor", "BitOr", "BitAnd", "(a, b) => 2 * a + b", "(a, b) => a + b + 1"]
    return random.choice(anywhere + wrapping * type.is_integer)
