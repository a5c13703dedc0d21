"""Every example after a short tuning, beside the default strategy."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from statistics import geometric_mean

import numpy as np

from benchmarks import classics, products
from benchmarks.case import PHOTOGRAPH, Case, Cases, Options, uniform
from benchmarks.report import at_least, duration, header, ratio, row
from benchmarks.tuned import against_default, tuned

_N = 1024


def example(name: str, *inputs: object) -> Case:
    """Each that is a shape becomes small random numbers."""
    arrays = [
        uniform(*each, low=-0.05, high=0.05, seed=k) if isinstance(each, tuple) else each
        for k, each in enumerate(inputs)
    ]
    return Case.of_example(name, print, *arrays)


def recurrent(*gates: int, states: int = 1, side: int = _N) -> list[tuple[int, ...]]:
    return [*[(*gates, side, side)] * 2, (*gates, side), *[(side,)] * (1 + states)]


_INPUTS = {
    **dict.fromkeys(("blur", "harris"), (PHOTOGRAPH,)),
    "unsharp": (PHOTOGRAPH, np.float32(1.5)),
    "jacobi2d": (PHOTOGRAPH, np.int32(4)),
    "conv": ((128, 28, 28), (192, 128, 3, 3), (192,)),
    "softmax": ((4 * _N, _N),),
    "dense": ((_N, 4 * _N), (_N,), (4 * _N,)),
    "mlp": ((_N, _N), (_N,), (_N, _N), (_N,), (_N,)),
    "rnn": recurrent(),
    "gru": recurrent(3),
    "lstm": recurrent(4, states=2),
}

CASES: Cases = {
    **classics.CASES,
    "gemm.lift 512x512x512": partial(products.gemm, 512, 512, 512),
    **{
        f"{name}.lift {'x'.join(map(str, inputs[0]))}": partial(example, name, *inputs)
        for name, inputs in _INPUTS.items()
    },
}


def table(options: Options) -> Iterator[str]:
    if not (cases := options.select(CASES)):
        return
    yield header("work", "default", "tuned", "trials", "speed / default's", "target")
    speeds = []
    for name, make in sorted(cases.items()):
        case = make()
        result = tuned(case, options.budget or 15)
        times = against_default(case, result, options.rounds if result.choices else 1)
        # The same code is as fast as itself, whatever two timings of it say.
        speeds.append(times["default"] / times["tuned"] if result.choices else 1)
        yield row(
            *(name, duration(times["default"])),
            duration(times["tuned"]) if result.choices else "the default",
            *(str(len(result.trials)), ratio(speeds[-1]), at_least(1, speeds[-1])),
        )
    yield row(f"geometric mean of {len(cases)}", "", "", "", ratio(geometric_mean(speeds)), "")
