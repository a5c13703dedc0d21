"""Resize, one axis at a time. Which inputs an output reads, and how much of each, is a table."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from lift.ir.scalars import Values
from lift.ir.sizes import Size, size
from lift.nn.onnx.operators.registry import operator
from lift.nn.onnx.operators.shapes import Lengths, checked
from lift.nn.onnx.tensors import (
    Shape,
    Tensor,
    UnsupportedError,
    choose,
    generate,
    known,
    literal,
    replaced,
)
from lift.nn.onnx.writer import Call

_MODES = ("nearest", "linear", "cubic")
_ROUNDINGS: dict[str, Callable[[Values], Values]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
_HALF_PIXELS = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel")
_CROP = "tf_crop_and_resize"
_COORDINATES = (*_HALF_PIXELS, "align_corners", "asymmetric", "tf_half_pixel_for_nn", _CROP)
_TIE = 1e-6
"""A coordinate that is this near a multiple of a half differs from it only by rounding."""


@dataclass(frozen=True)
class _Method:
    mode: str
    coordinates: str
    rounding: str
    cubic: float
    antialias: bool
    exclude_outside: bool

    def repeats(self, scale: float) -> bool:
        """Whether each element just comes `scale` times, whatever the length."""
        if scale == 1 and self.coordinates not in (_CROP, "tf_half_pixel_for_nn"):
            return True
        is_centred = self.coordinates in _HALF_PIXELS and self.rounding.startswith("round")
        is_floored = (self.coordinates, self.rounding) == ("asymmetric", "floor")
        return self.mode == "nearest" and float(scale).is_integer() and (is_centred or is_floored)

    def sources(self, old: int, new: int, scale: float, start: float, end: float) -> Values:
        """Where each output lies in the input."""
        y = np.arange(new, dtype=np.float64)
        centres = (y + 0.5) / scale - 0.5
        share = y / (new - 1) if new > 1 else y
        match self.coordinates:
            case "asymmetric":
                return y / scale
            case "align_corners":
                return share * (old - 1)
            case "tf_half_pixel_for_nn":
                return centres + 0.5
            case "half_pixel_symmetric":
                return centres + old / 2 * (1 - new / (scale * old))
            case "tf_crop_and_resize":
                return (start + (end - start) * (share if new > 1 else y + 0.5)) * (old - 1)
        return y if self.coordinates == "pytorch_half_pixel" and new == 1 else centres

    def taps(self, sources: Values, old: int, scale: float) -> tuple[Values, Values]:
        """For each output, the places that it reads and their weights."""
        halves = np.round(2 * sources) / 2
        x = np.where(np.abs(sources - halves) < _TIE, halves, sources)[:, None]
        if self.mode == "nearest":
            return np.clip(_ROUNDINGS[self.rounding](x), 0, old - 1), np.ones_like(x)
        squeeze, a = min(scale, 1) if self.antialias else 1, self.cubic
        radius = math.ceil((1 if self.mode == "linear" else 2) / squeeze)
        places = np.floor(x) + np.arange(1 - radius, radius + 1)
        d = np.abs(places - x) * squeeze
        weights = np.maximum(1 - d, 0)
        if self.mode == "cubic":
            near, far = ((a + 2) * d - (a + 3)) * d * d + 1, a * (((d - 5) * d + 8) * d - 4)
            weights = np.where(d <= 1, near, np.where(d < 2, far, 0))
        if self.exclude_outside:
            weights *= (places >= 0) & (places < old)
        totals = weights.sum(axis=1, keepdims=True)
        return np.clip(places, 0, old - 1), weights / np.where(totals == 0, 1, totals)


def _scaled(length: Size, scale: float) -> Size:
    if not 0 < scale < math.inf:
        raise ValueError(f"a scale is {scale}")
    ratio = Fraction(scale)
    if length.symbols and ratio.denominator <= 64:
        return length * ratio.numerator // ratio.denominator
    return size(int(np.float32(known(length)) * np.float32(scale)))


def _ratio(new: Size, old: Size) -> float:
    if old.symbols and (factor := next((k for k in range(1, 33) if old * k == new), 0)):
        return factor
    return known(new) / known(old)


@operator(
    "Resize",
    fixed=["roi", "scales", "sizes"],
    mode=_MODES,
    coordinate_transformation_mode=_COORDINATES,
    nearest_mode=_ROUNDINGS,
    keep_aspect_ratio_policy=("stretch", "not_larger", "not_smaller"),
)
def resize(
    call: Call,
    x: Tensor,
    roi: Sequence[float] = (),
    scales: Sequence[float] = (),
    sizes: Lengths = (),
    antialias: int = 0,
    axes: Sequence[int] = (),
    coordinate_transformation_mode: str = "asymmetric",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "",
) -> Tensor:
    """In opset 10 the second input is the scales, and the defaults here hold."""
    if call.opset < 11:
        roi, scales = (), roi
    if mode != "nearest" and not x.type.is_float:
        raise UnsupportedError(f"mode = {mode} on integers")
    chosen = [x.axis(axis) for axis in axes or range(x.rank)]
    olds = [x.shape[axis] for axis in chosen]
    if not sizes:
        scales = [known(s) if isinstance(s, Size) else s for s in scales]
        news = tuple(_scaled(n, scale) for n, scale in zip(olds, scales, strict=True))
    else:
        news = checked(call, sizes)
        scales = [_ratio(new, old) for new, old in zip(news, olds, strict=True)]
        if keep_aspect_ratio_policy != "stretch":
            scale = min(scales) if keep_aspect_ratio_policy == "not_larger" else max(scales)
            scales, news = (
                [scale] * len(olds),
                tuple(size(int(known(n) * scale + 0.5)) for n in olds),
            )
    is_cropped = coordinate_transformation_mode == _CROP
    box = roi if roi and is_cropped else [0] * len(olds) + [1] * len(olds)
    # The last axis goes first, while there are fewest rows: its reads are not neighbours.
    for k in reversed(range(len(chosen))):
        rounding = nearest_mode or ("floor" if scales[k] >= 1 else "ceil")
        how = (rounding, cubic_coeff_a, bool(antialias), bool(exclude_outside))
        method = _Method(mode, coordinate_transformation_mode, *how)
        outside = literal(extrapolation_value, x.type) if is_cropped else ""
        x = _along(call, x, chosen[k], news[k], scales[k], method, box[k :: len(olds)], outside)
    return x


def _along(
    call: Call,
    given: Tensor,
    axis: int,
    new: Size,
    scale: float,
    method: _Method,
    box: Sequence[float],
    outside: str,
) -> Tensor:
    shape = replaced(given.shape, axis, new)
    is_repeated = method.repeats(scale) and given.shape[axis] * int(scale) == new
    if is_repeated and scale == 1:
        return given
    x = call.let(given, "across")
    if is_repeated:
        return generate(shape, x.type, lambda i: x.at(replaced(i, axis, i[axis] // int(scale))))
    old = known(x.shape[axis])
    sources = method.sources(old, known(new), scale, *box)
    places, shares = method.taps(sources, old, scale)
    table = call.constant(places.T.astype(np.int32), "places")
    weights = call.constant(shares.T.astype(x.type.computed.dtype), "weights")
    inside = call.constant((sources > -_TIE) & (sources < old - 1 + _TIE), "inside")

    def element(i: Shape) -> str:
        taps = [(k, i[axis]) for k in range(places.shape[1])]
        reads = [x.at(replaced(i, axis, table.at(tap))) for tap in taps]
        terms = (f"{weights.at(k)} * {weights.type}({e})" for k, e in zip(taps, reads, strict=True))
        value = reads[0] if method.mode == "nearest" else f"{x.type}({' + '.join(terms)})"
        return choose([inside.at([i[axis]])] * bool(outside), value, outside)

    return generate(shape, x.type, element)


@operator("Upsample", fixed=["scales"], mode=_MODES[:2])
def upsample(call: Call, x: Tensor, scales: Sequence[float], mode: str) -> Tensor:
    return resize(call, x, scales, mode=mode)
