"""The time and memory that exploring takes, and how well estimated costs rank real times."""

from __future__ import annotations

import random
import resource
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import numpy as np

from benchmarks import classics, products
from benchmarks.case import Case, Cases, Options, check
from benchmarks.report import at_most, duration, header, ratio, row, verdict
from benchmarks.timing import interleaved
from benchmarks.tuned_examples import example, recurrent
from explore.spaces import space
from explore.spaces.search import Limits, breadth_first
from explore.spaces.starts import chosen_rules, start_of
from lift.analysis.estimate import estimate
from lift.api.program import generic_of
from lift.driver import options as driver
from lift.driver.targets import find_target
from lift.rewrites.plans import replay, write_plan

_COUNTS = (10_000, 30_000, 100_000)
_MOST_BYTES = 2e9
_MOST_SLOWDOWN = 1.5
_SAMPLED_FROM, _NEARBY, _ON_THE_WAY = 600, 16, 8
_DEAREST = 20
"""Times the written program's cost. One that computes a sum again for each element takes hours."""
_LEAST_CORRELATION = 0.8
_CLEARLY = 1.2
"""Two programs are a clear pair if one takes this many times as long as the other."""
_IMAGE = (512, 1024)

# As it is written, each takes some milliseconds.
CASES: Cases = {
    "asum": partial(classics.asum, 1 << 21),
    "background": partial(classics.background, 480, 640),
    "blackscholes": partial(classics.blackscholes, 100_000),
    "blur": partial(example, "blur", _IMAGE),
    "conv": partial(example, "conv", (16, 28, 28), (32, 16, 3, 3), (32,)),
    "dense": partial(example, "dense", (1024, 2048), (1024,), (2048,)),
    "dot": partial(classics.dot, 1 << 20),
    "gemm": partial(products.gemm, 256, 256, 256),
    "gemv": partial(classics.gemv, 1024, 2048),
    "gesummv": partial(classics.gesummv, 1024, 1024),
    "gru": partial(example, "gru", *recurrent(3, side=512)),
    "harris": partial(example, "harris", (260, 516)),
    "histogram": partial(classics.histogram, 1024, 2048),
    "hotspot": partial(classics.hotspot, *_IMAGE),
    "jacobi2d": partial(example, "jacobi2d", _IMAGE, np.int32(4)),
    "jacobi3d": partial(classics.jacobi3d, 32, 64, 128, 4),
    "kmeans": partial(classics.clustering, "kmeans", 10_000, 16, 32),
    "lstm": partial(example, "lstm", *recurrent(4, states=2, side=512)),
    "mandelbrot": partial(classics.mandelbrot, 256, 320, 64),
    "mlp": partial(example, "mlp", *[(1024, 1024), (1024,)] * 2, (1024,)),
    "mriq": partial(classics.mriq, 1024, 256),
    "nbody": partial(classics.nbody, 1024),
    "nearest": partial(classics.clustering, "nearest", 10_000, 16, 32),
    "prefixsum": partial(classics.prefixsum, 1 << 21),
    "rnn": partial(example, "rnn", *recurrent()),
    "scal": partial(classics.scal, 1 << 21),
    "softmax": partial(example, "softmax", _IMAGE),
    "spmv": partial(classics.spmv, 30_000, 32),
    "unsharp": partial(example, "unsharp", _IMAGE, np.float32(1.5)),
}


def table(options: Options) -> Iterator[str]:
    if options.select({"explore gemm.lift": None}):
        yield from _scale()
        yield ""
    if rows := options.select({f"rank {name}.lift": make for name, make in CASES.items()}):
        figures = "slowest / fastest", "first choice / fastest", "clear pairs in order"
        correlations = "Spearman, of two timings", "Spearman, of cost and time"
        yield header("work", "programs", *figures, *correlations, "target")
    for title, make in rows.items():
        yield row(title, *_ranking(make(), options))


def _scale() -> Iterator[str]:
    """In a new process, whose peak memory is then the search's own."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        figures = pool.submit(_explore).result()
    yield header("programs", "CPU time", "for each", "against the first", "peak memory")
    for count, (taken, peak) in figures.items():
        slowdown = taken / count / (figures[_COUNTS[0]][0] / _COUNTS[0])
        memory = f"{peak / 1e6:.0f} MB; {verdict('< 2 GB', peak < _MOST_BYTES)}"
        linear = f"{ratio(slowdown)}; {at_most(_MOST_SLOWDOWN, slowdown)}"
        yield row(f"{count:,}", duration(taken), duration(taken / count), linear, memory)


def _explore() -> dict[int, tuple[float, float]]:
    """The seconds and bytes when each count is reached. The last includes the networkx graph."""
    case, figures = CASES["gemm"](), {}
    specialised = generic_of(case.program).for_call(*case.inputs)
    start, began = start_of(specialised.generic, specialised, driver.Options()), time.process_time()

    def so_far() -> tuple[float, float]:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        return time.process_time() - began, peak

    def report(count: int, *_: object) -> None:
        if count in _COUNTS:
            figures[count] = so_far()

    limits = Limits.of(None, _COUNTS[-1], None, has_goal=False)
    graph = breadth_first(start, chosen_rules(start, None), limits, report=report).graph
    return figures | {len(graph): so_far()}


def _sample(case: Case, seed: int) -> dict[str, float]:
    """Some plans and their cycles: near the written program, and on the way to the default."""
    program, inputs, target = case.program, case.inputs, find_target("c")
    near = space(program, *inputs, target=target, limit=_SAMPLED_FROM)
    bearable = [node for node in near.programs if node.cost < _DEAREST * near.programs[0].cost]
    chosen = [*random.Random(seed).sample(bearable, min(_NEARBY, len(bearable))), near.ranked[0]]
    plans = {node.plan: node.cost for node in chosen}
    scheduled = space(program, *inputs, target=target, strategy="default", depth=0, rules=[])
    steps = scheduled.programs[0].derivation.steps
    for count in {-(-len(steps) * k // _ON_THE_WAY) for k in range(1, _ON_THE_WAY + 1)}:
        cost = estimate(steps[count - 1].after, target.machine, is_final=True)
        plans[write_plan(steps[:count])] = cost.cycles
    return plans


def _ranking(case: Case, options: Options) -> list[str]:
    from scipy.stats import spearmanr

    plans, calls = _sample(case, options.seed), {}
    for plan in plans:
        compiled = case.program.compile(*case.inputs, target="c", strategy=replay(plan))
        calls[plan] = partial(compiled, *case.inputs)
        check(f"the plan\n{plan}\n", calls[plan](), case.truth, case.metric)
    # They all share OpenMP's threads, so none has to wait for those of another to sleep.
    timings = [list(interleaved(calls, options.rounds, pause=0).values()) for _ in range(2)]
    costs, times = np.array([*plans.values()]), np.min(timings, axis=0)
    spreads = (ratio(each / times.min()) for each in (times.max(), times[costs.argmin()]))
    # Most programs near the written one are equally fast, and then noise decides their ranks.
    in_order = np.less.outer(costs, costs)[np.less.outer(_CLEARLY * times, times)].mean()
    repeated, rho = (spearmanr(*pair).statistic for pair in (timings, (costs, times)))
    target = verdict(f"≥ {_LEAST_CORRELATION}", rho >= _LEAST_CORRELATION)
    return [str(len(times)), *spreads, f"{in_order:.0%}", f"{repeated:.2f}", f"{rho:.2f}", target]
