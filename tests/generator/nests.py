"""Random loop nests that are large enough to be tiled: contractions, products and stencils."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from random import Random

from generator.scalars import literal
from generator.values import SMALL, Value, tame
from lift.ir.types import SCALARS, Scalar, array_of

NewInput = Callable[[Sequence[int], Scalar], Value]

_EXTENTS = (1, 2, 3, 4, 5, 7, 8, 10, 11, 12, 16, 17, 24, 31, 33, 40, 67)
_TYPES = ("Float32",) * 6 + ("Int", "Int", "Float64", "Int64", "UInt8", "Int16", "Float16")
_TERMS = ("{a} * {b}",) * 4 + ("{a} + {b}", "Abs({a} - {b})", "if {a} < {b} then {a} else 1")
_OPERATORS = ("Add",) * 6 + ("Min", "Max", "Sub", "(a, b) => b - a")
_MAX_STEPS = 30_000


def nest(random: Random, new_input: NewInput) -> Value:
    type = SCALARS[random.choice(_TYPES)]
    form = random.choice([_contraction, _contraction, _product, _stencil])
    return tame(form(random, new_input, type))


def _extents(random: Random, count: int) -> list[int]:
    while True:
        extents = [0 if random.random() < 0.01 else random.choice(_EXTENTS) for _ in range(count)]
        if math.prod(max(n, 1) for n in extents) <= _MAX_STEPS:
            return extents


def _fold(random: Random, type: Scalar, op: str) -> str:
    return f"Reduce({op}, {0 if random.random() < 0.7 else literal(random, type)})"


def _contraction(random: Random, new_input: NewInput, type: Scalar) -> Value:
    kept, summed = "ijp"[: random.choice([0, 1, 2, 2, 2, 3])], "km"[: random.choice([1, 1, 2])]
    extents = dict(zip(kept + summed, _extents(random, len(kept + summed)), strict=True))

    def subscript(name: str, other: str) -> tuple[str, int]:
        n = extents[name]
        unusual = [(f"{name} + {other}", n + extents[other]), (f"2 * {name}", 2 * n)]
        unusual += [(f"{n - 1} - {name}", n), (f"Max({name} - 1, 0)", n), (f"{name} / 2", n)]
        return random.choice(unusual) if random.random() < 0.15 else (name, n)

    def read(names: str) -> str:
        used = [name for name in names if random.random() < (0.9 if name in summed else 0.6)]
        subscripts = [subscript(name, names[-1]) for name in random.sample(used, len(used))]
        array = new_input([n for _, n in subscripts], type)
        return array.text + "".join(f"[{text}]" for text, _ in subscripts)

    def total() -> str:
        body = random.choice(_TERMS).format(a=read(kept + summed), b=read(kept + summed))
        op, joined = random.choice(_OPERATORS), random.random() < 0.3
        for name in summed:
            body = f"Generate({extents[name]}, {name} => {body})"
            body += "" if joined else f" >> {_fold(random, type, op)}"
        return body + f"{' >> Join' * (len(summed) - 1)} >> {_fold(random, type, op)}" * joined

    def triangle() -> str:
        k = summed[0]
        count = f"Min({random.choice(kept or '3')} + {random.randint(-1, 1)}, {extents[k]})"
        term = f"{read(kept + k)} * {read(kept + k)}"
        return f"Fold({count}, {literal(random, type)}, (acc, {k}) => acc + {term})"

    def pair() -> str:
        k, start = summed[0], f"({type}(0), {type}(1))"
        items = f"Generate({extents[k]}, {k} => {read(kept + k)})"
        return f"({items} >> Reduce(((s, t), x) => (Max(t, x), s + x), {start}) >> Sub)"

    endings: list[Callable[[], str]] = [
        total,
        total,
        total,
        total,
        triangle,
        pair,
        lambda: f"Relu(({total()}) + {read(kept)})",
    ]
    endings += [lambda: f"({total()}) - ({total()})"]
    endings += [lambda: f"if {read(kept)} > 0 then {total()} else 1"]
    body = random.choice(endings)()
    for name in reversed(kept):
        body = f"Generate({extents[name]}, {name} => {body})"
    bound = 4 * SMALL**2 * math.prod(extents[name] + 1 for name in summed)
    return Value(f"({body})", array_of([extents[name] for name in kept], type), bound)


def _product(random: Random, new_input: NewInput, type: Scalar) -> Value:
    m, n, k = _extents(random, 3)
    A, bound = new_input([m, k], type), SMALL**2 * (k + 1)
    if random.random() < 0.2:
        v = new_input([k], type)
        forms = [f"MVMul({A}, {v})", f"({A} >> Map(row => VVMul(row, {v}) >> Reduce(Add, 0)))"]
        return Value(random.choice(forms), array_of([m], type), bound)
    B = new_input([n, k], type)
    term, fold = random.choice(_TERMS).format(a="a", b="b"), random.choice(_OPERATORS)
    each = f"Zip(row, column) >> Map((a, b) => {term}) >> {_fold(random, type, fold)}"
    forms = [f"MMMul({A}, {B})", f"MatMul({A}, Transpose({B}))"]
    forms += [f"({A} >> Map(row => {B} >> Map(column => {each})))"] * 2
    forms += [f"MMAdd(MMul({A}, {B}), Transpose(MMul({B}, {A})))"]
    forms += [f"MVAdd(MMMul({A}, {B}), {B} >> Map(Sum))"]
    return Value(random.choice(forms), array_of([m, n], type), 2 * bound)


def _stencil(random: Random, new_input: NewInput, type: Scalar) -> Value:
    height, width = (random.choice(_EXTENTS[:-1]) for _ in range(2))
    window, step = random.choice([2, 3, 3, 4, 5]), random.choice([1, 1, 2])
    mode = random.choice(["Clamp", "Mirror", "Reflect", "Wrap", "0", "3"])
    image, left = new_input([height, width], type), window // 2
    windows = f"{image} >> Pad2D({left}, {window - 1 - left}, {mode}) >> Slide2D({window}, {step})"
    shape, bound = [(height - 1) // step + 1, (width - 1) // step + 1], (SMALL * window) ** 2
    if random.random() < 0.5:
        each = f"Join >> {_fold(random, type, random.choice(_OPERATORS))}"
        return Value(f"({windows} >> Map2D({each}))", array_of(shape, type), bound)
    filters = new_input([random.choice(_EXTENTS[:8]), window, window], type)
    text = f"({filters} >> Map(f => {windows} >> Map2D(w => Dot(Join(w), Join(f)))))"
    return Value(text, array_of([filters.length, *shape], type), bound)
