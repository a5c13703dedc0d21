"""What strategies and code generation may know of a processor."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Machine:
    """A processor's cores, vector unit, caches (of one core) and memory limits."""

    cores: int
    vector_bytes: int
    registers: int
    l1_bytes: int
    l2_bytes: int
    memory_bytes: int = 2**40
    buffer_bytes: int = 2**40
    """The largest single allocation."""
    arguments: int = 127
    """The most pointers that a kernel may take."""
    grain: int = 40_000
    """The fewest cycles of work that are worth waking other cores for."""
