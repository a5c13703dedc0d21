"""Time each step of lesson 4 on this machine, beside NumPy."""

import argparse
import sys
import time
import timeit
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
from threadpoolctl import ThreadpoolController

import lift
from lift.strategies import apply, default

gemm = lift.load(Path(__file__).parent / "programs" / "gemm.lift")

naive = apply("index-form") >> apply("fuse", arrays=["t"])


def vectorised(lanes):
    split = apply("split", loop="j", by=lanes, outer="j_tile")
    return naive >> split >> apply("vectorise", loop="j")


def packed(lanes):
    return vectorised(lanes) >> apply("interchange", loop="i") >> apply("pack", loop="i", array="B")


def in_registers(lanes):
    return (
        packed(lanes)
        >> apply("split", loop="i", by=6, outer="i_tile")
        >> apply("unroll", loop="i")
        >> apply("register-tile", loop="i")
    )


def blocked(lanes, tiles):
    order = ["j_panel", "i_tile", "j_tile", "i", "j_vector", "j"]
    return (
        naive
        >> apply("split", loop="i", by=6, outer="i_tile")
        >> apply("split", loop="j", by=tiles * 2 * lanes, outer="j_panel")
        >> apply("split", loop="j", by=2 * lanes, outer="j_tile")
        >> apply("split", loop="j", by=lanes, outer="j_vector")
        >> apply("interchange", loop="i_tile", order=order)
        >> apply("vectorise", loop="j")
        >> apply("unroll", loop="i")
        >> apply("unroll", loop="j_vector")
        >> apply("register-tile", loop="i")
        >> apply("pack", loop="i_tile", array="B")
    )


def parallel(lanes):
    return blocked(lanes, tiles=4) >> apply("parallelise", loop="j_panel")


def steps(lanes):
    """The rows of the table. Add your own."""
    return {
        "0. three loops": naive,
        "1. vectors": vectorised(lanes),
        "2. packing": packed(lanes),
        "3. a tile in registers": in_registers(lanes),
        "4. a wider tile": blocked(lanes, tiles=1),
        "5. a wider panel": blocked(lanes, tiles=4),
        "6. all cores": parallel(lanes),
    }


def native_lanes():
    """How many floats one vector holds: 16 with AVX-512, 8 with AVX2, and otherwise 4."""
    simd = np.show_config(mode="dicts")["SIMD Extensions"]
    features = {*simd.get("baseline", ()), *simd.get("found", ())}
    if features & {"AVX512F", "X86_V4"}:
        return 16
    return 8 if features & {"AVX2", "X86_V3"} else 4


def contenders(a, b, lanes, target=None):
    """For each row of the table, a function that computes `a @ b.T`."""
    strategies = {**steps(lanes), "Lift's default": default()}
    calls = {
        name: partial(gemm.compile(a, b, strategy=strategy, target=target), a, b)
        for name, strategy in strategies.items()
    }
    product = partial(np.matmul, a, b.T)
    alone = ThreadpoolController().wrap(limits=1, user_api="blas")(product)
    return {**calls, "NumPy on one core": alone, "NumPy": product}


def measure(calls, rounds):
    """Median seconds. The rows take turns, so that a drift in the machine's speed touches all."""
    times = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            # The last row's threads may still be spinning, and this row's are asleep.
            time.sleep(0.2)
            first = timeit.timeit(call, number=1)
            times[name] += [first] if first > 0.1 else timeit.repeat(call, number=1, repeat=5)
    return {name: median(each) for name, each in times.items()}


def table(times, size):
    """Lines of Markdown. A step's gain is over the step before it."""
    yield "| step | ms | Gop/s | gain | speed / NumPy's |\n| --- | --- | --- | --- | --- |"
    before = None
    for name, seconds in times.items():
        gain = f"{before / seconds:.2f}x" if before and name[0].isdigit() else ""
        rate, share = 2 * size**3 / seconds / 1e9, times["NumPy"] / seconds
        yield f"| {name} | {1000 * seconds:.4g} | {rate:.1f} | {gain} | {share:.2f}x |"
        before = seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=1024, help="each side (default: 1024)")
    parser.add_argument("--rounds", type=int, default=5, help="turns for each row (default: 5)")
    parser.add_argument("--lanes", type=int, choices=[4, 8, 16], default=native_lanes())
    parser.add_argument("--target", choices=["opencl", "c"])
    options = parser.parse_args()
    if min(options.size, options.rounds) < 1:
        parser.error("--size and --rounds must be at least 1")
    size = options.size
    a, b = np.random.default_rng(0).standard_normal((2, size, size), np.float32)
    try:
        calls = contenders(a, b, options.lanes, options.target)
    except lift.LiftError as error:
        sys.exit(f"error: {error}")
    truth = a.astype(np.float64) @ b.T
    for name, call in calls.items():
        if not np.allclose(call(), truth, rtol=0, atol=1e-3 * size**0.5):
            sys.exit(f"error: {name} gives a wrong result")
    print(f"{size} x {size} x {size} in Float32, {options.lanes} lanes; every result is right\n")
    print("\n".join(table(measure(calls, options.rounds), size)))


if __name__ == "__main__":
    main()
