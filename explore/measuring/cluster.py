"""Stations on the workers of a dask.distributed cluster, one for each device.

A station is the value of a task, so it lasts as long as its client, and then ends its process.
Candidates run in that process, and never in dask's own.
"""

from __future__ import annotations

import socket
import time
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from contextlib import nullcontext, suppress
from typing import Any, TypeVar

from explore.measuring.bench import Job, Outcome, Setup
from explore.measuring.station import Limits, LostError, Measurer, Race, Station, seat
from lift.ir.errors import DeviceError, LiftError, LiftWarning

T = TypeVar("T")

_CONNECT_SECONDS, _POLL_SECONDS = 10, 0.5
_GRACE_SECONDS = 60
"""A station keeps to its own limits, so one that is this much later is out of reach."""
_SILENT = "it no longer answers"


class ClusterPool:
    quiet = nullcontext()

    def __init__(self, address: str, job: Job, limits: Limits, is_timed: bool) -> None:
        try:
            from distributed import Client
        except ImportError:
            hint = 'Install Lift with its extra `cluster`, as in pip install ".[cluster]".'
            raise LiftError("a cluster needs dask.distributed", hint=hint) from None
        try:
            self.client: Any = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError, RuntimeError) as error:
            hint = "Give the address of a running scheduler, as in tcp://HOST:8786."
            raise DeviceError(f"no cluster answers at {address}: {error}", hint=hint) from None
        self.arguments = job, limits, is_timed
        self.first: tuple[Setup, float] | None = None
        """What the first station to open found, and the time that it was allowed."""
        self._is_timed = is_timed
        self._seats: dict[str, str | None] = {}
        """By worker. None for one that is of no use."""
        self._stations: dict[str, _Remote] = {}

    def stations(self) -> Sequence[Measurer]:
        """The first is on this machine if any is, so that its device is the one to tune for."""
        workers = self.workers()
        for worker in sorted(workers - self._seats.keys()):
            self._seats[worker] = self._seat_of(worker)
        for station in self._stations.values():
            if station.worker not in workers:
                self.give_up(station.worker, _SILENT)
        self._stations = {p: each for p, each in self._stations.items() if self._seats[each.worker]}
        for worker in sorted(workers):
            if (place := self._seats[worker]) and place not in self._stations:
                self._stations[place] = _Remote(self, worker)
        here = socket.gethostname()
        return [
            self._stations[p] for p in sorted(self._stations, key=lambda p: here not in p.split())
        ]

    def take_up(self, job: Job) -> None:
        self.arguments, self.first, self._stations = (job, *self.arguments[1:]), None, {}

    def workers(self) -> set[str]:
        """None, once the scheduler is lost."""
        with suppress(OSError, RuntimeError, CancelledError):
            return set(self.client.nthreads()) if self.client.status == "running" else set()
        return set()

    def give_up(self, worker: str, reason: str) -> LostError:
        """It is reported once, whether it goes in the middle of a trial or between two."""
        message = f"the worker {worker} is left out: {reason}"
        is_news, self._seats[worker] = self._seats.get(worker, "new"), None
        if is_news and self.client.status == "running":
            warnings.warn(message, LiftWarning, stacklevel=2)
        return LostError(message)

    def _seat_of(self, worker: str) -> str | None:
        """A simulation can't disturb another, so each worker is then a device of its own."""
        try:
            place = self.client.run(seat, workers=[worker])[worker]
        except Exception as error:  # It may lack Lift, or have gone this very moment.
            self.give_up(worker, f"{type(error).__name__}: {error}")
            return None
        return str(place) if self._is_timed else f"{place} {worker}"

    def close(self) -> None:
        self.client.close()


class _Remote:
    def __init__(self, pool: ClusterPool, worker: str) -> None:
        self._pool, self.worker = pool, worker
        self._station: Any = None

    def open(self, seconds: float) -> Setup:
        client, first = self._pool.client, self._pool.first
        try:
            (arguments,) = client.scatter([self._pool.arguments], [self.worker], hash=False)
            self._station = client.submit(_station, arguments, workers=[self.worker], pure=False)
        except Exception as error:
            raise self._pool.give_up(self.worker, f"{type(error).__name__}: {error}") from None
        if first is None:
            self._pool.first = self._call(seconds, Station.open, seconds), seconds
            return self._pool.first[0]
        try:
            setup = self._call(seconds, Station.open, seconds)
        except LostError:
            raise
        except LiftError as error:
            raise self._pool.give_up(self.worker, error.message) from None
        if (setup.device, setup.plan) != (first[0].device, first[0].plan):
            raise self._pool.give_up(self.worker, f"it has another Lift, or {setup.device}")
        return setup

    def check_default(self, seconds: float) -> Outcome:
        self._open_if_new()
        return self._call(seconds, Station.check_default, seconds)

    def layer_seconds(self, plan: str | None) -> dict[str, float]:
        self._open_if_new()
        seconds = self._pool.first[1] if self._pool.first else 0
        return self._call(seconds, Station.layer_seconds, plan)

    def trial(self, plan: str, patience: float) -> Outcome | None:
        deadline = time.monotonic() + patience
        self._open_if_new()
        return self._call(patience, Station.trial, plan, deadline - time.monotonic())

    def race(self, plans: Sequence[str], seconds: float, rounds: int) -> Race:
        self._open_if_new()
        return self._call(2 * seconds, Station.race, plans, seconds, rounds)

    def _open_if_new(self) -> None:
        if self._station is None and self._pool.first:
            self.open(self._pool.first[1])

    def _call(self, seconds: float, method: Callable[..., T], *args: object) -> T:
        """A task that is tied to a lost worker waits for ever, so the worker is watched too."""
        pool, deadline = self._pool, time.monotonic() + seconds + _GRACE_SECONDS
        try:
            task = pool.client.submit(
                method, self._station, *args, workers=[self.worker], pure=False
            )
            while self.worker in pool.workers() and time.monotonic() < deadline:
                with suppress(TimeoutError):
                    result: T = task.result(_POLL_SECONDS)
                    return result
            reason = _SILENT
        except LiftError:
            raise
        except (Exception, CancelledError) as error:
            reason = f"{type(error).__name__}: {error}"
        raise pool.give_up(self.worker, reason)


def _station(arguments: tuple[Job, Limits, bool]) -> Station:
    return Station(*arguments)
