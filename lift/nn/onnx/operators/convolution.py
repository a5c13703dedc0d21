"""Convolutions. One of Float32 images calls nn.lift, and any other is written out."""

from __future__ import annotations

import numpy as np

from lift.ir.sizes import Size, maximum, size
from lift.ir.types import FLOAT32, INT
from lift.nn.onnx.operators.elementwise import each
from lift.nn.onnx.operators.registry import operator
from lift.nn.onnx.operators.shapes import reshaped
from lift.nn.onnx.operators.windows import (
    AUTO_PADS,
    Numbers,
    axes_of,
    each_axis,
    is_square,
    padded,
    padding_text,
    positions,
    with_padding,
)
from lift.nn.onnx.tensors import Shape, Tensor, choose, fold, generate, grouped, known, lengths
from lift.nn.onnx.writer import Call


def zeros(call: Call, length: Size) -> Tensor:
    """A bias for a layer that has none. As a weight, it gives constants a place to fold into."""
    if length.constant is None:
        return call.let(generate((length,), FLOAT32, lambda _: "0.0"), "bias")
    return call.constant(np.zeros(length.constant, np.float32), "bias")


@operator("Conv", ignored=["kernel_shape"], auto_pad=AUTO_PADS)
def convolve(
    call: Call,
    x: Tensor,
    w: Tensor,
    b: Tensor | None = None,
    auto_pad: str = "NOTSET",
    dilations: Numbers = None,
    group: int = 1,
    pads: Numbers = None,
    strides: Numbers = None,
) -> Tensor:
    axes = axes_of(call, x, w.shape[2:], strides, dilations, pads, auto_pad)
    filters, depth = w.shape[:2]
    call.same([x.shape[1]], [depth * group], "the filters don't have the input's channels")
    call.require(filters % group, "==", 0, "the groups don't share the filters equally")
    call.same(b.shape if b else [filters], [filters], "the bias doesn't suit the filters")
    shape = (x.shape[0], filters, *(a.count for a in axes))
    if x.type == FLOAT32 and len(axes) == 2:
        weights = f"{w.text}, {(b or zeros(call, filters)).text}"
        layer = f"Conv({weights}, {axes[0].stride}, {axes[0].before})"
        if group > 1 or not is_square(axes):
            steps, gaps = grouped(a.stride for a in axes), grouped(a.dilation for a in axes)
            layer = f"GeneralConv({weights}, {steps}, {padding_text(axes)}, {gaps}, {group})"
        return Tensor(f"{x.text} >> {layer}", shape, x.type)
    source = with_padding(call, x, axes, "0")

    def element(i: Shape) -> str:
        def term(k: Shape) -> str:
            channel = depth * (i[1] // (filters // group)) + k[0]
            return (
                f"{source.at([i[0], channel, *positions(axes, i[2:], k[1:])])} * {w.at([i[1], *k])}"
            )

        return (f"{b.at(i[1:2])} + " if b else "") + fold(w.shape[1:], term)

    return generate(shape, x.type, element)


def centred(call: Call, x: Tensor, zero: Tensor | None, role: str) -> Tensor:
    """Small integers as `Int`s, less their zero point."""
    formula, operands = ("Int({0}) - Int({1})", [x, zero]) if zero else ("Int({0})", [x])
    return call.let(each(call, formula, *operands, type=INT), role)


@operator("ConvInteger", ignored=["kernel_shape"], auto_pad=AUTO_PADS)
def convolve_integers(
    call: Call,
    x: Tensor,
    w: Tensor,
    x_zero: Tensor | None = None,
    w_zero: Tensor | None = None,
    auto_pad: str = "NOTSET",
    dilations: Numbers = None,
    group: int = 1,
    pads: Numbers = None,
    strides: Numbers = None,
) -> Tensor:
    if w_zero and w_zero.rank:
        w_zero = call.let(reshaped(w_zero, w_zero.shape + lengths([1] * (w.rank - 1))), "zero")
    x, w = centred(call, x, x_zero, "input"), centred(call, w, w_zero, "filters")
    return convolve(call, x, w, None, auto_pad, dilations, group, pads, strides)


@operator("ConvTranspose", ignored=["kernel_shape"], auto_pad=AUTO_PADS)
def convolve_transposed(
    call: Call,
    x: Tensor,
    w: Tensor,
    b: Tensor | None = None,
    auto_pad: str = "NOTSET",
    dilations: Numbers = None,
    group: int = 1,
    output_padding: Numbers = None,
    output_shape: Numbers = None,
    pads: Numbers = None,
    strides: Numbers = None,
) -> Tensor:
    """As a gather. An output meets every `stride`-th tap, so no zeros between inputs are summed."""
    rank, depth, share = w.rank - 2, x.shape[1] // group, w.shape[1]
    call.same([x.shape[1], depth * group], [w.shape[0]] * 2, "the filters don't suit the input")
    call.same(
        b.shape if b else [share * group], [share * group], "the bias doesn't suit the filters"
    )
    steps, gaps = each_axis(strides, rank, 1, "strides"), each_axis(dilations, rank, 1, "dilations")
    amounts = each_axis(pads if auto_pad == "NOTSET" else None, 2 * rank, 0, "pads")
    extra = each_axis(output_padding, rank, 0, "output_padding")
    spans = [(known(n) - 1) * gap + 1 for n, gap in zip(w.shape[2:], gaps, strict=True)]
    taps = lengths(-(-span // step) for span, step in zip(spans, steps, strict=True))
    cuts, counts, before, after = [], [], [], []
    for k, length in enumerate(x.shape[2:]):
        whole = (length - 1) * steps[k] + spans[k] + extra[k]
        cut, count = size(amounts[k]), whole - amounts[k] - amounts[rank + k]
        if output_shape or auto_pad.startswith("SAME"):
            count = size(output_shape[k - rank]) if output_shape else length * steps[k]
            cut = (maximum(whole - count, size(0)) + (auto_pad != "SAME_UPPER")) // 2
        cuts.append(cut)
        counts.append(count)
        before.append(taps[k] - 1)
        after.append(maximum((count - 1 + cut) // steps[k] + 1 - length, size(0)))
    source = padded(call, x, tuple(before), tuple(after), "0")

    def spread(i: Shape) -> str:
        tests = [f"{j} < {span}" for j, span in zip(i[2:], spans, strict=True)]
        tests += [f"{j} % {gap} == 0" for j, gap in zip(i[2:], gaps, strict=True) if gap > 1]
        return choose(tests, w.at([*i[:2], *map(Size.__floordiv__, i[2:], gaps)]), "0")

    shape = (*w.shape[:2], *map(Size.__mul__, taps, steps))
    filters = (
        w
        if shape == w.shape and max(gaps) == 1
        else call.let(generate(shape, w.type, spread), "filters")
    )

    def element(i: Shape) -> str:
        def term(k: Shape) -> str:
            channel, places, phases = depth * (i[1] // share) + k[0], [], []
            for y, j, cut, left, step in zip(i[2:], k[1:], cuts, before, steps, strict=True):
                places.append((y + cut) // step + left - j)
                phases.append((y + cut) % step + j * step)
            weight = filters.at([channel, i[1] % share, *phases])
            return f"{source.at([i[0], channel, *places])} * {weight}"

        return (f"{b.at(i[1:2])} + " if b else "") + fold((depth, *taps), term)

    return generate((x.shape[0], share * group, *counts), x.type, element)
