"""What the targets that print the loop IR share: OpenCL C, CUDA and C."""

from __future__ import annotations

import copy
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Self

import numpy as np

from lift.analysis.constants import constant_stages
from lift.codegen.build import build_module
from lift.codegen.dialects import Dialect
from lift.codegen.module import Module, sized
from lift.codegen.multiply_adds import with_multiply_adds
from lift.codegen.printer import print_module
from lift.driver.inputs import Value
from lift.driver.targets.target import Built, Target
from lift.driver.tuning_store import digest
from lift.ir.activity import doing
from lift.ir.machine import Gpu, Machine
from lift.ir.primitives import TUPLE
from lift.ir.sizes import Symbol
from lift.ir.terms import Function, Var, let, unlet
from lift.ir.types import INT64, Leaf, flatten
from lift.ir.varying import Length, OpenLeaf, open_leaves, value_of
from lift.rewrites.derivation import Derivation
from lift.rewrites.schedules.default import default
from lift.rewrites.strategy import Strategy
from lift.runtime.executable import Common, Executable, Interface, Values, check_capacity
from lift.runtime.host import processor_identity

_KEPT_SIZES = 128


@dataclass(frozen=True)
class Kernels:
    """One lowered function as source text."""

    module: Module
    source: str
    inputs: Sequence[OpenLeaf]
    outputs: Sequence[OpenLeaf]
    variant: str | None = None
    """From the cache, where the module can't be printed: what `KernelTarget.variant` gave."""


@dataclass(frozen=True)
class KernelCode:
    """What each call runs, and what runs once on the bound inputs."""

    main: Kernels
    setup: Kernels | None
    params: Sequence[tuple[str, int]]
    """Each input's name, and the number of its arrays. `main` takes these and then the results of
    `setup`, which takes the bound ones."""

    @property
    def parts(self) -> list[Kernels]:
        return [self.setup, self.main] if self.setup else [self.main]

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
    """If sizes vary, the most that any call has needed."""


@dataclass(frozen=True)
class _Built:
    run: Callable[..., list[Values]]
    run_on_device: Callable[..., list[Any]]
    stats: Stats
    report: None = None


