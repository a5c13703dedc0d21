"""What the host does: it launches kernels, and runs the loops and branches around parallel ones.

Kernels compute all values. One that the host needs, a count or a test, is left in the module's
`signal` by the kernel that runs just before.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass


@dataclass(frozen=True)
class Launch:
    kernel: int


@dataclass(frozen=True)
class Repeat:
    count: int | None
    """None if it is signalled."""
    body: Steps


@dataclass(frozen=True)
class While:
    """Run `prepare`; then, as long as it signals true, run `body` and `prepare` again."""

    prepare: Steps
    body: Steps


@dataclass(frozen=True)
class Branch:
    then: Steps
    otherwise: Steps


Step = Launch | Repeat | While | Branch
Steps = tuple[Step, ...]


def flattened(steps: Steps) -> Iterator[Step]:
    """Every step, in the order of the code."""
    for step in steps:
        yield step
        match step:
            case Repeat(_, body):
                yield from flattened(body)
            case While(first, second) | Branch(first, second):
                yield from flattened(first + second)


def loop_spans(steps: Steps) -> Iterator[range]:
    """The kernels of each loop."""
    for loop in (step for step in flattened(steps) if isinstance(step, Repeat | While)):
        kernels = [step.kernel for step in flattened((loop,)) if isinstance(step, Launch)]
        yield range(kernels[0], kernels[-1] + 1)
