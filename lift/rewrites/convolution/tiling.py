"""The stages of a convolution that is computed by transforms, a tile at a time.

    filters   [part][channel][filter]             reads only the weights
    tiles     [part][n][row][column][channel]     a part is one number of a transformed tile
    sums      [part][n][row][column][filter]      a matrix product for each part
    pixels    [n][row][y][column][x][filter]

Channels and filters lie innermost, so a transform is the same arithmetic in each lane of a vector.
It is written as a table of a tile's numbers, from which the outer loops pick.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from lift.ir import patterns as p
from lift.ir.nests import Loop, wrap
from lift.ir.primitives import element, index_variable, literal
from lift.ir.scalars import ADD, MUL
from lift.ir.sizes import Size, minimum, size
from lift.ir.terms import Binding, Idx, Term, Var, let, substitute
from lift.rewrites.convolution.matching import Convolution, Window
from lift.rewrites.convolution.schemes import Pass, Scheme
from lift.rewrites.convolution.transforms import written_out

Elements = Callable[..., Term]
"""An array, as a function from its indices."""

Rows = Callable[..., tuple[Size, Size]]
Extents = Mapping[str, Size | int]
"""Loops by name, outermost first."""


def by_transforms(
    convolution: Convolution, scheme: Scheme, rows: int | None, name: str
) -> tuple[list[Binding], Term]:
    """The new stages, and the sum as a read of the last. It must have two plain windows.

    With `rows`, the tiles and sums are computed for that many rows of tiles at a time.
    """
    tiling = _Tiling(convolution, scheme, name)
    image, filters = tiling.image(), tiling.filters()
    y, x = (window.position.origin for window in convolution.windows)
    (height, width), batch, down = scheme.tile, convolution.batch, tiling.down
    group = [convolution.groups.origin] * len(tiling.group)
    place = y % height, x // width, x % width, convolution.filters.origin
    if rows is None:
        tiling.pixels(image, filters, {"n": batch.extent, "row": down}, lambda n, row: (n, row))
        stored = tiling.stages[-1][0]
        return tiling.stages, element(stored, *group, batch.origin, y // height, *place)

    # Rows of tiles are counted through the whole batch. The last block repeats the last row.
    count = batch.extent * down
    block = index_variable("block", (count + rows - 1) // rows)

    def row_of(own: Size) -> tuple[Size, Size]:
        row = minimum(size(block) * rows + own, count - 1)
        return row // down, row % down

    stages, tiling.stages = tiling.stages, []
    tiling.pixels(image, filters, {"row": rows}, row_of)
    *inner, (last, pixels) = tiling.stages
    blocks = p.generate(block, let(inner, pixels))
    stored, row = Var(last.name, blocks.type), batch.origin * down + y // height
    return [*stages, (stored, blocks)], element(stored, row // rows, *group, row % rows, *place)


class _Tiling:
    def __init__(self, convolution: Convolution, scheme: Scheme, name: str) -> None:
        self._convolution, self._scheme, self._name = convolution, scheme, name
        windows = zip(convolution.windows, scheme.tile, strict=True)
        self.down, self._across = ((w.position.extent + n - 1) // n for w, n in windows)
        """The tiles of one image."""
        has_groups = bool(convolution.groups.digits)
        self.group = [index_variable("group", convolution.groups.extent)] * has_groups
        """The outermost loop of every stage, if there are groups."""
        self.stages: list[Binding] = []

    def _stored(self, role: str, extents: Extents, body: Elements) -> Elements:
        indices = [index_variable(name, extent) for name, extent in extents.items()]
        value = wrap(map(Loop, [*self.group, *indices]), body(*map(size, indices)))
        array = Var(f"{self._name}_{role}", value.type)
        self.stages.append((array, value))
        return lambda *at: element(array, *map(size, self.group), *at)

    def _in_group(self, factor: Term, values: Mapping[Var, Term]) -> Term:
        group = self._convolution.groups.at(size(self.group[0] if self.group else 0))
        return substitute(factor, {**values, **group})

    def image(self) -> Elements:
        """With its padding. Past its edge, where the results are dropped, it repeats."""
        c = self._convolution
        windows = zip(c.windows, self._scheme.kernel, strict=True)
        height, width = (window.position.extent + taps - 1 for window, taps in windows)

        def pixel(n: Size, y: Size, x: Size, channel: Size) -> Term:
            values = c.batch.at(n) | c.channels.at(channel)
            for window, at in zip(c.windows, (y, x), strict=True):
                values |= {window.position.index: Idx(at), **_tap(window, size(0))}
            return self._in_group(c.image, values)

        extents = {"n": c.batch.extent, "y": height, "x": width, "channel": c.channels.extent}
        image = self._stored("image", extents, pixel)
        return lambda n, y, x, k: image(n, minimum(y, height - 1), minimum(x, width - 1), k)

    def filters(self) -> Elements:
        c, width = self._convolution, self._scheme.kernel[1]

        def weight(tap: Size, channel: Size, filter: Size) -> Term:
            values = c.channels.at(channel) | c.filters.at(filter)
            taps = _tap(c.windows[0], tap // width) | _tap(c.windows[1], tap % width)
            return self._in_group(c.weights, values | taps)

        extents = {"channel": c.channels.extent, "filter": c.filters.extent}
        return self._forward("filters", self._scheme.filter, extents, weight)

    def pixels(self, image: Elements, filters: Elements, rows: Extents, row_of: Rows) -> None:
        """The stages for some rows of tiles. `row_of` gives each one's image, and its row there."""
        c, scheme = self._convolution, self._scheme
        (height, width), places = scheme.tile, {**rows, "column": self._across}
        side = width + scheme.kernel[1] - 1

        def pixel(at: Size, *indices: Size) -> Term:
            *own, column, channel = indices
            n, row = row_of(*own)
            return image(n, row * height + at // side, column * width + at % side, channel)

        extents = {**places, "channel": c.channels.extent}
        tiles = self._forward("tiles", scheme.image, extents, pixel)

        def product(at: Size, *indices: Size) -> Term:
            *place, filter = indices
            k, acc = index_variable("channel", c.channels.extent), Var("acc", c.type)
            each = MUL(tiles(at, *place, size(k)), filters(at, size(k), filter))
            return p.fold(k, literal(0, c.type), acc, ADD(acc, each))

        extents = {**places, "filter": c.filters.extent}
        source = self._stored("sums", {"part": scheme.products, **extents}, product)
        for each in scheme.result[:-1]:
            source = self._backward_pass(each, extents, source)
        last = self._backward(scheme.result[-1], source)

        def result(*indices: Size) -> Term:
            *own, y, column, x, filter = indices
            return last(y * width + x, *own, column, filter)

        within: Extents = {
            "y": height,
            "column": self._across,
            "x": width,
            "filter": c.filters.extent,
        }
        self._stored("pixels", {**rows, **within}, result)

    def _forward(
        self, role: str, passes: Sequence[Pass], extents: Extents, source: Elements
    ) -> Elements:
        for each in passes:
            name = role if each is passes[-1] else f"{role}_rows"
            source = self._forward_pass(name, each, extents, source)
        return source

    def _forward_pass(self, role: str, each: Pass, extents: Extents, source: Elements) -> Elements:
        def body(k: Size, s: Size, *at: Size) -> Term:
            return self._picked(each, k, lambda i: source(s * each.inputs + i, *at))

        if each.slices == 1:
            loops = {"part": each.outputs, **extents}
            return self._stored(role, loops, lambda k, *at: body(k, size(0), *at))
        stored = self._stored(role, {"part": each.outputs, "slice": each.slices, **extents}, body)
        return lambda position, *at: stored(position // each.slices, position % each.slices, *at)

    def _backward_pass(self, each: Pass, extents: Extents, source: Elements) -> Elements:
        body, n = self._backward(each, source), each.outputs
        loops = {"slice": each.slices, "part": n, **extents}
        stored = self._stored("columns", loops, lambda s, k, *at: body(s * n + k, *at))
        return lambda position, *at: stored(position // n, position % n, *at)

    def _backward(self, each: Pass, source: Elements) -> Elements:
        def body(position: Size, *at: Size) -> Term:
            s, k = position // each.outputs, position % each.outputs
            return self._picked(each, k, lambda i: source(s + i * each.slices, *at))

        return body

    def _picked(self, each: Pass, position: Size, source: Callable[[int], Term]) -> Term:
        inputs, results = written_out(each.transform, self._convolution.type)
        table = Var("table", results.type)
        reads = [(var, source(i)) for i, var in enumerate(inputs)]
        return let([*reads, (table, results)], element(table, position))


def _tap(window: Window, offset: Size) -> dict[Var, Term]:
    """The tap that lies this far into a window."""
    at = offset if window.dilation > 0 else window.tap.extent - 1 - offset
    return {window.tap.index: Idx(at)}
