"""Counts of cycles, as formulas of an instruction's sizes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import lark
import numpy as np

from accelerators.description.arithmetic import GRAMMAR, Compiled, compile_size, to_size
from accelerators.description.errors import DescriptionError
from lift.ir.sizes import Symbol


@dataclass(frozen=True)
class Formula:
    """A number, or index arithmetic such as `1 + (n + 31) / 32`."""

    text: str
    names: tuple[str, ...] = field(init=False, compare=False, repr=False)
    """The sizes that it mentions."""
    _compiled: Compiled = field(init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        symbols: dict[str, Symbol] = {}
        try:
            tree = _parser().parse(self.text)
            value = to_size(tree, lambda name: symbols.setdefault(str(name), Symbol(str(name))))
        except (lark.LarkError, RecursionError):
            hint = "A formula has whole numbers, sizes, + - * / %, Min(a, b) and Max(a, b)."
            raise DescriptionError(f"`{self.text}` is not a formula", hint=hint) from None
        object.__setattr__(self, "names", tuple(symbols))
        object.__setattr__(self, "_compiled", compile_size(value, list(symbols.values())))

    def __reduce__(self) -> tuple[Any, ...]:
        return Formula, (self.text,)

    def __call__(self, sizes: Mapping[str, Any]) -> Any:
        """Its value at some integers, or its values at some integer arrays."""
        value = self._compiled(*[sizes[name] for name in self.names])
        if value < 0 if type(value) is int else np.any(value < 0):
            place = ", ".join(f"{name} = {sizes[name]}" for name in self.names)
            raise DescriptionError(f"`{self.text}` is negative{place and f' at {place}'}")
        return value


@cache
def _parser() -> lark.Lark:
    return lark.Lark.open(str(GRAMMAR), start="sum", parser="lalr")
