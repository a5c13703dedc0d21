"""What one call of a stream costs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from accelerators.simulator.activity import Event

_MOST_LISTED = 12
"""Names on one line of the text. A network converts hundreds of arrays."""


class Traffic(NamedTuple):
    """In bytes."""

    read: int
    written: int


class Roofline(NamedTuple):
    """What a call did, and the description's limits on it."""

    megahertz: float
    multiply_adds: int
    """The useful ones."""
    peak_multiply_adds: float
    """In a cycle; 0 if the call has none."""
    moved: Mapping[str, int]
    """The bytes that count against each memory's bandwidth."""
    bandwidth: Mapping[str, float]
    """In bytes a cycle, for the memories that have a limit."""
    engines: Mapping[str, str]
    """What each engine that the call used did: `products`, `other` operations or only `moves`."""


class LayerCost(NamedTuple):
    name: str
    cycles: int
    """By how much it puts off the end of the call, so those of all layers add up."""
    multiply_adds: int
    """The useful ones."""
    utilisation: float
    host: tuple[str, ...]
    """The names of its parts that run on the host."""


@dataclass(frozen=True)
class Report:
    target: str
    megahertz: float
    cycles: int
    setup_cycles: int
    """Spent once, on the bound inputs. Nothing else here includes them."""
    instructions: int
    utilisation: float
    """The useful multiply-adds, as a share of those that the time allows."""
    engines: Mapping[str, int]
    """How many there are of each."""
    busy: Mapping[str, int]
    """The cycles of each engine, added up over its instances."""
    traffic: Mapping[str, Traffic]
    peak_bytes: Mapping[str, int]
    """The most that each memory held, with what the setup left."""
    bottleneck: str
    host: tuple[tuple[str, str], ...]
    conversions: tuple[tuple[str, str], ...]
    """Like `host`, a name and a reason for each."""
    roofline: Roofline
    layers: tuple[LayerCost, ...] = ()
    events: tuple[Event, ...] | None = field(default=None, repr=False, compare=False)

    @property
    def seconds(self) -> float:
        return self.cycles / (1e6 * self.megahertz)

    def as_json(self) -> dict[str, Any]:
        return {
            "target": self.target,
            "cycles": self.cycles,
            "seconds": self.seconds,
            "setup_cycles": self.setup_cycles,
            "instructions": self.instructions,
            "utilisation": self.utilisation,
            "bottleneck": self.bottleneck,
            "busy": dict(self.busy),
            "traffic": {name: bytes._asdict() for name, bytes in self.traffic.items()},
            "peak_bytes": dict(self.peak_bytes),
            "host": [{"name": name, "reason": reason} for name, reason in self.host],
            "conversions": [{"name": name, "reason": reason} for name, reason in self.conversions],
            "roofline": self.roofline._asdict(),
            "layers": [each._asdict() | {"host": list(each.host)} for each in self.layers],
        }

    def __str__(self) -> str:
        time = f"{self.seconds * 1e6:,.2f} µs at {self.megahertz:g} MHz"
        kinds: dict[str, list[str]] = {}
        for name, reason in self.conversions:
            kinds.setdefault(reason, []).append(name)
        facts = [
            ("target", self.target),
            ("cycles", f"{self.cycles:,} ({time})"),
            *[("setup", f"{self.setup_cycles:,} cycles, once")] * bool(self.setup_cycles),
            ("instructions", f"{self.instructions:,}"),
            ("utilisation", f"{self.utilisation:.1%}"),
            ("bottleneck", self.bottleneck),
            *[("on the host", f"{name}: {reason}") for name, reason in self.host],
            *[("converted", f"{reason}: {_listed(names)}") for reason, names in kinds.items()],
        ]
        engines = [
            (name, f"{busy:,}", f"{busy / (self.engines[name] * self.cycles or 1):.1%}")
            for name, busy in self.busy.items()
        ]
        memories = [
            (name, f"{read:,}", f"{written:,}", f"{self.peak_bytes[name]:,}")
            for name, (read, written) in self.traffic.items()
        ]
        blocks = [
            "\n".join(f"{label:<14}{text}" for label, text in facts),
            _table([("engine", "busy cycles", "share"), *engines]),
            _table([("memory", "bytes read", "written", "most held"), *memories]),
        ]
        return "\n\n".join(blocks + [self._layer_table()] * bool(self.layers))

    def _layer_table(self) -> str:
        rows = [
            (
                each.name if each.name.isprintable() else repr(each.name),
                f"{each.cycles:,}",
                f"{each.cycles / (self.cycles or 1):.1%}",
                f"{each.multiply_adds:,}",
                f"{each.utilisation:.1%}",
            )
            for each in self.layers
        ]
        lines = _table([("layer", "cycles", "share", "multiply-adds", "utilisation"), *rows])
        hosted = [_listed(each.host) for each in self.layers]
        notes = ["on the host" * any(hosted), *hosted]
        pairs = zip(lines.split("\n"), notes, strict=True)
        return "\n".join(f"{line}  {note}".rstrip() for line, note in pairs)


def _listed(names: Sequence[str]) -> str:
    if len(names) <= _MOST_LISTED:
        return ", ".join(names)
    return f"{', '.join(names[: _MOST_LISTED // 2])} and {len(names) - _MOST_LISTED // 2} more"


def _table(rows: Sequence[Sequence[str]]) -> str:
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join(
        "  ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in rows
    )
