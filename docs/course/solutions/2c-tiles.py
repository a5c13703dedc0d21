"""Tile a stencil, so that each tile of 6 elements gives 4 sums. Take

def sums(xs: [14]Float32) = xs >> Slide(3, 1) >> Map(Sum)

to `xs >> Slide(6, 4) >> Map(tile => tile >> Slide(3, 1) >> Map(Sum)) >> Join`.
"""

from lift.strategies import apply

strategy = apply("slide-tiles", n=4) >> apply("map-join") >> apply("map-fusion")
