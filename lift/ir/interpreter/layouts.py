"""The patterns that only arrange elements, as NumPy's own reshapes, slices and pads."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lift.ir import patterns as p
from lift.ir.interpreter.frames import Frame, Value
from lift.ir.primitives import ARRAY, FIELD, Primitive
from lift.ir.scalars import Values
from lift.ir.terms import Call, Idx, Word, size_of
from lift.ir.types import map_leaves

_PAD_MODES: dict[str, Any] = {
    "Clamp": "edge",
    "Mirror": "symmetric",
    "Reflect": "reflect",
    "Wrap": "wrap",
}


def _pad(frame: Frame, term: Call) -> Value:
    left, right, mode, source = term.args
    value = frame.evaluate(source)
    widths = int(size_of(left)), int(size_of(right))
    if isinstance(mode, Word):
        positions = np.pad(np.arange(int(p.length_of(source))), widths, _PAD_MODES[mode.text])
        return frame.along(value, positions)

    def margin(fill: Values, array: Values, width: int) -> Values:
        own, rest = fill.shape[frame.axis :], array.shape[frame.axis + 1 :]
        lead = fill.shape[: frame.axis]
        spread = fill.reshape(lead + (1,) * (1 + len(rest) - len(own)) + own)
        return np.broadcast_to(spread, (*lead, width, *rest))

    fill = frame.evaluate(mode)
    before, after = (map_leaves(lambda f, a, w=w: margin(f, a, w), fill, value) for w in widths)
    return frame.concatenate([before, value, after])


def _reshape(array: Values, axis: int, replaced: int, *lengths: int) -> Values:
    return array.reshape(array.shape[:axis] + lengths + array.shape[axis + replaced :])


def _slice(array: Values, axis: int, key: slice) -> Values:
    return array[(slice(None),) * axis + (key,)]


def _slide(array: Values, axis: int, window: int, step: int) -> Values:
    windows = np.moveaxis(sliding_window_view(array, window, axis), -1, axis + 1)
    return _slice(windows, axis, slice(None, None, step))


_VIEWS: dict[Primitive, Callable[..., Values]] = {
    p.SPLIT: lambda a, axis, n: _reshape(a, axis, 1, a.shape[axis] // n, n),
    p.JOIN: lambda a, axis: _reshape(a, axis, 2, a.shape[axis] * a.shape[axis + 1]),
    p.SLIDE: _slide,
    p.TRANSPOSE: lambda a, axis: a.swapaxes(axis, axis + 1),
    p.REVERSE: np.flip,
    p.TAKE: lambda a, axis, n: _slice(a, axis, slice(n)),
    p.DROP: lambda a, axis, n: _slice(a, axis, slice(n, None)),
    p.SIZED: lambda a, axis, n: a,
    p.UNZIP: lambda a, axis: a,
}


def _view(frame: Frame, term: Call) -> Value:
    sizes = [int(arg.size) for arg in term.args if isinstance(arg, Idx)]
    view = _VIEWS[term.op]
    return map_leaves(lambda a: view(a, frame.axis, *sizes), frame.evaluate(term.args[-1]))


LAYOUTS: dict[Primitive, Callable[[Frame, Call], Value]] = {
    **dict.fromkeys(_VIEWS, _view),
    ARRAY: lambda frame, term: frame.stack([frame.evaluate(arg) for arg in term.args]),
    FIELD: lambda frame, term: frame.evaluate(term.args[1])[int(size_of(term.args[0]))],
    p.ZIP: lambda frame, term: tuple(map(frame.evaluate, term.args)),
    p.CONCAT: lambda frame, term: frame.concatenate([frame.evaluate(xs) for xs in term.args]),
    p.PAD: _pad,
}
