"""What quantising costs: the error of each layer and of the whole."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from lift.display.quantities import aligned, figure, percent, quantity


@dataclass(frozen=True)
class LayerReport:
    """Each error is a root mean square, as a part of that of the true values."""

    name: str
    weights: str
    shape: tuple[int, ...]
    depth: int
    """The products in each sum."""
    input_scale: float | None
    """None if the layer is left as it was."""
    weight_error: float
    input_error: float
    """Of rounding the true activations."""
    error: float
    """Of its sums in the quantised program, so with what earlier layers bring."""


@dataclass(frozen=True)
class Report:
    scheme: str
    per_channel: bool
    samples: int
    layers: tuple[LayerReport, ...]
    error: float
    largest_error: float
    """As a part of the result's largest magnitude."""
    top_class_agreement: float | None
    """None unless the result could be scores for classes."""
    bytes_before: int
    bytes_after: int

    def __str__(self) -> str:
        return "\n".join(self._lines())

    def _lines(self) -> Iterator[str]:
        scales = "channel" if self.per_channel else "tensor"
        samples = f"{self.samples} sample{'s' * (self.samples != 1)}"
        yield f"{self.scheme}, with a scale for each {scales}, calibrated on {samples}"
        head = ["layer", "weights", "shape", "depth", "weight error", "input error", "error", ""]
        yield from aligned([head, *map(_row, self.layers)], names=3)
        largest = f"at most {_share(self.largest_error)} of its largest magnitude"
        yield f"result: error {_share(self.error)}, {largest}"
        if self.top_class_agreement is not None:
            yield f"top class: the same for {percent(self.top_class_agreement)}"
        before, after = (quantity(n, "B") for n in (self.bytes_before, self.bytes_after))
        yield f"weights: from {before} to {after}"


def _row(layer: LayerReport) -> list[str]:
    errors = map(_share, (layer.weight_error, layer.input_error, layer.error))
    facts = layer.name, layer.weights, "x".join(map(str, layer.shape)), str(layer.depth)
    return [*facts, *errors, "skipped" if layer.input_scale is None else ""]


def _share(error: float) -> str:
    return f"{figure(100 * error)}%" if math.isfinite(error) else str(error)
