"""The three searches, each with the same number of trials."""

from __future__ import annotations

from collections.abc import Iterator
from statistics import geometric_mean

from benchmarks.case import Case, Options
from benchmarks.report import header, ratio, row
from benchmarks.tuned import tuned
from benchmarks.tuned_examples import CASES
from explore.tuning.settings import SEARCHES

_WORK = ("conv", "harris", "nbody")
_TRIALS, _SEEDS = 40, 2


def _speedup(case: Case, search: str, seed: int) -> float:
    """By the finals, whose timings are fresh."""
    return tuned(case, 60, search=search, seed=seed, trials=_TRIALS).speedup


def table(options: Options) -> Iterator[str]:
    cases = options.select({k: make for k, make in CASES.items() if k.startswith(_WORK)})
    if cases:
        yield header(f"speed / default's, after {_TRIALS} trials", *SEARCHES)
    for name, make in cases.items():
        case, seeds = make(), range(options.seed, options.seed + _SEEDS)
        runs = ([_speedup(case, search, seed) for seed in seeds] for search in SEARCHES)
        yield row(name, *(ratio(geometric_mean(each)) for each in runs))
