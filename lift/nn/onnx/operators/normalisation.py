"""Normalisation and softmax. The usual forms call nn.lift, and the others are made of folds."""

from __future__ import annotations

from collections.abc import Sequence

from lift.ir.sizes import size as as_size
from lift.ir.types import FLOAT32
from lift.nn.onnx.operators.elementwise import common_shape, converted, each
from lift.nn.onnx.operators.reductions import along, reduced
from lift.nn.onnx.operators.registry import operator
from lift.nn.onnx.operators.shapes import flatten, reshaped
from lift.nn.onnx.tensors import Tensor, UnsupportedError, lengths, literal, mapped, product
from lift.nn.onnx.writer import Call


def _per_channel(call: Call, vector: Tensor, x: Tensor) -> Tensor:
    """In the type of `x`, and with a shape that broadcasts along its second axis."""
    call.same(vector.shape, x.shape[1:2] or lengths([1]), "a vector doesn't suit the channels")
    column = reshaped(vector, vector.shape + lengths([1] * (x.rank - 2)))
    return call.let(converted(call, call.let(column, "column"), x.type), "converted")


def _moments(call: Call, x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor]:
    mean = call.let(reduced("Mean", x, axes), "mean")
    squares = call.let(each(call, "({0} - {1}) * ({0} - {1})", x, mean), "squares")
    return mean, call.let(reduced("Mean", squares, axes), "variance")


def _standardised(call: Call, x: Tensor, mean: Tensor, variance: Tensor, epsilon: float) -> Tensor:
    factor = call.let(each(call, f"1 / Sqrt({{0}} + {literal(epsilon)})", variance), "factor")
    return call.let(each(call, "({0} - {1}) * {2}", x, mean, factor), "standard")


