"""Functions to put in a rule's holes, as source text, for any types."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from lift.ir.types import BOOL, INT, Array, Scalar, Tuple, Type, shape_of

_UNARY = (
    "{a} + 1",
    "2 * {a}",
    "{a} * {a}",
    "3 - {a}",
    "Max({a}, 1)",
    "Abs({a}) + 2",
    "{a}",
    "5 * {a} + 3",
)

_BOTH = frozenset({"Associative", "Commutative"})
_BINARY: dict[str, Collection[str]] = {
    "{a} + {b}": _BOTH,
    "{a} - {b}": (),
    "{b}": {"Associative"},
    "2 * {a} + {b}": (),
    "{a} * {b}": _BOTH,
    # A pattern such as op(a, b) matches only where both operands are always evaluated.
    "{a} + 0 * {b}": {"Associative"},
    "Max({a}, {b})": _BOTH,
    "{a} + {b} + 1": _BOTH,
    "if {b} > 0 then {b} else {a}": {"Associative"},
    "{a} * {b} + 1": {"Commutative"},
    "3 * {b} - {a}": (),
    "0 * {a} + {b}": {"Associative"},
}
"""Each with the laws that it obeys. The plainest come first."""

CHOICES = 24
"""Every template has an equal share of the choices below this."""


def function_text(
    params: Sequence[Type],
    result: Type,
    choice: int,
    laws: Collection[str] = (),
    extents: Sequence[int | None] = (),
) -> str:
    """A lambda that depends on its arguments, and on the order of their elements."""
    names = ["x"] if len(params) == 1 else [chr(ord("a") + k) for k in range(len(params))]
    head = names[0] if len(names) == 1 else f"({', '.join(names)})"
    if laws and len(params) == 2:
        lawful = [text for text, held in _BINARY.items() if set(laws) <= set(held)]
        return f"{head} => {_lawful(lawful[choice % len(lawful)], 'a', 'b', result)}"
    # A function of an index may read an array, and then fails outside the loop's range.
    for k, extent in enumerate(extents):
        if extent is not None and choice % 3 == 2:
            names[k] = f"Generate({extent}, j => j)[{names[k]}]"
    return f"{head} => {_value(list(zip(names, params, strict=True)), result, choice, 0)}"


def _lawful(template: str, a: str, b: str, type: Type) -> str:
    if isinstance(type, Tuple):
        parts = (
            _lawful(template, f"Field({k}, {a})", f"Field({k}, {b})", item)
            for k, item in enumerate(type.items)
        )
        return f"({', '.join(parts)})"
    return template.format(a=a, b=b)


def _value(operands: list[tuple[str, Type]], type: Type, choice: int, depth: int) -> str:
    if isinstance(type, Tuple):
        parts = (_value(operands, item, choice + k, depth) for k, item in enumerate(type.items))
        return f"({', '.join(parts)})"
    if isinstance(type, Array):
        index = f"i{depth or ''}"
        element = _value([*operands, (index, INT)], type.element, choice, depth + 1)
        return f"Generate({type.length}, {index} => {element})"
    assert isinstance(type, Scalar)
    if type == BOOL:
        return f"({_value(operands, INT, choice, depth)}) {('< 3', '% 2 == 0', '> 0')[choice % 3]}"
    first, *others = (_number(text, own, type) for text, own in operands)
    if not others:
        return _UNARY[choice % len(_UNARY)].format(a=first)
    templates = list(_BINARY)
    for k, other in enumerate(others):
        a = f"({first})" if k else first
        first = templates[(choice + k) % len(templates)].format(a=a, b=other)
    return first


def _number(text: str, type: Type, wanted: Scalar) -> str:
    """One number that sums up a value."""
    if isinstance(type, Tuple):
        parts = [_number(f"Field({k}, {text})", item, wanted) for k, item in enumerate(type.items)]
        return f"({' + '.join(f'{k + 1} * {part}' for k, part in enumerate(parts))})"
    if isinstance(type, Array):
        element = f"e{len(shape_of(type)[0])}"
        step = f"(s, {element}) => {_number(element, type.element, wanted)} - 2 * s"
        return f"Reduce({step}, {wanted}(1), {text})"
    return text if type == wanted else f"{wanted}({text})"
