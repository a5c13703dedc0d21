"""The speed of one build for many shapes, against code that is specialised to one."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import lift
from benchmarks import report
from benchmarks.case import EXAMPLES, Options, check, uniform
from benchmarks.timing import interleaved

_TARGET = 0.75
"""For products and stencils."""
_SIDES = {"small": (120, 161), "large": (1080, 1921)}
_SOURCES = {
    "batched product": """def products(A: [P][M][K]Float32, B: [P][K][N]Float32) =
      Zip(A, B) >> Map((a, b) => MatMul(a, b))""",
    "two layers": """def layers(X: [B][K]Float32, U: [H][K]Float32, V: [N][H]Float32) =
      X >> Map(x => MVMul(V, MVMul(U, x) >> Map(Relu)))""",
    "5x5 filter": """def filter(image: [H][W]Float32, taps: [5][5]Float32) =
      image >> Pad2D(2, 2, Clamp) >> Slide2D(5, 1) >> Map2D(w => Dot(Join(w), Join(taps)))""",
}


@dataclass(frozen=True)
class _Work:
    program: str
    """An example, or one of the sources above."""
    shapes: Callable[[int, int], list[tuple[int, ...]]]
    vary: Sequence[str] | bool = True
    has_target: bool = True

    def __str__(self) -> str:
        names = "" if isinstance(self.vary, bool) else f" where only {', '.join(self.vary)} varies"
        return self.program + names

    def load(self) -> lift.Program:
        source = _SOURCES.get(self.program)
        return lift.parse(source) if source else lift.load(EXAMPLES / f"{self.program}.lift")


_WORK = [
    _Work("scal", lambda h, w: [(), (h * w,)], has_target=False),
    _Work("background", lambda h, w: [(h, w, 3), (h, w, 3)], has_target=False),
    _Work("softmax", lambda h, w: [(h, w)], has_target=False),
    _Work("blur", lambda h, w: [(h, w)]),
    _Work("harris", lambda h, w: [(h, w)]),
    _Work("5x5 filter", lambda h, w: [(h, w), (5, 5)]),
    *(_Work("gemm", lambda h, w: [(h // 2, w // 2)] * 2, vary) for vary in (True, "M", "N", "K")),
    _Work("batched product", lambda h, w: [(h // 40, 128, 64), (h // 40, 64, 128)], "P"),
    _Work("two layers", lambda h, w: [(h // 4, 784), (512, 784), (10, 512)], "B"),
]


def table(options: Options) -> Iterator[str]:
    rows = {f"{work}, {size}": (work, sides) for work in _WORK for size, sides in _SIDES.items()}
    for number, (row, (work, sides)) in enumerate(options.select(rows).items()):
        if not number:
            yield report.header("work", "on", "specialised", "with `vary`", "its speed", "target")
        program = work.load()
        inputs = [uniform(*shape, seed=k) for k, shape in enumerate(work.shapes(*sides))]
        for target in ("opencl", "c"):
            own = program.compile(*inputs, target=target, strategy="default")
            common = program.compile(*inputs, target=target, vary=work.vary)
            check("the build for all shapes", common(*inputs), own(*inputs))
            calls = {"own": partial(own, *inputs), "common": partial(common, *inputs)}
            one, many = interleaved(calls, options.rounds).values()
            verdict = report.at_least(_TARGET, one / many) if work.has_target else ""
            times = report.duration(one), report.duration(many)
            yield report.row(row, target, *times, report.ratio(one / many), verdict)
