"""Run in a new process: print the seconds from source to kernels for a chain of n stencils."""

from __future__ import annotations

import sys

import lift
from benchmarks.case import uniform
from benchmarks.timing import seconds

_STAGE = """
def smooth(weight, image) =
  image >> Pad2D(1, 1, Clamp) >> Slide2D(3, 1) >>
  Map2D(w => (1 - 4 * weight) * w[1][1] + weight * (w[0][1] + w[1][0] + w[1][2] + w[2][1]))
"""


def _source(stages: int) -> str:
    """No two stages have the same weight, so the chain is no loop in disguise."""
    calls = "".join(f" >> smooth({0.25 * (k + 1) / stages})" for k in range(stages))
    return f"{_STAGE}\ndef chain(image: [H][W]Float32) = image{calls}"


def main() -> None:
    image, source = uniform(512, 512), _source(int(sys.argv[1]))
    # What is done once in a process would swell the short chain's time, and flatter the ratio.
    lift.parse(_source(3)).emit(image)
    print(seconds(lambda: lift.parse(source).emit(image)))


if __name__ == "__main__":
    main()
