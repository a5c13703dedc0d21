"""The algorithm for each convolution: the cheapest by the cost model, unless a search asks."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from lift.analysis.accesses import has_loop, reads
from lift.analysis.contractions import Contraction, convolutions_in
from lift.analysis.cost import Work, round_trip
from lift.ir.machine import Machine
from lift.ir.nests import Nest
from lift.ir.patterns import GENERATE
from lift.ir.primitives import is_call
from lift.ir.terms import Var, unlet
from lift.ir.types import has_array
from lift.rewrites.convolution.rules import FFT_TILES, WINOGRAD_TILES, in_a_plane, obstacle
from lift.rewrites.convolution.transforms import Pass, Scheme, fft_scheme, winograd_scheme
from lift.rewrites.decisions import around
from lift.rewrites.derivation import Derivation, Site
from lift.rewrites.schedules.stages import stagewise
from lift.rewrites.schedules.typical_sizes import AtTypicalSizes, for_all_sizes
from lift.rewrites.strategy import Strategy, attempt

_STENCIL = "stencil"

_CLEAR_GAIN = 0.9
"""Another algorithm costs accuracy, memory and time to compile, so a near tie is the stencil's."""
_ABOUT_ONCE = 1.5
_SMALLEST_FFT, _LARGEST_FFT = 8, 32
_MOST_KERNELS = 4
"""Across an FFT's tile. A wider one saves few products, and its transforms spill registers."""
_MAX_WEIGHT_BYTES = 64 << 20
"""Transformed weights stay in memory, and may be dozens of times the size of the layer's own."""
_ACCUMULATORS = 12
"""Of a usual register tile. Each of its steps also spends two instructions on the loop."""
_TILE_ENDS = 8
"""Starting and storing an accumulator takes as long as this many of its steps."""
_BLOCK_TILES = 48
"""Enough tiles to repay reading the transformed weights again for each block."""