class _BuiltForAllSizes:
    """One build for all values of the sizes that vary. Only the memory is set up for each.

    Its last input is a tuple with those values.
    """

    report = None

    def __init__(self, kernels: Kernels, load: Callable[[Kernels, Values], Executable]) -> None:
        self._kernels, self._load = kernels, load
        self.stats = Stats(len(kernels.module.kernels), 0)
        self._executable = lru_cache(_KEPT_SIZES)(self._for_call)
        # With empty arrays this only builds the source, which is part of compiling.
        load(*self._sized(lambda length: length if isinstance(length, int) else 0))

    def run(self, inputs: Sequence[Any], targets: Sequence[Values | None] = (), /) -> list[Values]:
        return self._executable(inputs[-1]).run(inputs[:-1], targets)

    def run_on_device(self, inputs: Sequence[Any], targets: Sequence[Any] = (), /) -> list[Any]:
        return self._executable(inputs[-1]).run_on_device(inputs[:-1], targets)

    def _for_call(self, values: tuple[int, ...]) -> Executable:
        names = [n.atom.name for n in self._kernels.module.sizes if isinstance(n.atom, Symbol)]
        named = dict(zip(names, values, strict=True))
        kernels, table = self._sized(lambda length: value_of(length, named))
        executable = self._load(kernels, table)
        most = max(self.stats.temporary_bytes, kernels.module.temporary_bytes)
        self.stats = replace(self.stats, temporary_bytes=most)
        return executable

    def _sized(self, value: Callable[[Length], int]) -> tuple[Kernels, Values]:
        """The kernels for these values, and the table of sizes that they take as a last input."""
        kernels = self._kernels
        table = np.array(list(map(value, kernels.module.sizes)), np.int64)
        inputs = [*_fixed(kernels.inputs, value), (table.shape, INT64)]
        module, outputs = sized(kernels.module, value), _fixed(kernels.outputs, value)
        return replace(kernels, module=module, inputs=inputs, outputs=outputs), table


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
            module = build_module(function, self.machine, prefix, self.dialect)
            doing("printing the kernels")
            source = print_module(
                module, self.dialect, self.machine.cores, self.machine.vector_bytes
            )
            inputs = [leaf for param in function.params for leaf in open_leaves(param.type)]
            outputs = open_leaves(function.body.type)
            return Kernels(module, source, inputs, outputs)

        whole = derivation.function if derivation.exact else with_multiply_adds(derivation.function)
        setup, main = _separate_setup(whole, derivation.constants)
        params = [
            (param.name, len(open_leaves(param.type))) for param in derivation.function.params
        ]
        once = kernels(setup, "setup") if setup else None
        return KernelCode(kernels(main, "stage"), once, params)

    def variant(self, kernels: Kernels) -> str | None:
        """The source that the device builds, if that isn't the one that is shown."""
        return None

    def build_ahead(self, code: KernelCode) -> None:
        """Let another process do what it can of `build`, which gives its memory back as it ends."""

    def build(self, code: KernelCode, bound: Mapping[str, Value]) -> Built:
        slots = [
            array
            for name, count in code.params
            for array in (flatten(bound[name]) if name in bound else [None] * count)
        ]
        if code.setup:
            given = [array for array in slots if array is not None]
            slots += self._executable(code.setup, {}, runs_once=True).run(given)
        constants = {k: array for k, array in enumerate(slots) if array is not None}
        module = code.main.module
        if module.sizes:
            return self._for_all_sizes(code.main, constants)
        stats = Stats(len(module.kernels), module.temporary_bytes)
        executable = self._executable(code.main, constants)
        return _Built(executable.run, executable.run_on_device, stats)

    def _for_all_sizes(self, kernels: Kernels, constants: Mapping[int, Values]) -> Built:
        common, last = Common(), len(kernels.inputs)
        return _BuiltForAllSizes(
            kernels,
            lambda one, table: self._executable(one, {**constants, last: table}, common=common),
        )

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

    def _executable(
        self,
        kernels: Kernels,
        constants: Mapping[int, Values],
        runs_once: bool = False,
        common: Common | None = None,
    ) -> Executable:
        module = kernels.module
        check_capacity(module, self.machine)
        # Most weights are read only by the set-up.
        read = {buffer for kernel in module.kernels for buffer in kernel.buffers}
        needed = {k: x if module.inputs[k] in read else None for k, x in constants.items()}
        doing("building the kernels")
        inputs, outputs = _fixed(kernels.inputs, int), _fixed(kernels.outputs, int)
        interface = Interface(module, inputs, outputs, needed, runs_once, common or Common())
        return self.load(kernels, interface)

    @abstractmethod
    def load(self, kernels: Kernels, interface: Interface) -> Executable: ...


def _fixed(leaves: Sequence[OpenLeaf], value: Callable[[Length], int]) -> list[Leaf]:
    return [(tuple(map(value, shape)), t) for shape, t in leaves]


def _can_pass(stage: Var) -> bool:
    """A narrow float would be rounded on its way from the setup to the calls."""
    return all(scalar == scalar.computed for _, scalar in open_leaves(stage.type))


def _separate_setup(function: Function, bound: frozenset[str]) -> tuple[Function | None, Function]:
    """The stages that need only bound inputs; and the others, which take their results."""
    constants = tuple(param for param in function.params if param.name in bound)
    known, (bindings, result) = constant_stages(function, bound, _can_pass), unlet(function.body)
    early = [(var, value) for var, value in bindings if var in known]
    rest = let([(var, value) for var, value in bindings if var not in known], result)
    passed: list[Var] = [var for var, _ in early if var in rest.free]
    if not passed:
        return None, function
    setup = Function("setup", constants, let(early, TUPLE(*passed)))
    return setup, replace(function, params=(*function.params, *passed), body=rest)
