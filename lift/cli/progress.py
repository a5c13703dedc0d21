"""The progress of a long run, on standard error."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from lift.cli.console import note

_LINE_SECONDS = 5
"""Between lines, where they can't be written over."""


class Progress:
    def __init__(self, total_seconds: float | None, show: Callable[[str, float], None]) -> None:
        self._total, self._show, self._start = total_seconds, show, time.monotonic()

    def update(self, text: str) -> None:
        """Say how far the run has come. It may be called as often as is handy."""
        elapsed = time.monotonic() - self._start
        left = "" if self._total is None else f"; {max(0, self._total - elapsed):.0f} s left"
        self._show(text + left, elapsed)


@contextmanager
def progress(total_seconds: float | None = None) -> Iterator[Progress]:
    """One line that is written over on a terminal; elsewhere, a new line now and then."""
    if not sys.stderr.isatty():
        yield Progress(total_seconds, _Lines().show)
        return
    from rich import progress as bars
    from rich.console import Console

    columns = bars.BarColumn(20), bars.TextColumn("{task.description}", markup=False)
    # Redrawing takes a core for a moment, which would disturb what is being timed.
    with bars.Progress(
        *columns,
        console=Console(stderr=True),
        transient=True,
        refresh_per_second=2,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task("", total=total_seconds)
        yield Progress(
            total_seconds, lambda text, at: bar.update(task, description=text, completed=at)
        )


class _Lines:
    def __init__(self) -> None:
        self._due = 1.0

    def show(self, text: str, elapsed: float) -> None:
        if elapsed >= self._due:
            self._due = elapsed + _LINE_SECONDS
            note(text)