@dataclass(frozen=True)
class _Layer:
    """A convolution's sizes, and the cycles of each algorithm: products, transforms and traffic."""

    machine: Machine
    batch: int
    groups: int
    channels: int
    filters: int
    positions: tuple[int, ...]
    kernel: tuple[int, ...]
    word: int
    has_bound_weights: bool

    @staticmethod
    def of(convolution: Contraction, machine: Machine, has_bound_weights: bool) -> _Layer:
        c = convolution
        counts = (int(axis.extent) for axis in (c.images, c.batch, c.channels, c.columns))
        batch, groups, channels, filters = counts
        positions = tuple(int(window.position.extent) for window in c.windows)
        kernel = tuple(int(window.tap.extent) for window in c.windows)
        word = c.type.computed.bits // 8
        return _Layer(
            machine, batch, groups, channels, filters, positions, kernel, word, has_bound_weights
        )

    @property
    def multiply_adds(self) -> int:
        counts = self.batch, self.groups, self.channels, self.filters
        return math.prod((*counts, *self.positions, *self.kernel))

    def as_stencil(self) -> float:
        """Its vectors run along the filters or along the rows, whichever fills them better."""
        steps, results = self.channels * math.prod(self.kernel), self._results
        filled = max(n / self._vectors(n) for n in (self.filters, self.positions[-1]))
        products = results / filled * (steps + _TILE_ENDS)
        return self._multiplied(products, self.groups * steps * self.filters)

    def as_columns(self) -> float:
        elements = self._results / self.filters * self.channels * math.prod(self.kernel)
        return self.as_stencil() + self._copied(elements) + self._launch

    def by_transforms(self, scheme: Scheme) -> float:
        down, across = self.tiles(scheme)
        rows, tiles = self.rows(scheme), self.groups * down * across
        parts, filters = tiles * scheme.products, self._vectors(self.filters)
        products = parts * filters * (self.channels + _TILE_ENDS)
        weights = self.groups * scheme.products * self.channels * self.filters
        cycles = self._multiplied(products, weights)
        cycles += self._transformed(tiles * self._vectors(self.channels), scheme.image)
        cycles += self._transformed(tiles * filters, scheme.result)
        blocks = math.ceil(down / rows) if rows else 1
        for passes, count in ((scheme.image, self.channels), (scheme.result, self.filters)):
            cycles += len(passes) * blocks * self._stored(parts * count / blocks)
        cycles += self._copied(self._results)
        if not self.has_bound_weights:
            cycles += self._transformed(self.groups * self.channels * filters, scheme.filter)
            cycles += len(scheme.filter) * self._stored(weights)
        return cycles + (len(scheme.image) + len(scheme.result) + 1) * self._launch

    def rows(self, scheme: Scheme) -> int | None:
        """How many rows of tiles to do at a time, if all of them would overflow the caches."""
        (down, across), cores = self.tiles(scheme), self.machine.cores
        each = scheme.products * (self.channels + self.filters) * self.word * self.groups
        usual = math.ceil(_BLOCK_TILES / across)
        weights = scheme.products * self.channels * self.filters * self.word * self.groups
        fits = down * across * each <= 2 * self.machine.l3_bytes
        if fits or weights > self.machine.l3_bytes // 4 or down < cores * usual:
            return None

        def waste(rows: int) -> float:
            return math.ceil(down / rows / cores) * rows * cores / down

        return min(range(usual, 2 * usual), key=waste)

    def tiles(self, scheme: Scheme) -> tuple[int, int]:
        """The rows of tiles in the whole batch, and the tiles in each."""
        down, across = (math.ceil(n / m) for n, m in zip(self.positions, scheme.tile, strict=True))
        return self.batch * down, across

    @property
    def _results(self) -> int:
        return self.batch * self.groups * self.filters * math.prod(self.positions)

    @property
    def _lanes(self) -> int:
        return max(1, self.machine.vector_bytes // self.word)

    @property
    def _launch(self) -> float:
        return self.machine.rates.launch * self.machine.cores

    def _vectors(self, count: int) -> int:
        return math.ceil(count / self._lanes)

    def _multiplied(self, products: float, weights: int) -> float:
        """In a network no layer finds its weights in a cache. They arrive while it computes."""
        looping, fetched = 2 * products / _ACCUMULATORS, weights * self.word
        packing = 0 if self.has_bound_weights else weights * self.machine.rates.gather
        return Work(products, indexing=looping, memory_bytes=fetched).cycles(self.machine) + packing

    def _transformed(self, vectors: int, passes: Sequence[Pass]) -> float:
        """A pass's arithmetic hides behind the vectors that it reads and writes."""
        moved = sum(each.slices * (each.inputs + each.outputs) for each in passes)
        return vectors * moved * self.machine.rates.vector_load

    def _copied(self, elements: float) -> float:
        return Work(stores=elements / self._lanes).cycles(self.machine) + self._stored(elements)

    def _stored(self, elements: float) -> float:
        return round_trip(elements * self.word, self.machine).cycles(self.machine)


@dataclass(frozen=True)
class _Algorithm:
    rule: str
    cycles: float
    tile: int | None = None
    scheme: Scheme | None = None

    def __str__(self) -> str:
        return f"{self.rule} {self.tile}" if self.tile else self.rule


def _choose(derivation: Derivation) -> Derivation:
    assert derivation.machine is not None
    # The estimates are a CPU's. On a GPU only a search that measures leaves the stencil.
    cpu, on_gpu = replace(derivation.machine, gpu=None), bool(derivation.machine.gpu)
    stages = dict(unlet(derivation.function.body)[0])
    found = {var: convolutions_in(value, stages) for var, value in stages.items()}
    constants = derivation.constant_stages() if any(found.values()) else set()
    chosen: dict[tuple[str, int | None, int | None], list[str]] = defaultdict(list)
    for var, convolutions in found.items():
        if len(convolutions) != 1 or var in constants:
            continue
        (convolution,) = convolutions
        weights = convolution.right.free & {*stages, *derivation.function.params}
        planar = in_a_plane(convolution)
        layer = _Layer.of(planar, cpu, weights <= constants)
        if not layer.multiply_adds or _varies_beyond_its_batch(derivation, var.name):
            continue
        algorithms = {str(each): each for each in _algorithms(derivation, planar, layer)}
        best = algorithms[_STENCIL] if on_gpu else min(algorithms.values(), key=lambda a: a.cycles)
        times = {name: each.cycles / max(best.cycles, 1) for name, each in algorithms.items()}
        algorithm = algorithms[derivation.decide(f"{var.name}: algorithm", str(best), times.copy)]
        if algorithm.rule != _STENCIL:
            scheme = algorithm.scheme
            rows = _rows(derivation, var, layer, scheme) if scheme and not on_gpu else None
            chosen[algorithm.rule, algorithm.tile, rows].append(var.name)
    for (rule, tile, rows), arrays in chosen.items():
        given = {"tile": tile, "rows": rows, "arrays": arrays}
        parameters = {name: value for name, value in given.items() if value}
        reason = "its products, transforms and traffic together cost least"
        derivation = derivation.apply(rule, Site(), parameters, reason)
    tiled = {name for (_, tile, _), arrays in chosen.items() if tile for name in arrays}
    if arrays := _passed_on(derivation, tiled):
        reason = "with its sums stored, a layer's last steps can join the next one's padding"
        derivation = derivation.apply("fuse", Site(), {"arrays": arrays}, reason)
    return derivation


choose_algorithms = stagewise(attempt(Strategy(_choose)))


def _varies_beyond_its_batch(derivation: Derivation, stage: str) -> bool:
    """Which algorithm is cheapest, and whether its weights fit, then depends on the call."""
    if not isinstance(derivation, AtTypicalSizes):
        return False
    general = for_all_sizes(derivation)
    found = convolutions_in(general.stage(stage), dict(unlet(general.function.body)[0]))
    windows = [digit.extent for c in found for w in c.windows for digit in (w.position, w.tap)]
    axes = [axis.extent for c in found for axis in (c.batch, c.channels, c.columns)]
    return len(found) != 1 or any(length.symbols for length in windows + axes)


def _passed_on(derivation: Derivation, names: set[str]) -> list[str]:
    """Those of some stages whose one reader takes each element about once, as a pad or a pool."""
    stages, result = unlet(derivation.function.body)
    found = []
    for var, value in (each for each in stages if each[0].name in names):
        readers = [own for _, own in stages if var in own.free]
        if var in result.free or len(readers) != 1 or not is_call(value, GENERATE):
            continue
        nest, uses = Nest.of(value), [read for read in reads(readers[0]) if read.array is var]
        elements = math.prod(loop.extent for loop in nest.loops)
        is_plain = not has_loop(nest.body) and not has_array(uses[0].term.type)
        if is_plain and len(uses) == 1 and uses[0].trips <= _ABOUT_ONCE * elements:
            found.append(var.name)
    return found


def _algorithms(derivation: Derivation, c: Contraction, layer: _Layer) -> Iterator[_Algorithm]:
    yield _Algorithm(_STENCIL, layer.as_stencil() * _CLEAR_GAIN)
    # With one filter no product has an operand to reuse; and a 1×1 kernel is a product already.
    if layer.filters < 2 or max(layer.kernel) < 2:
        return
    yield _Algorithm("im2col", layer.as_columns())
    if derivation.exact or obstacle(c):
        return
    height, width = layer.kernel
    longest = min(_MOST_KERNELS * max(layer.kernel), _LARGEST_FFT)
    sides = [n for n in FFT_TILES if max(*layer.kernel, _SMALLEST_FFT - 1) < n <= longest]
    schemes = [("fft", n, fft_scheme(n, (height, width))) for n in sides]
    if layer.kernel == (3, 3):
        schemes += [("winograd", n, winograd_scheme(n)) for n in WINOGRAD_TILES]
    for rule, tile, scheme in schemes:
        weights = scheme.products * layer.groups * layer.channels * layer.filters * layer.word
        if weights <= min(_MAX_WEIGHT_BYTES, layer.machine.buffer_bytes):
            yield _Algorithm(rule, layer.by_transforms(scheme), tile, scheme)


def _rows(derivation: Derivation, stage: Var, layer: _Layer, scheme: Scheme) -> int | None:
    """In the decision, 0 stands for all."""
    usual, count = layer.rows(scheme) or 0, layer.tiles(scheme)[0]
    options = [0, *around(usual or count // 2 or 1, count // layer.machine.cores)]
    return derivation.decide(f"{stage.name}: rows of tiles", usual, options.copy) or None
