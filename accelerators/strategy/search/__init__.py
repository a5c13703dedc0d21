"""Choosing a stage's unit, its blocks, the order of its loops, and what stays on the chip.

Each choice is estimated for a whole grid of block sizes at once. Nothing is simulated.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from accelerators.analysis.fitting import Fit
from accelerators.analysis.hardware import Hardware
from accelerators.analysis.kernels import Kernel
from accelerators.analysis.units import ProductUnit
from accelerators.strategy.search.elementwise import finishing
from accelerators.strategy.search.estimate import Estimate, Grid
from accelerators.strategy.search.factors import Stay, loading
from accelerators.strategy.search.grid import Blocks, Setting
from accelerators.strategy.search.products import multiplying
from lift.rewrites.decisions import Option

__all__ = ["FACETS", "Plan", "Setting", "plans"]

_MAX_BLOCK = 1 << 23
"""The most elements in a block, which bounds what simulating one instruction holds."""


@dataclass(frozen=True)
class Plan:
    cycles: float
    unit: ProductUnit | None
    swap: bool
    rows: int | None
    columns: int
    depths: tuple[int, ...]
    outer: int
    """0 if the loop over blocks of rows is the outer one, 1 if that over columns is."""
    stays: tuple[Stay, ...]
    within: tuple[int, ...]
    """For each factor, how many loops there would be around its panel."""
    doubled: tuple[str, ...]


FACETS: dict[str, Callable[[Plan], Option]] = {
    "unit": lambda plan: plan.unit.name if plan.unit else "none",
    "swap the factors": lambda plan: plan.swap,
    "columns outside": lambda plan: bool(plan.outer),
    "what stays": lambda plan: ", ".join(map(str, plan.stays)),
    "rows": lambda plan: plan.rows or 1,
    "columns": lambda plan: plan.columns,
    "depth": lambda plan: max(plan.depths, default=1),
}
"""What a tuner may ask of a plan."""


def plans(
    kernel: Kernel, fit: Fit, hardware: Hardware, setting: Setting, most: int = 1
) -> Iterator[Plan]:
    """The `most` quickest blocks that fit, for each order of the loops and choice of what stays."""
    blocks = Blocks(kernel, fit, hardware, setting)
    common, drain = finishing(blocks)
    if not fit.unit:
        yield from _best(blocks, common, 0, (), most)
        return
    cycles = multiplying(blocks, fit.unit, common, drain)
    for outer in (0, 1):
        options = [list(loading(blocks, fit.unit, cycles, side, outer)) for side in (0, 1)]
        for (first, a), (second, b) in itertools.product(*options):
            # Loads go in order, so a second panel fills early only on an engine of its own.
            pairs = (first, a, b), (second, b, a)
            if not any(
                s == "panels" and own.ahead & (other + common).loaders for s, own, other in pairs
            ):
                yield from _best(blocks, common + a + b, outer, (first, second), most)


def _best(
    blocks: Blocks, estimate: Estimate, outer: int, stays: tuple[Stay, ...], most: int
) -> Iterator[Plan]:
    cycles, copies = estimate.outcome(blocks.setting.room, blocks.count)
    rows, columns = blocks.sizes
    for depth in (np.minimum(rows, columns), *blocks.depths):
        cycles = np.where(np.maximum(rows, columns) * depth <= _MAX_BLOCK, cycles, np.inf)
    for _ in range(most):
        at = np.unravel_index(np.argmin(cycles), cycles.shape)
        if not np.isfinite(cycles[at]):
            return
        yield _plan_at(at, cycles, copies, blocks, estimate, outer, stays)
        cycles[at] = np.inf


def _plan_at(
    at: tuple[Any, ...],
    cycles: NDArray[Any],
    copies: Mapping[str, Grid],
    blocks: Blocks,
    estimate: Estimate,
    outer: int,
    stays: tuple[Stay, ...],
) -> Plan:
    def chosen(grid: Grid) -> int:
        return int(np.broadcast_to(grid, cycles.shape)[at])

    rows, columns = blocks.sizes
    fit, height, width = blocks.fit, chosen(rows), chosen(columns)
    is_vector = height == 1 and not (fit.unit and fit.unit.lengths[0])
    is_vector = is_vector and bool(
        fit.selector.is_leaf(fit.body) or fit.selector.cover(None, width)
    )
    has_outer = chosen(blocks.counts[outer]) > 1 or (is_vector and not outer and fit.groups.rows)
    return Plan(
        float(cycles[at]),
        fit.unit,
        fit.swap,
        None if is_vector else height,
        width,
        tuple(map(chosen, blocks.depths)),
        outer,
        stays,
        tuple(bool(fit.groups.batch) + bool(has_outer and side == outer) for side in (0, 1)),
        tuple(m for m, n in copies.items() if chosen(n) > 1 and chosen(estimate.blocks[m])),
    )