def _scaled(call: Call, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    return each(
        call, "{0} * {1} + {2}", x, _per_channel(call, scale, x), _per_channel(call, bias, x)
    )


@operator("BatchNormalization")
def batch_norm(
    call: Call,
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    epsilon: float,
    momentum: float,
    training_mode: int = 0,
) -> list[Tensor]:
    vectors = (scale, bias, mean, variance)
    if training_mode:
        moments = _moments(call, x, [0, *range(2, x.rank)])
        results = [_scaled(call, _standardised(call, x, *moments, epsilon), scale, bias)]
        for old, new in zip((mean, variance), moments, strict=True):
            mix = f"{{0}} * {literal(momentum)} + {old.type}({{1}}) * {literal(1 - momentum)}"
            results.append(each(call, mix, old, call.let(reshaped(new, old.shape), "batch")))
        return results
    if x.rank == 4 and all(tensor.type == FLOAT32 for tensor in (x, *vectors)):
        arguments = ", ".join([*(vector.text for vector in vectors), literal(epsilon)])
        return [Tensor(f"{x.text} >> BatchNorm({arguments})", x.shape, x.type)]
    centre, spread = _per_channel(call, mean, x), _per_channel(call, variance, x)
    return [_scaled(call, _standardised(call, x, centre, spread, epsilon), scale, bias)]


@operator("InstanceNormalization")
def instance_norm(call: Call, x: Tensor, scale: Tensor, bias: Tensor, epsilon: float) -> Tensor:
    moments = _moments(call, x, range(2, x.rank))
    return _scaled(call, _standardised(call, x, *moments, epsilon), scale, bias)


@operator("GroupNormalization", ignored=["stash_type"])
def group_norm(
    call: Call, x: Tensor, scale: Tensor, bias: Tensor, epsilon: float, num_groups: int
) -> Tensor:
    """Before opset 21, the scale and the bias are for each group, and not each channel."""
    call.require(x.shape[1] % num_groups, "==", 0, "the groups don't share the channels equally")
    shape = (x.shape[0], as_size(num_groups), x.shape[1] // num_groups, *x.shape[2:])
    groups = call.let(reshaped(x, shape), "groups")
    standard = _standardised(call, groups, *_moments(call, groups, range(2, groups.rank)), epsilon)
    if call.opset < 21:
        return reshaped(call.let(_scaled(call, standard, scale, bias), "scaled"), x.shape)
    return _scaled(call, call.let(reshaped(standard, x.shape), "joined"), scale, bias)


@operator("LayerNormalization")
def layer_norm(
    call: Call, x: Tensor, scale: Tensor, bias: Tensor | None = None, *, axis: int, epsilon: float
) -> list[Tensor]:
    axes = range(x.axis(axis), x.rank)
    call.same(common_shape(call, x.shape, scale.shape), x.shape, "the scale is too large")
    is_plain = x.type == FLOAT32 and len(axes) == 1 and not (call.wants(1) or call.wants(2))
    if is_plain and bias and scale.shape == bias.shape == x.shape[-1:]:
        layer = f"LayerNorm({scale.text}, {bias.text}, {literal(epsilon)})"
        return [Tensor(f"{x.text} >> {mapped(layer, x.rank - 1)}", x.shape, x.type)]
    wide = call.let(converted(call, x, x.type.computed), "wide")
    mean, variance = _moments(call, wide, axes)
    standard = _standardised(call, wide, mean, variance, epsilon)
    formula = f"{x.type}({{0}}) * {{1}}" + " + {2}" * bool(bias)
    return [
        each(call, formula, standard, scale, *filter(None, [bias]), type=x.type),
        converted(call, mean, FLOAT32),
        each(call, f"Float32(1 / Sqrt({{0}} + {literal(epsilon)}))", variance, type=FLOAT32),
    ]


@operator("RMSNormalization", ignored=["stash_type"])
def root_mean_square_norm(
    call: Call, x: Tensor, scale: Tensor, axis: int, epsilon: float
) -> Tensor:
    axis, wide = x.axis(axis), call.let(converted(call, x, x.type.computed), "wide")
    total = call.let(reduced("SumSquare", wide, range(axis, x.rank)), "squares")
    root = f"Sqrt({{0}} / {wide.type}({product(x.shape[axis:])}) + {literal(epsilon)})"
    factor = call.let(each(call, f"1 / {root}", total), "factor")
    return each(call, f"{scale.type}({{0}} * {{1}}) * {{2}}", wide, factor, scale, type=scale.type)


@operator("MeanVarianceNormalization")
def mean_variance_norm(call: Call, x: Tensor, axes: Sequence[int], epsilon: float = 1e-9) -> Tensor:
    wide = call.let(converted(call, x, x.type.computed), "wide")
    moments = _moments(call, wide, [x.axis(axis) for axis in axes or range(x.rank)])
    formula = f"{x.type}(({{0}} - {{1}}) / (Sqrt({{2}}) + {literal(epsilon)}))"
    return each(call, formula, wide, *moments, type=x.type)


@operator("LpNormalization", p=(1, 2))
def unit_norm(call: Call, x: Tensor, axis: int, p: int) -> Tensor:
    norm = call.let(reduced(f"L{p}", x, [x.axis(axis)]), "norm")
    return each(call, "if {1} == 0 then 0 else {0} / {1}", x, norm)


@operator("LRN")
def local_response_norm(
    call: Call, x: Tensor, alpha: float, beta: float, bias: float, size: int
) -> Tensor:
    if x.type.bits > 32:
        raise UnsupportedError(str(x.type))
    shape = (*x.shape[:2], product(x.shape[2:-1]), product(x.shape[2:][-1:]))
    images = call.let(reshaped(call.let(converted(call, x, FLOAT32), "wide"), shape), "images")
    layer = f"LRN({size}, {literal(alpha)}, {literal(beta)}, {literal(bias)})"
    result = Tensor(f"{images.text} >> {layer}", shape, FLOAT32)
    if images is x:
        return result
    return converted(call, call.let(reshaped(call.let(result, "images"), x.shape), "wide"), x.type)


def _over_rows(call: Call, x: Tensor, axis: int, function: str) -> Tensor:
    """Before opset 13, a row is all the axes from this one on."""
    axis = x.axis(axis)
    if call.opset >= 13 or axis == x.rank - 1:
        return along(call, x, axis, function)
    rows = call.let(flatten(call, x, axis), "rows")
    return reshaped(call.let(along(call, rows, 1, function), "flat"), x.shape)


@operator("Softmax")
def softmax(call: Call, x: Tensor, axis: int) -> Tensor:
    return _over_rows(call, x, axis, "Softmax")


@operator("LogSoftmax")
def log_softmax(call: Call, x: Tensor, axis: int) -> Tensor:
    return _over_rows(call, x, axis, "LogSoftmax")


@operator("Hardmax")
def hardmax(call: Call, x: Tensor, axis: int) -> Tensor:
    marks = f"Generate(Length(e0), k0 => {x.type}(k0 == e1))"
    return _over_rows(call, x, axis, f"(e0 => let e1 = ArgMax(e0) in {marks})")
