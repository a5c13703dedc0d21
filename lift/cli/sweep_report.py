"""How both kinds of sweep hand over their results."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from explore import plots
from lift.cli import files
from lift.cli.console import counted, note, print_json
from lift.ir.errors import InputError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

STOPS = {"budget": "the budget ran out", "interrupted": "the sweep was interrupted"}


@dataclass(frozen=True)
class Outputs:
    description: Path | None
    pick: int | None
    plot: Path | None
    json: bool

    def check_writable(self) -> None:
        if self.description:
            files.check_writable(self.description, [".toml"])
        if self.plot:
            files.check_writable(self.plot, plots.SUFFIXES)
            plots.new_figure()

    def show(self, report: Mapping[str, object], lines: Sequence[str]) -> None:
        if self.json:
            print_json(report)
        else:
            print("\n".join(lines))

    def write(
        self, rows: int, best: int, describe: Callable[[int], str], draw: Callable[[], Figure]
    ) -> None:
        """For a front with so many rows. `best` and what `describe` takes count from 0."""
        if self.plot:
            files.write_bytes(self.plot, plots.rendered(draw(), self.plot))
        if self.description:
            if (row := self.pick or best + 1) > rows:
                raise InputError(f"there is no row {row}: the front has {counted(rows, 'row')}")
            files.write_text(self.description, describe(row - 1))
            note(f"wrote row {row} to {self.description}")
