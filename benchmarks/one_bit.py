"""A dense layer in one bit and in Int8, beside our own in Float32. Each call converts its input."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

import lift
from benchmarks.case import EXAMPLES, Options, check
from benchmarks.report import at_least, duration, header, ratio, row
from benchmarks.timing import interleaved

_WIDTH = 4096
_ROWS = {
    f"{scheme}, {_WIDTH}x{_WIDTH} at batch {batch}": (scheme, batch, goal)
    for scheme, batch, goal in [
        ("one-bit", 64, 4),
        ("one-bit", 1, None),
        ("int8", 64, None),
        ("int8", 1, None),
    ]
}


def table(options: Options) -> Iterator[str]:
    rows = options.select(_ROWS)
    if rows:
        yield header("work", "on", "Float32", "quantised", "speed / Float32's", "target")
    for name, (scheme, batch, goal) in rows.items():
        # Each scheme holds signs without loss, so all sides have one right answer.
        generator, signs = np.random.default_rng(options.seed), np.float32([-1, 1])
        weights, x = (generator.choice(signs, (n, _WIDTH)) for n in (_WIDTH, batch))
        weights /= np.float32(_WIDTH**0.5)
        layer = lift.load(EXAMPLES / "gemm.lift").bind(B=weights)
        programs = {"Float32": layer, scheme: lift.quantize(layer, [x], scheme).program}
        for target in ("opencl", "c"):
            sides = {
                side: partial(program.compile(x, target=target, strategy="default"), x)
                for side, program in programs.items()
            }
            for side, call in sides.items():
                check(side, call(), x @ weights.T)
            wide, narrow = interleaved(sides, options.rounds).values()
            verdict = at_least(goal, wide / narrow) if goal else ""
            yield row(name, target, duration(wide), duration(narrow), ratio(wide / narrow), verdict)
