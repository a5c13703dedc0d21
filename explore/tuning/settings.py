"""What a user may ask of a tuning run, checked."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from explore.checks import check_number
from explore.tuning.model import ModelSearch
from explore.tuning.run import Standing
from explore.tuning.searches import BeamSearch, RandomSearch, Search
from lift.ir.errors import InputError

SEARCHES: dict[str, Callable[[int], Search]] = {
    "model": ModelSearch,
    "beam": BeamSearch,
    "random": RandomSearch,
}
_LEAST_MODEL_SECONDS = 10
"""Importing the learner takes a second or two, which a shorter run has too few trials to repay."""


@dataclass(frozen=True)
class Settings:
    budget: float = 60
    trials: int | None = None
    search: str = "model"
    seed: int = 0
    cluster: str | None = None
    time_limit: float | None = None
    memory_limit: float | None = None
    progress: Callable[[Standing], object] | None = None

    def __post_init__(self) -> None:
        check_number("budget", self.budget, "seconds")
        check_number("seed", self.seed)
        for name, unit in (("trials", ""), ("time_limit", "seconds"), ("memory_limit", "bytes")):
            if getattr(self, name) is not None:
                check_number(name, getattr(self, name), unit)
        if math.inf in (self.budget, self.time_limit, self.memory_limit):
            raise InputError("a budget or a limit must be finite")
        for name, limit in (("time_limit", self.time_limit), ("memory_limit", self.memory_limit)):
            if limit == 0:
                raise InputError(f"{name} must be more than 0")
        if not isinstance(self.search, str) or self.search not in SEARCHES:
            hint = f"The searches are {', '.join(SEARCHES)}."
            raise InputError(f"there is no search called {self.search}", hint=hint)
        if not isinstance(self.cluster, str | None):
            raise InputError(f"cluster must be a scheduler's address, not {self.cluster!r}")
        if self.progress is not None and not callable(self.progress):
            raise InputError(f"progress must be a function, not {self.progress!r}")

    def report(self, standing: Standing) -> None:
        if self.progress:
            self.progress(standing)

    def new_search(self) -> Search:
        is_too_short = self.search == "model" and self.budget < _LEAST_MODEL_SECONDS
        return SEARCHES["beam" if is_too_short else self.search](int(self.seed))
