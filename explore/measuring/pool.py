"""Where candidates are measured: on this machine, or on the devices of a cluster."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Protocol

from explore.measuring.bench import Job, Outcome, Setup
from explore.measuring.station import Limits, Race, Station
from lift.ir.errors import DeviceError


class LostError(DeviceError):
    """A station is gone or of no use, through no fault of the candidate."""


class Measurer(Protocol):
    """A `Station`, here or elsewhere. Each method may also raise `LostError`."""

    def open(self, seconds: float) -> Setup: ...

    def check_default(self, seconds: float) -> Outcome: ...

    def layer_seconds(self, plan: str | None) -> dict[str, float]: ...

    def trial(self, plan: str, patience: float) -> Outcome | None: ...

    def race(self, plans: Sequence[str], seconds: float, rounds: int) -> Race: ...


class Pool(Protocol):
    def stations(self) -> Sequence[Measurer]:
        """Those that are there now. Once one is open, the others open themselves."""

    def take_up(self, job: Job) -> None:
        """Turn to another job, with no call under way. It is as if the pool were new."""

    def quiet(self) -> AbstractContextManager[object]:
        """Within this, the search may compute without disturbing a timing."""

    def close(self) -> None:
        """Calls that are under way end soon after."""


class LocalPool:
    def __init__(self, job: Job, limits: Limits, is_timed: bool) -> None:
        self._station = Station(job, limits, is_timed)

    def stations(self) -> Sequence[Measurer]:
        return [self._station]

    def take_up(self, job: Job) -> None:
        self._station.take_up(job)

    def quiet(self) -> AbstractContextManager[object]:
        return self._station.quiet

    def close(self) -> None:
        self._station.close()
