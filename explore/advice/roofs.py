"""A device's peaks: the roofs of its roofline."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from lift.ir.types import Scalar


@dataclass(frozen=True)
class Level:
    """A cache, or the main memory."""

    name: str
    capacity: int | None
    """In bytes, over all cores; None for the main memory."""
    bandwidth: float
    """In bytes a second."""


@dataclass(frozen=True)
class Peaks:
    device: str
    cores: int
    vector_bytes: int | None
    """None for a GPU, whose work-items take the place of lanes."""
    arithmetic: Mapping[str, float]
    """Operations a second, for `Float32` and, if the device has it, `Float64`."""
    levels: tuple[Level, ...]
    """The smallest first."""
    core_bandwidth: float
    """What one core alone gets from the main memory."""
    addition: float
    """The seconds until a sum of two floats can be used."""
    launch: float
    parallel_launch: float
    """The seconds to launch a kernel and wait for it: with one task, and on all cores."""
    is_disturbed: bool = False
    """Whether other programs took a good part of the cores all the time that it was measured."""

    def rate(self, scalar: Scalar) -> float:
        return self.arithmetic.get(scalar.name) or max(self.arithmetic.values())

    def lanes(self, scalar: Scalar) -> int:
        return max(1, 8 * (self.vector_bytes or 0) // scalar.bits)

    def level_for(self, working_set: float) -> Level:
        """The best bandwidth for so many bytes, with each cache full of them.

        It has the name of the level that would take the longest over its part.
        """
        seconds, left = dict[str, float](), max(working_set, 1)
        for level in self.levels:
            part = min(left, level.capacity or left)
            seconds[level.name], left = part / level.bandwidth, left - part
        slowest = max(seconds, key=seconds.__getitem__)
        return Level(slowest, None, max(working_set, 1) / sum(seconds.values()))

    def best_with(self, other: Peaks) -> Peaks:
        """Noise only ever slows a measurement, so of two the better figure is the truer."""
        levels = zip(self.levels, other.levels, strict=True)
        return replace(
            self,
            arithmetic={k: max(v, other.arithmetic.get(k, 0)) for k, v in self.arithmetic.items()},
            levels=tuple(replace(a, bandwidth=max(a.bandwidth, b.bandwidth)) for a, b in levels),
            core_bandwidth=max(self.core_bandwidth, other.core_bandwidth),
            addition=min(self.addition, other.addition),
            launch=min(self.launch, other.launch),
            parallel_launch=min(self.parallel_launch, other.parallel_launch),
            is_disturbed=self.is_disturbed and other.is_disturbed,
        )
