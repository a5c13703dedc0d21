"""Each supported operator, as a function from tensors to the source text of its results."""

from lift.nn.onnx.operators import (  # noqa: F401 - importing them fills the table
    convolution,
    elementwise,
    normalisation,
    pooling,
    products,
    reductions,
    shapes,
)
from lift.nn.onnx.operators.registry import OPERATORS

EXPANDED: dict[str, tuple[int, ...]] = {}
"""Those that ONNX's own function bodies define, with the inputs that decide a size."""

__all__ = ["EXPANDED", "OPERATORS"]
