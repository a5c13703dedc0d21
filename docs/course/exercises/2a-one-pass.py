"""Make this one Reduce, with no Map left:

def overlap(xs: [N]Float32, ys: [N]Float32) =
  Zip(xs >> Map(Abs), ys >> Map(Abs)) >> Map(Min) >> Reduce(Add, 0)
"""

from lift.strategies import apply

strategy = apply("map-reduce-fusion")
