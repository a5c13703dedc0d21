"""What the targets that print the loop IR share: OpenCL C, CUDA and C."""

from __future__ import annotations

import copy
from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from lift.codegen.dialects import Dialect
from lift.codegen.module import Module, build_module
from lift.codegen.printer import print_module
from lift.inputs import Value
from lift.ir.machine import Gpu, Machine
from lift.ir.primitives import TUPLE
from lift.ir.sizes import Symbol
from lift.ir.terms import Function, Var, let, unlet
from lift.ir.types import assemble, flatten, leaves
from lift.rewrites.default import default
from lift.rewrites.derivation import Derivation
from lift.rewrites.strategy import Strategy
from lift.runtime.executable import Executable, Interface, Values, check_capacity
from lift.runtime.host import processor_identity
from lift.store import digest
from lift.targets.target import Built, Target


@dataclass(frozen=True)
class Kernels:
    """One lowered function as source text."""

    function: Function
    module: Module
    source: str
    exact: bool


@dataclass(frozen=True)
class KernelCode:
    """What each call runs, and what runs once on the bound inputs."""

    main: Kernels
    setup: Kernels | None

    @property
    def source(self) -> str:
        if self.setup is None:
            return self.main.source
        once = f"// Built apart, and run once, on the bound inputs.\n\n{self.setup.source}"
        return f"{once}\n// Run in each call.\n\n{self.main.source}"


@dataclass(frozen=True)
class Stats:
    kernels: int
    temporary_bytes: int


@dataclass(frozen=True)
class _Built:
    run: Callable[..., list[Values]]
    run_on_device: Callable[..., list[Any]]
    stats: Stats
    report: None = None


class KernelTarget(Target[KernelCode]):
    dialect: Dialect
    machine: Machine

    @property
    @abstractmethod
    def device_name(self) -> str:
        """With its driver or compiler."""

    @property
    def identity(self) -> str:
        # What a driver says of its memory changes with what is free.
        machine = replace(self.machine, memory_bytes=0, buffer_bytes=0)
        processor = "" if machine.gpu else processor_identity()
        return f"{self.name} on {self.device_name} [{digest(f'{machine} {processor}')[:12]}]"

    def strategy(self) -> Strategy:
        return default()

    def emit(self, derivation: Derivation) -> KernelCode:
        def kernels(function: Function, prefix: str) -> Kernels:
            module = build_module(function, self.machine, prefix)
            source = print_module(module, self.dialect, self.machine.cores, derivation.exact)
            return Kernels(function, module, source, derivation.exact)

        setup, main = _separate_setup(derivation.function, derivation.constants)
        return KernelCode(kernels(main, "stage"), kernels(setup, "setup") if setup else None)

    def build(self, code: KernelCode, bound: Mapping[str, Value]) -> Built:
        params, results = code.main.function.params, ()
        if code.setup:
            setup = code.setup.function
            inputs = flatten(tuple(bound[param.name] for param in setup.params))
            results = assemble(setup.body.type, self._executable(code.setup, {}).run(inputs))
        values = [*(bound.get(p.name) for p in params[: len(params) - len(results)]), *results]
        slots = [
            leaf
            for param, value in zip(params, values, strict=True)
            for leaf in ([None] * len(leaves(param.type)) if value is None else flatten(value))
        ]
        constants = {k: leaf for k, leaf in enumerate(slots) if leaf is not None}
        module = code.main.module
        stats = Stats(len(module.kernels), module.temporary_bytes)
        executable = self._executable(code.main, constants)
        return _Built(executable.run, executable.run_on_device, stats)

    def within(self, limits: Gpu) -> Self | None:
        gpu = self.machine.gpu
        assert gpu is not None
        x, y, z = map(min, gpu.group_shape, limits.group_shape)
        lowered = replace(
            gpu,
            # Schedules halve and double their groups.
            group_size=min(gpu.group_size, 1 << limits.group_size.bit_length() - 1),
            group_shape=(x, y, z),
            local_bytes=min(gpu.local_bytes, limits.local_bytes),
        )
        if lowered == gpu:
            return None
        target = copy.copy(self)
        target.machine = replace(self.machine, gpu=lowered)
        return target

    def _executable(self, kernels: Kernels, constants: Mapping[int, Values]) -> Executable:
        check_capacity(kernels.module, self.machine)
        inputs = [leaf for param in kernels.function.params for leaf in leaves(param.type)]
        outputs = leaves(kernels.function.body.type)
        return self.load(kernels, Interface(kernels.module, inputs, outputs, constants))

    @abstractmethod
    def load(self, kernels: Kernels, interface: Interface) -> Executable: ...


def _separate_setup(function: Function, bound: frozenset[str]) -> tuple[Function | None, Function]:
    """The stages that need only bound inputs; and the others, which take their results."""
    constants = tuple(param for param in function.params if param.name in bound)
    known: set[Symbol] = set(constants)
    bindings, result = unlet(function.body)
    early, late = [], []
    for var, value in bindings:
        is_known = bool(constants) and value.free <= known and var.extent is None
        # A narrow float would be rounded on its way from one to the other.
        if is_known and all(scalar == scalar.computed for _, scalar in leaves(var.type)):
            known.add(var)
            early.append((var, value))
        else:
            late.append((var, value))
    rest = let(late, result)
    passed: list[Var] = [var for var, _ in early if var in rest.free]
    if not passed:
        return None, function
    setup = Function("setup", constants, let(early, TUPLE(*passed)))
    return setup, replace(function, params=(*function.params, *passed), body=rest)
