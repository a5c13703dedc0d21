"""Running the samples through a program and its quantised form, side by side."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from lift.inputs import Value
from lift.ir.activity import compiling, doing
from lift.ir.interpreter import interpret
from lift.ir.scalars import MUL, Values
from lift.ir.terms import Function, Term, Var, let
from lift.ir.types import FLOAT32, array_of, flatten, leaves
from lift.nn.quantize.arrays import cast, codes_of, scales_of
from lift.nn.quantize.calibration import Calibration
from lift.nn.quantize.errors import Tally, top_classes
from lift.nn.quantize.layers import Layer
from lift.nn.quantize.observing import Observer, evaluate
from lift.nn.quantize.report import LayerReport, Report
from lift.nn.quantize.schemes import Encoder, Scheme, number


def measure(
    calibration: Calibration,
    scheme: Scheme,
    per_channel: bool,
    function: Function,
    bound: Mapping[str, Value],
) -> Report:
    """`function` is the quantised one, with its `bound` inputs."""
    layers, samples = calibration.layers, calibration.samples
    suited = {source: calibration.suited(scheme, source) for source in calibration.seen}
    inputs = {source: Tally() for source in suited}
    sums = {layer.var: Tally() for layer in layers}
    results = [Tally() for _ in leaves(function.body.type)]
    agreements: list[Values] = []
    with compiling("the quantised program"):
        arguments = replace(calibration.instance.arguments, values={**samples[0], **bound})
        instance = replace(calibration.instance, function=function, arguments=arguments)
        observer = Observer(instance, sums, bound, calibration.target)
        for k, sample in enumerate(samples):
            doing(f"measuring on sample {k + 1} of {len(samples)}")
            (expected, true), (actual, ours) = (
                calibration.observer(sample),
                observer({**sample, **bound}),
            )
            for source, tally in inputs.items():
                tally.add(_rounded_input(true[source], *suited[source]), true[source])
            for var, tally in sums.items():
                tally.add(ours[var], true[var])
            for tally, a, b in zip(results, flatten(actual), flatten(expected), strict=True):
                tally.add(a, b)
            if (classes := top_classes(expected)) is not None:
                agreements.append(classes == top_classes(actual))

    def row(layer: Layer) -> LayerReport:
        weights = evaluate(calibration.derivation.function, layer.weights, samples[0])
        facts = layer.name, layer.weights.name, weights.shape, layer.product.depth
        if layer not in calibration.chosen:
            return LayerReport(*facts, None, 0.0, 0.0, sums[layer.var].error)
        own = Tally()
        own.add(_rounded_weights(weights, scheme, layer.channel_axes * per_channel), weights)
        errors = own.error, inputs[layer.source].error, sums[layer.var].error
        return LayerReport(*facts, suited[layer.source][1], *errors)

    return Report(
        scheme.name,
        per_channel,
        len(samples),
        tuple(map(row, layers)),
        max(tally.error for tally in results),
        max(tally.largest_error for tally in results),
        float(np.concatenate(agreements).mean()) if agreements else None,
        _bytes(calibration.weights),
        _bytes(bound),
    )


def _bytes(values: Mapping[str, Value]) -> int:
    return sum(np.asarray(leaf).nbytes for leaf in flatten(tuple(values.values())))


def _rounded_input(values: Values, scheme: Scheme, scale: float) -> Values:
    array = Var("values", array_of(values.shape, FLOAT32))
    return _round_trip(array, values, scheme.activation, number(scale), [])


def _rounded_weights(values: Values, scheme: Scheme, axes: Sequence[int]) -> Values:
    array = Var("values", array_of(values.shape, FLOAT32))
    return _round_trip(array, values, scheme.weight, scales_of(array, axes, scheme), axes)


def _round_trip(
    array: Var, values: Values, encode: Encoder, scaling: Term, axes: Sequence[int]
) -> Values:
    """The numbers that an array's codes stand for."""
    scales = Var("scales", scaling.type)

    def there_and_back(x: Term, scale: Term) -> Term:
        return MUL(cast(encode(x, scale), FLOAT32), scale)

    body = let([(scales, scaling)], codes_of(array, there_and_back, scales, axes))
    return np.asarray(interpret(Function("round_trip", (array,), body), [values]))
