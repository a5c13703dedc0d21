"""The cost of loading a stage's factors, by how long they stay on the chip."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np

from accelerators.analysis.numbers import unwidened
from accelerators.analysis.units import ProductUnit
from accelerators.analysis.views import UnmappableError, scalar_type
from accelerators.strategy.search.estimate import Estimate, Grid
from accelerators.strategy.search.grid import Blocks
from accelerators.strategy.search.runs import loaded_runs
from lift.ir.terms import Term

Stay = Literal["block", "panel", "panels", "always"]
"""A factor is on the chip a block at a time; or as a panel, across the loops that reuse it, which
may be double buffered; or whole, in a stage of its own."""


def loading(
    blocks: Blocks, unit: ProductUnit, cycles: Sequence[Grid], side: int, outer: int
) -> Iterator[tuple[Stay, Estimate]]:
    """Each way in which the factor along the rows, or that along the columns, can stay."""
    pairs = [blocks.fit.groups.factors(each) or each.factors for each in blocks.kernel.products]
    views = [unwidened(pair[side]) for pair in pairs]
    stays: list[Stay] = ["block"]
    if all(map(blocks.source, views)):
        stays += ["panel", "panels"] if side == outer else ["panel"]
        stays += ["always"] if all(blocks.setting.share(view) is not None for view in views) else []
    for stay in stays:
        estimate = Estimate(blocks.hardware)
        try:
            for k, view in enumerate(views):
                factor = _Factor(blocks, k, view, side, side == outer, unit.factors[side].memories)
                factor.load(estimate, stay, cycles[k])
        except UnmappableError:
            # A factor that lies on the chip already may have no route to a panel.
            if stay == "block":
                raise
            continue
        yield stay, estimate


@dataclass(frozen=True)
class _Factor:
    blocks: Blocks
    product: int
    view: Term
    side: int
    is_outer: bool
    wanted: Sequence[str]

    def load(self, estimate: Estimate, stay: Stay, use: Grid) -> None:
        blocks, hardware, type = self.blocks, self.blocks.hardware, scalar_type(self.view)
        source, steps = blocks.source(self.view), blocks.steps[self.product]
        rows, depth = blocks.sizes[self.side], blocks.depths[self.product]
        own, other = blocks.counts[self.side], blocks.counts[1 - self.side]
        # A block that no inner loop changes is loaded ahead of it.
        is_hoisted = (steps == 1) & ((own == 1) | self.is_outer)
        times = blocks.batch * own * steps * np.where(is_hoisted, 1, other)
        memory = hardware.holder(source or hardware.chips, self.wanted, type)
        if not source:
            estimate.hold(memory, type, rows * depth)
            return
        if stay != "block":
            source = [self._panel(estimate, stay)]
        route = hardware.route(source, [memory], type, copy=stay == "block")
        run = self._runs(rows, depth)
        cycles = estimate.move(route, type, rows * depth, times, run, estimate.early)
        for stop in route[1:]:
            estimate.hold(stop, type, rows * depth)
            turn = cycles / (len(route) - 1) + (use / times if stop == memory else 0)
            estimate.turns.append((stop, (times - 1) * turn))

    def _runs(self, rows: Grid, depth: Grid) -> Grid:
        step = self.blocks.kernel.products[self.product].steps[0]
        return loaded_runs(self.view, (self.blocks.indices[self.side], rows), (step, depth))

    def _panel(self, estimate: Estimate, stay: Stay) -> str:
        """Gives the memory that keeps it."""
        blocks, hardware, type = self.blocks, self.blocks.hardware, scalar_type(self.view)
        source, own = blocks.source(self.view), blocks.counts[self.side]
        keeper = hardware.holder(source, self.wanted, type, early=True)
        route = hardware.route(source, [keeper], type, copy=True)
        is_row = self.is_outer and stay != "always"
        rows = blocks.sizes[self.side] * (1 if is_row else own)
        depth = blocks.depths[self.product] * blocks.steps[self.product]
        elements = rows * depth * (blocks.batch if stay == "always" else 1)
        times = 1 if stay == "always" else blocks.batch * (own if is_row else 1)
        for stop in route[1:]:
            estimate.hold(stop, type, elements * (1 + (stay == "panels")), is_panel=True)
        if stay == "panels":
            estimate.move(route, type, elements, times, self._runs(rows, depth))
            estimate.ahead |= {hardware.move(a, b).engine for a, b in pairwise(route)}
            estimate.exposed = np.where(times > 1, estimate.exposed, np.inf)
            return keeper
        # With one buffer, the next panel is loaded only once the work on this one has ended.
        cycles = Estimate(hardware).move(route, type, elements, 1, self._runs(rows, depth))
        share = (blocks.setting.share(self.view) or 0) if stay == "always" else 1
        estimate.exposed = estimate.exposed + cycles * times * share + 1
        if stay == "always":
            fits = estimate.panels[keeper] <= blocks.setting.lasting_room[keeper]
            estimate.exposed = np.where(fits, estimate.exposed, np.inf)
        return keeper
