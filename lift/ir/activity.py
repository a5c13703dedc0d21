"""What a compilation is doing, for someone who has been waiting for it.

Any part of the compiler may say what it is `doing`. That is shown only inside `compiling()`, once
that has lasted a while, and only if a caller further out has chosen a `Display`.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")

QUIET_SECONDS = 3.0
"""A compilation that is over sooner says nothing."""
_TICK_SECONDS = 0.5

Display = Callable[[], AbstractContextManager[Callable[[str], None]]]
"""Opened for each long compilation, on a thread of its own, and then given text twice a second."""


class _Watch(threading.Thread):
    """A thread, since a driver's compiler says nothing for as long as it runs."""

    def __init__(self, display: Display, work: str) -> None:
        super().__init__(name="lift progress", daemon=True)
        self.text = self.detail = ""
        self.ended = threading.Event()
        self._display, self._work = display, work

    def run(self) -> None:
        start = time.monotonic()
        if self.ended.wait(QUIET_SECONDS):
            return
        with self._display() as show:
            while True:
                show(f"{self._work}, {time.monotonic() - start:.0f} s: {self.text}{self.detail}")
                if self.ended.wait(_TICK_SECONDS):
                    return


_DISPLAY: ContextVar[Display | None] = ContextVar("display")
_WATCH: ContextVar[_Watch | None] = ContextVar("watch", default=None)


def doing(text: str) -> None:
    if watch := _WATCH.get():
        watch.text, watch.detail = text, ""


def at(detail: str) -> None:
    """How far what it is doing has come."""
    if watch := _WATCH.get():
        watch.detail = f", {detail}"


def shown_on(display: Display | None) -> AbstractContextManager[None]:
    """Compilations in the block use this display, or none, unless a block around it has chosen."""
    return _setting(_DISPLAY, _DISPLAY.get(display))


def unshown(but_on: Display | None = None) -> AbstractContextManager[None]:
    """For a block that shows progress of its own, and may pass on the text of long waits."""
    return _setting(_DISPLAY, but_on)


def unwatched() -> AbstractContextManager[None]:
    """For work on trial, whose stages and steps aren't those of the program."""
    return _setting(_WATCH, None)


@contextmanager
def compiling(text: str, work: str = "compiling") -> Iterator[None]:
    """Work that may take long. A block within another is a part of the same wait."""
    display = _DISPLAY.get(None)
    if display is None or _WATCH.get():
        doing(text)
        yield
        return
    watch = _Watch(display, work)
    watch.text = text
    watch.start()
    try:
        with _setting(_WATCH, watch):
            yield
    finally:
        watch.ended.set()
        watch.join()


@contextmanager
def _setting(variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
