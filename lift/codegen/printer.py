"""A module as source text, in one of the dialects. In C, that includes the host's steps."""

from __future__ import annotations

from collections.abc import Iterator

from lift.codegen.control import Branch, Launch, Repeat, Steps, While
from lift.codegen.dialects import Dialect, GpuDialect, parameter_list
from lift.codegen.gpu_printer import GpuKernelPrinter
from lift.codegen.kernel_printer import KernelPrinter, literal
from lift.codegen.loops import Buffer
from lift.codegen.module import ALIGNMENT, Module
from lift.codegen.names import Names
from lift.codegen.operations import Operations
from lift.codegen.team import team_functions, team_numbers


def print_module(module: Module, dialect: Dialect, cores: int, vector_bytes: int = 16) -> str:
    operations, shared = Operations(dialect, vector_bytes), Names()
    tables = [_table(table, operations, shared) for table in module.tables]
    printer = GpuKernelPrinter if isinstance(dialect, GpuDialect) else KernelPrinter
    kernels = []
    for kernel in module.distinct_kernels:
        operations.choose_masks(kernel.piece.statements)
        kernels.append(printer(module, kernel, operations, Names(shared)).text())
    host = _Team(module) if module.team else _Launcher(module, cores)
    launcher = "\n".join(host.lines()) if dialect.has_launcher else ""
    header = "\n".join([*dialect.header(operations.types), *tables])
    parts = [header, *operations.functions.values(), *kernels, launcher]
    return "\n\n".join(filter(None, parts)) + "\n"


def _table(table: Buffer, operations: Operations, names: Names) -> str:
    # It shares a scope with the dialect's own functions, such as `step`, `min` and `y1`.
    name = names.of(table, f"{table.name}_table")
    items = ", ".join(literal(value, table.scalar) for value in table.table or ())
    return f"{operations.dialect.table} {operations.type(table.scalar)} {name}[] = {{{items}}};"


def print_single_launches(module: Module, cores: int) -> str:
    """For a host that follows the steps itself: a function that launches a kernel by number."""
    return "\n".join(_Launcher(module, cores).by_number())


def print_team_kernel(module: Module) -> str:
    """For a CPU's OpenCL: the kernel `lift_run`, whose work-items are the module's team.

    It takes each allocation, and then the team's numbers. It needs Clang's atomic built-ins.
    """
    return "\n".join(["", *_Team(module, "global ").lines(), ""])


class _Launcher:
    """The host's steps as one C function, which takes the address of each allocation."""

    _space = ""
    """The qualifier of a pointer to an allocation."""

    def __init__(self, module: Module, cores: int) -> None:
        self._module, self._cores = module, cores
        self._memory = {each: f"memory[{k}]" for k, each in enumerate(module.allocations)}
        self._threads = f"num_threads({cores})"
        if module.sizes:
            self._threads += f" if({self._read(module.inputs[-1], len(module.sizes) - 1)})"

    def lines(self) -> Iterator[str]:
        yield "void lift_run(void **memory) {"
        yield from self._block(self._module.steps)
        yield "}"

    def by_number(self) -> Iterator[str]:
        yield "void lift_launch(int kernel, void **memory) {"
        for number in range(len(self._module.kernels)):
            yield f"if (kernel == {number}) {{"
            yield from self._block((Launch(number),))
            yield "}"
        yield "}"

    def _block(self, steps: Steps) -> Iterator[str]:
        return (f"  {line}" for line in self._steps(steps))

    def _steps(self, steps: Steps) -> Iterator[str]:
        fault, signal = self._module.fault, self._module.signal
        for step in steps:
            match step:
                case Launch(number):
                    yield from self._launch(number)
                    continue
                case Repeat(count, body):
                    start = self._read(signal) if count is None else count
                    yield f"for (long left = {start}; left > 0; left--) {{"
                case While(prepare, body):
                    yield "for (;;) {"
                    yield from self._block(prepare)
                    yield f"  if (!{self._read(signal)}) break;"
                case Branch(then, body):
                    yield f"if ({self._read(signal)}) {{"
                    yield from self._block(then)
                    yield "} else {"
            yield from self._block(body)
            if fault:
                # After a fault kernels do nothing, so the signal would never change.
                yield f"  if ({self._read(fault)}) return;"
            yield "}"

    def _launch(self, number: int) -> Iterator[str]:
        if (workers := self._module.kernels[number].workers) == 1:
            yield self._call(number, "0")
        else:
            yield from self._share(number, workers)

    def _share(self, number: int, workers: int) -> Iterator[str]:
        yield f"#pragma omp parallel for schedule(dynamic) {self._threads}"
        yield f"for (long worker = 0; worker < {workers}; worker++)"
        yield f"  {self._call(number, 'worker')}"

    def _call(self, number: int, worker: str) -> str:
        kernel = self._module.kernels[number]
        args = [worker, *(self._memory[each] for each in self._module.arguments(kernel))]
        return f"{kernel.name}{'_worker' if self._space else ''}({', '.join(args)});"

    def _read(self, cell: Buffer | None, position: int = 0) -> str:
        assert cell is not None
        place = self._module.places[cell]
        pointer = f"({self._space}volatile long *){self._memory[place.allocation]}"
        return f"({pointer})[{place.offset // 8 + position}]"


class _Team(_Launcher):
    """The same steps, as the leader of a team follows them."""

    def __init__(self, module: Module, space: str = "") -> None:
        super().__init__(module, module.team)
        self._space = space

    def lines(self) -> Iterator[str]:
        memory = f"{self._space}void **memory"
        yield f"static void lift_work(long number, long worker, {memory}) {{"
        for number, kernel in enumerate(self._module.kernels):
            if kernel.workers > 1:
                yield f"  if (number == {number}) {self._call(number, 'worker')}"
        yield "}\n"
        yield team_functions(self._cores, self._space)
        yield f"static void lift_lead({self._space}long *team, {memory}) {{"
        yield from self._block(self._module.steps)
        yield "}\n"
        if self._space:
            names = [f"memory{k}" for k in range(len(self._memory))]
            params = [*(f"global void *{name}" for name in names), "global long *team"]
            yield f"kernel void lift_run({parameter_list(params)}) {{"
            yield f"  global void *memory[] = {{{', '.join(names)}}};"
        else:
            yield "void lift_run(void **memory) {"
            yield f"  _Alignas({ALIGNMENT}) long team[{team_numbers(self._cores)}] = {{0}};"
            yield f"  #pragma omp parallel {self._threads}"
        yield "  lift_join(team, memory);"
        yield "}"

    def _share(self, number: int, workers: int) -> Iterator[str]:
        yield f"lift_deal({number}, {workers}, team, memory);"
