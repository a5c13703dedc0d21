"""What one build for all shapes costs, against code that is specialised to one."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

import lift
from benchmarks import report
from benchmarks.case import EXAMPLES, Options, check, uniform
from benchmarks.timing import interleaved

_SIDES = {"small": (120, 161), "large": (1080, 1921)}
_SHAPES: dict[str, Callable[[int, int], list[tuple[int, ...]]]] = {
    "scal": lambda h, w: [(), (h * w,)],
    "background": lambda h, w: [(h, w, 3), (h, w, 3)],
    "blur": lambda h, w: [(h, w)],
    "harris": lambda h, w: [(h, w)],
    "softmax": lambda h, w: [(h, w)],
    "gemm": lambda h, w: [(h // 2, w // 2), (h // 2, w // 2)],
}


def table(options: Options) -> Iterator[str]:
    rows = {f"{name}, {size}": (name, sides) for name in _SHAPES for size, sides in _SIDES.items()}
    for number, (row, (name, sides)) in enumerate(options.select(rows).items()):
        if not number:
            yield report.header("work", "specialised", "for all shapes", "its time")
        program = lift.load(EXAMPLES / f"{name}.lift")
        shapes = _SHAPES[name](*sides)
        inputs = [uniform(*shape, seed=k) for k, shape in enumerate(shapes)]
        own = program.compile(*inputs, target="opencl", strategy="default")
        common = program.compile(*inputs, target="opencl", vary=True)
        check("the build for all shapes", common(*inputs), own(*inputs))
        calls = {"own": partial(own, *inputs), "common": partial(common, *inputs)}
        one, many = interleaved(calls, options.rounds).values()
        yield report.row(row, report.duration(one), report.duration(many), report.ratio(many / one))
