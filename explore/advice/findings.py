"""What the advisor has found, for any kind of target."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from explore.advice.remedies import Remedy
from explore.advice.verdicts import Bottleneck
from lift.display.scalar_loops import ScalarLoop
from lift.rewrites.derivation import Derivation

WORTH_A_WORD = 0.05
"""The least share of a call's time for which a kernel gets an explanation and remedies."""
MANY_KERNELS = 24
"""Of a program with more, only the slowest are listed, and few rewrites are tried."""


@dataclass(frozen=True)
class Finding:
    """A kernel, or on an accelerator the whole call. The figures are for all its launches."""

    name: str
    launches: int
    seconds: float
    operations: float
    bytes: float
    level: str
    """The memory whose bandwidth is its roof."""
    scalar: str
    """The kind of arithmetic whose peak is its roof."""
    of_roof: float
    bottleneck: Bottleneck
    evidence: tuple[str, ...]
    is_lower_bound: bool = False
    """Whether the counts leave out rounds of loops whose lengths depend on data."""
    scalar_loops: tuple[ScalarLoop, ...] = ()

    @property
    def intensity(self) -> float:
        return self.operations / self.bytes if self.bytes else 0

    @property
    def rate(self) -> float:
        return self.operations / self.seconds if self.seconds else 0


@dataclass(frozen=True)
class Advice:
    program: str
    target: str
    device: str
    arithmetic: Mapping[str, float]
    """The peaks, in operations a second, by kind of arithmetic."""
    bandwidths: Mapping[str, float]
    """In bytes a second, by memory."""
    launch: float | None
    """The seconds that a launch on all cores takes."""
    seconds: float
    """Of an ordinary call."""
    findings: tuple[Finding, ...]
    remedies: tuple[Remedy, ...]
    improved: Derivation
    """With the remedies' rewrites."""
    improved_seconds: float | None
    """Of a call with those, if there are any."""
