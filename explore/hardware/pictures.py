"""Pictures of fronts. A point's number is its row in the table."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from explore.hardware.designs import Design, Sweep
from explore.hardware.tiles import Tile, TileSpace
from explore.hardware.variants import Value, spelt_value
from explore.plots import new_figure

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_PANELS_IN_A_ROW = 3
_APART = 0.035
"""Numbers that would be nearer than this share of a panel are left out."""

_RESOURCES: dict[str, Callable[[Design], Value]] = {
    "on-chip memory (KiB)": lambda design: design.resources.on_chip_bytes / 1024,
    "multiply-adds a cycle": lambda design: design.resources.multiply_adds,
    "bandwidth (bytes a cycle)": lambda design: design.resources.bandwidth,
}
_TRAFFIC = "off-chip traffic (KiB)"


def sweep_figure(sweep: Sweep, title: str) -> Figure:
    """Time against each cost in which the designs differ."""
    designs = [*sweep.front, *sweep.beaten]
    costs = {label: list(map(cost, designs)) for label, cost in _RESOURCES.items()}
    costs |= {key: [design.settings[key] for design in designs] for key in sweep.priced}
    costs = {label: values for label, values in costs.items() if len(set(values)) > 1}
    costs[_TRAFFIC] = [design.traffic / 1024 for design in designs]
    columns = 2 if len(costs) == 4 else min(len(costs), _PANELS_IN_A_ROW)
    rows = -(-len(costs) // columns)
    figure = new_figure(max(6.5, 4.2 * columns), 3.6 * rows + 0.8)
    times, count = [1e6 * design.seconds for design in designs], len(sweep.front)
    for k, (label, values) in enumerate(costs.items(), 1):
        axes = figure.add_subplot(rows, columns, k)
        places = _places(axes, values, is_measured=label == _TRAFFIC)
        if sweep.beaten:
            axes.scatter(places[count:], times[count:], 22, "0.7", label="beaten")
        _scale(axes, "y", times)
        if label in _RESOURCES:
            _draw_stairs(axes, places, times)
        _draw_front(axes, places[:count], times[:count])
        axes.set_xlabel(label, parse_math=False)
        axes.set_ylabel("time (µs)")
    return _finished(figure, title)


def tiles_figure(space: TileSpace, title: str) -> Figure:
    """The front, and the same tiles on the roofline."""
    figure = new_figure(11, 5)
    plain, roofline = figure.add_subplot(1, 2, 1), figure.add_subplot(1, 2, 2)
    work, fpga = space.layer.multiply_adds, space.fpga
    front = Tile(*np.transpose(space.front))
    cycles, traffic = space.layer.cycles(front), space.traffic_bytes(front)
    others = space.layer.cycles(space.sample), space.traffic_bytes(space.sample)
    roofline.scatter(work / others[1], work / others[0], 4, "0.75", label="some other legal tiles")
    plain.set(xlabel="off-chip traffic (KiB)", ylabel="cycles of computing")
    _scale(plain, "x", traffic)
    _scale(plain, "y", cycles)
    _draw_stairs(plain, traffic / 1024, cycles)
    roofline.set(xscale="log", yscale="log", xlabel="multiply-adds for each byte of traffic")
    roofline.set(ylabel="multiply-adds a cycle")
    ridge, intensities = fpga.dsps / fpga.bandwidth, work / np.hstack([traffic, others[1]])
    corners = np.array(
        [min(intensities.min(), ridge) / 2, ridge, max(intensities.max(), ridge) * 2]
    )
    label = f"{fpga.bandwidth:g} bytes a cycle, and {fpga.dsps:,} DSPs"
    roofline.plot(corners, np.minimum(corners * fpga.bandwidth, fpga.dsps), "k", label=label)
    best = space.front.index(space.best)
    for axes, x, y in (plain, traffic / 1024, cycles), (roofline, work / traffic, work / cycles):
        _draw_front(axes, x, y)
        axes.scatter(x[best], y[best], 150, "C3", marker="*", label=f"best: {best + 1}", zorder=4)
    return _finished(figure, title)


def _places(axes: Axes, values: Sequence[Value], is_measured: bool) -> list[float]:
    """Where values lie along the x axis. Those that aren't finite numbers are evenly spaced."""
    numbers = [float(v) for v in values if not isinstance(v, str | bool) and math.isfinite(v)]
    if len(numbers) < len(values):
        names = sorted(set(values), key=lambda value: (isinstance(value, str), value))
        axes.set_xticks(range(len(names)), list(map(spelt_value, names)), parse_math=False)
        return [names.index(value) for value in values]
    _scale(axes, "x", numbers)
    ticks = sorted(set(numbers))
    spots = axes.xaxis.get_transform().transform(ticks)
    if not is_measured and np.all(np.diff(spots) > np.ptp(spots) / 7):
        axes.set_xticks(ticks, [f"{tick:,.10g}" for tick in ticks])
        axes.set_xticks([], minor=True)
    return numbers


def _scale(axes: Axes, which: str, values: Sequence[float]) -> None:
    if 0 < 8 * min(values) < max(values):
        axes.set(**{f"{which}scale": "log"})


def _draw_stairs(axes: Axes, x: ArrayLike, y: ArrayLike) -> None:
    """The least time that each amount of one cost allows."""
    order = np.lexsort(np.array([y, x]))
    least = np.minimum.accumulate(np.take(y, order))
    axes.step(np.take(x, order), least, "C0", where="post", linewidth=1, alpha=0.5)


def _draw_front(axes: Axes, x: ArrayLike, y: ArrayLike) -> None:
    axes.scatter(x, y, 30, "C0", label="on the front", zorder=3)
    axes.margins(0.08)
    axes.autoscale_view()
    points = np.transpose([x, y])
    shares = (axes.transScale + axes.transLimits).transform(points)
    numbered: list[int] = []
    for k, point in enumerate(points):
        if all(np.abs(shares[k] - shares[other]).max() > _APART for other in numbered):
            numbered.append(k)
            axes.annotate(str(k + 1), point, (5, 3), textcoords="offset points", size=8)


def _finished(figure: Figure, title: str) -> Figure:
    entries: dict[str, Artist] = {}
    for axes in figure.axes:
        axes.grid(alpha=0.25)
        handles, labels = axes.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
    figure.legend(handles=entries.values(), loc="outside lower center", ncols=4, frameon=False)
    figure.suptitle(title, parse_math=False)
    return figure
