"""What a target is. The rest of Lift knows no more of one than this."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Generic, Protocol, Self, TypeVar, runtime_checkable

from lift.analysis.estimate import Estimate, estimate
from lift.driver.inputs import Value
from lift.ir.activity import compiling
from lift.ir.errors import DeviceError
from lift.ir.machine import Gpu, Machine
from lift.ir.scalars import Values
from lift.process.guard import uncollected
from lift.rewrites.derivation import Derivation
from lift.rewrites.rule import Rule
from lift.rewrites.strategy import Strategy
from lift.runtime.host import host_machine


class Code(Protocol):
    """A derived program as a target's source text."""

    @property
    def source(self) -> str: ...


class Stats(Protocol):
    @property
    def kernels(self) -> int:
        """How many are launched in a call."""

    @property
    def temporary_bytes(self) -> int:
        """The memory that is planned for a call, beyond its inputs and results."""


class Report(Protocol):
    """What a simulator saw of a call. `str` of it is for people."""

    def as_json(self) -> Mapping[str, Any]: ...

    def timeline(self) -> str:
        """A trace that Perfetto opens, if the target was `tracing`."""


class Built(Protocol):
    """Code that is ready to run, with its bound inputs."""

    @property
    def stats(self) -> Stats: ...

    @property
    def report(self) -> Report | None:
        """Of the last call, on a simulated target."""

    def run(
        self, inputs: Sequence[Values], targets: Sequence[Values | None] = (), /
    ) -> list[Values]:
        """From the arrays of the other inputs to those of the result, on any thread.

        Inputs have the right types and shapes. A result may be written to its target, if it has
        one; otherwise it is a new array.
        """


@runtime_checkable
class BuiltOnDevice(Protocol):
    """What a `Built` also has if it can use arrays that lie on its device."""

    def run_on_device(self, inputs: Sequence[Any], targets: Sequence[Any] = (), /) -> list[Any]:
        """`run`, where some inputs or targets are `DeviceArray`s, which may overlap."""


CodeT = TypeVar("CodeT", bound=Code)


class Target(ABC, Generic[CodeT]):
    name: str
    machine: Machine | None = None
    """The processor, for strategies that tile for a CPU or a GPU."""
    is_simulated = False

    @property
    def rules(self) -> Mapping[str, Rule]:
        """Its own rules. They hide built-in ones, and a user's hide them."""
        return {}

    @property
    def identity(self) -> str:
        """The device, for the tuning store: it differs wherever another plan could be the best."""
        return self.name

    @abstractmethod
    def strategy(self) -> Strategy: ...

    @abstractmethod
    def emit(self, derivation: Derivation) -> CodeT:
        """The code of the derivation's last function."""

    @abstractmethod
    def build(self, code: CodeT, bound: Mapping[str, Value]) -> Built:
        """`bound` has a value for each of the derivation's constants."""

    def estimate(self, derivation: Derivation) -> Estimate:
        """What a call of the derivation's last function would cost here. A search ranks by it."""
        return estimate(
            derivation.function, self.machine or host_machine(), derivation.constants, is_final=True
        )

    def left_to_host(self, code: CodeT) -> Sequence[str]:
        """The operations in some code that the target can't do itself, each with the reason."""
        return ()

    def within(self, limits: Gpu) -> Self | None:
        """The same target for a GPU with these limits too, if they are any lower than its own."""
        return None

    def tracing(self) -> Target[CodeT]:
        """The same target, with a timeline in its reports."""
        hint = "Only an accelerator, which is simulated, has one."
        raise DeviceError(f"the target {self.name} has no timeline to trace", hint=hint)

    @uncollected
    def code_for(self, derivation: Derivation, host: bool = True) -> CodeT:
        """`emit`, which without `host` refuses code that leaves work to the host."""
        with compiling("generating code"):
            code = self.emit(derivation)
        if not host and (left := self.left_to_host(code)):
            listed = "".join(f"\n  {operation}" for operation in left)
            raise DeviceError(
                f"{self.name} can't run all of this program, and the host is ruled out:{listed}",
                hint="Without --no-host (or host=False), the host runs these.",
            )
        return code
