"""Code that is ready to run, and the way to its derivation. Either may come from the cache."""

from __future__ import annotations

from dataclasses import dataclass

from lift.guard import uncollected
from lift.ir.activity import compiling
from lift.ir.memo import cached_property
from lift.records import Summary
from lift.rewrites.conversions import Conversion
from lift.rewrites.derivation import Derivation
from lift.targets import Built, Code


@dataclass(frozen=True, eq=False)
class Compilation:
    target: str
    start: Derivation
    """With no steps yet."""
    summary: Summary
    code: Code
    """From the cache, its modules have no statements."""
    built: Built
    derived: Derivation | None
    """None if it came from the cache."""

    @cached_property
    def derivation(self) -> Derivation:
        if self.derived:
            return self.derived
        with uncollected(), compiling("replaying the plan"):
            return self.summary.replayed(self.start)

    @property
    def conversion(self) -> Conversion | None:
        """The targets that are cached convert no numbers."""
        return Conversion.of(self.derived) if self.derived else None
