"""Sum in chunks of 8 if they divide the length, or else of 3, or else leave the sum as it is:

def total(xs: [N]Float32) = xs >> Reduce(Add, 0)
"""

from lift.strategies import apply, attempt

strategy = attempt(apply("partial-reduce", n=8) | apply("partial-reduce", n=3))
