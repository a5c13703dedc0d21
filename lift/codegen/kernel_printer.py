"""One kernel as source text: its parameters, statements and expressions."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby

import numpy as np

from lift.codegen import loops as ir
from lift.codegen.loops import Buffer, Expr
from lift.codegen.module import ALIGNMENT, Kernel, Module
from lift.codegen.names import Names
from lift.codegen.operations import Operations, integer_literal
from lift.codegen.polling import polls_in
from lift.ir.scalars import INDEX_OPERATORS
from lift.ir.sizes import Operation, Size, Symbol, show, size
from lift.ir.types import BOOL, FLOAT64, INT64, Scalar

_WIDTH = 88
_INDEX_OPERATIONS = {symbol: op.name for op, symbol in INDEX_OPERATORS.items()}


def literal(value: float, scalar: Scalar) -> str:
    if not scalar.is_float:
        return str(int(value)) if scalar == BOOL else integer_literal(int(value), scalar)
    if not math.isfinite(value):
        text = "NAN" if math.isnan(value) else "INFINITY"
        text = f"(double){text}" if scalar == FLOAT64 else text
    else:
        text = repr(abs(value)) if scalar == FLOAT64 else f"{np.float32(abs(value))!s}f"
    return f"(-{text})" if math.copysign(1, value) < 0 else text


def _bare(text: str) -> str:
    """An expression without the parentheses around the whole of it."""
    depth = 0
    for position, character in enumerate(text):
        depth += (character == "(") - (character == ")")
        if depth == 0:
            return text[1:-1] if 0 < position == len(text) - 1 else text
    return text


class KernelPrinter:
    _own_number = "worker"
    """What the code calls the number of the worker that runs it."""

    def __init__(
        self, module: Module, kernel: Kernel, operations: Operations, names: Names
    ) -> None:
        self._module = module
        self._kernel = kernel
        self._operations = operations
        self._dialect = operations.dialect
        self._names = names
        names.of(self, self._own_number)
        self._lines: list[str] = []
        self._subroutines: list[str] = []
        self._depth = 1
        self._widths: set[int] = set()
        self._global = frozenset(kernel.buffers)
        self._own, statements = kernel.piece.buffers - self._global, kernel.piece.statements
        self._can_stop = module.fault is not None and self._runs_on_cpu()
        self._polls = polls_in(statements, bool(module.sizes)) if self._can_stop else {}

    def text(self) -> str:
        kernel, module = self._kernel, self._module
        params: dict[object, str] = {}
        for buffer in kernel.buffers:
            place, name = module.places[buffer], self._name(buffer)
            pointer = self._pointer(buffer, self._operations.type(buffer.scalar))
            start = name
            if place.allocation.is_pool:
                params[place.allocation] = f"{self._dialect.memory}char *pool"
                start = f"({pointer})(pool + {place.offset})"
                self._line(f"{pointer}{name} = {start};")
            else:
                restrict = f"{self._dialect.restrict} " * self._is_restricted(buffer)
                params[place.allocation] = f"{pointer}{restrict}{name}"
            if buffer in kernel.scratch:
                self._line(f"{name} += {self._copy_number(buffer)} * {self._stride(buffer)};")
        self._prologue()
        self._block(kernel.piece.statements)
        whole = self._whole(list(params.values()), "\n".join(self._lines))
        return "\n\n".join([*self._subroutines, whole])

    def _stride(self, buffer: Buffer) -> str:
        if isinstance(stride := buffer.stride, int):
            return str(stride)
        return f"{self._name(self._module.inputs[-1])}[{self._module.sizes.index(stride)}]"

    # What a GPU does otherwise

    def _whole(self, params: Sequence[str], body: str) -> str:
        return self._dialect.kernel(self._kernel.name, params, body, self._widths)

    def _runs_on_cpu(self) -> bool:
        return True

    def _is_restricted(self, buffer: Buffer) -> bool:
        return True

    def _copy_number(self, buffer: Buffer) -> str:
        """Which copy of a scratch buffer is this worker's."""
        return "worker"

    def _prologue(self) -> None:
        if self._module.fault:
            self._statement(_POLL)

    def _index_type(self, value: Size) -> Scalar:
        return INT64

    def _array(self, buffer: Buffer) -> str:
        array = f"{self._name(buffer)}[{max(1, buffer.count)}]"
        alignment = f"__attribute__((aligned({ALIGNMENT // 2})))"
        return f"{self._operations.type(buffer.scalar)} {array} {alignment}"

    def _report(self, fault: str, number: int, index: str) -> str:
        return f"{fault}[0] = {number}; {fault}[1] = {index}; return;"

    # Statements

    def _declared(self, symbol: Symbol) -> str:
        return self._operations.type(self._index_type(size(symbol)))

    def _name(self, thing: Buffer | Symbol | ir.Variable) -> str:
        return self._names.of(thing, thing.name)

    def _line(self, text: str) -> None:
        self._lines.append("  " * self._depth + text)

    @contextmanager
    def _inside(self, heads: Sequence[str]) -> Iterator[None]:
        for head in heads:
            self._line(f"{head} {{".lstrip())
            self._depth += 1
        yield
        for _ in heads:
            self._depth -= 1
            self._line("}")

    def _nested(self, head: str, body: ir.Block) -> None:
        with self._inside([head]):
            self._block(body)

    def _block(self, statements: ir.Block) -> None:
        for type, run in groupby(statements, self._unset_type):
            if type is None:
                for statement in run:
                    self._statement(statement)
                continue
            names = ", ".join(self._name(s.variable) for s in run if isinstance(s, ir.Declare))
            for line in textwrap.wrap(f"{type} {names};", _WIDTH, subsequent_indent="  "):
                self._line(line)

    def _unset_type(self, statement: ir.Statement) -> str | None:
        """The type of a declaration with no value, which its like neighbours then share."""
        if isinstance(statement, ir.Declare) and statement.value is None:
            return self._type(statement.variable)
        return None

    def _statement(self, statement: ir.Statement) -> None:
        match statement:
            case ir.Declare(variable, Expr() as value):
                self._line(f"{self._type(variable)} {self._name(variable)} = {self._value(value)};")
            case ir.Assign(variable, value):
                self._line(f"{self._name(variable)} = {self._value(value)};")
            case ir.DefineIndex(symbol, value):
                self._line(
                    f"const {self._declared(symbol)} {self._name(symbol)} = {self._value(value)};"
                )
            case ir.Allocate(buffer) if buffer in self._own:
                self._line(f"{self._array(buffer)};")
            case ir.Store(buffer, offset, value):
                self._line(f"{self._place(buffer, offset, value.lanes)} = {self._value(value)};")
            case ir.For():
                self._for(statement)
            case ir.While(prepare, test, body):
                stop = ir.If(ir.Op("!", (test,), BOOL), (_BREAK,))
                poll = (_POLL,) if statement in self._polls else ()
                self._nested("for (;;)", (*prepare, stop, *poll, *body))
            case ir.If(test, then, otherwise):
                self._nested(f"if ({self._value(test)})", then)
                if otherwise:
                    self._lines.pop()
                    self._nested("} else", otherwise)
            case ir.Check(index, _, _, limit):
                assert self._module.fault is not None
                fault, at = self._name(self._module.fault), self._expr(index)
                number = self._module.checks.index(statement.site) + 1
                report = self._report(fault, number, at)
                self._line(f"if ({at} < 0 || {at} >= {self._expr(limit)}) {{ {report} }}")
            case ir.Subroutine():
                self._call(statement)
            case _ if statement is _BREAK:
                self._line("break;")
            case _ if statement is _POLL:
                assert self._module.fault is not None
                self._line(f"if ({self._name(self._module.fault)}[0]) return;")

    def _call(self, subroutine: ir.Subroutine) -> None:
        params = {}
        for each in subroutine.parameters:
            if isinstance(each, Buffer):
                type = self._pointer(each, self._operations.type(each.scalar))
            else:
                type = f"{self._declared(each) if isinstance(each, Symbol) else self._type(each)} "
            params[self._name(each)] = type + self._name(each)
        outer, self._lines, self._depth = (self._lines, self._depth), [], 1
        self._block(subroutine.body)
        name, body = f"{self._kernel.name}_part{len(self._subroutines)}", "\n".join(self._lines)
        text = self._dialect.subroutine(name, list(params.values()), body, self._widths)
        self._subroutines.append(text)
        self._lines, self._depth = outer
        self._line(f"{name}({', '.join(params)});")

    def _for(self, loop: ir.For) -> None:
        name, start, stop = self._name(loop.symbol), "0", self._expr(loop.stop)
        workers = self._kernel.workers
        if loop.parallel and stop == str(workers):
            self._line(f"const long {name} = worker;")
            self._block(loop.body)
            return
        if loop.parallel:
            start, stop = f"worker * {stop} / {workers}", f"(worker + 1) * {stop} / {workers}"
        type, strip = self._declared(loop.symbol), self._polls.get(loop, 0)
        head = f"for ({type} {name} = {start}; {name} < {stop};"
        if strip <= 1:
            self._nested(f"{head} {name}++)", (_POLL,) * strip + loop.body)
            return
        end = self._names.of(loop, "end")
        last = f"{stop} - {name} < {strip} ? {stop} : {name} + {strip}"
        with self._inside([f"{head})"]):
            self._statement(_POLL)
            self._nested(f"for (const {type} {end} = {last}; {name} < {end}; {name}++)", loop.body)

    # Expressions

    def _type(self, value: Expr) -> str:
        if value.lanes > 1:
            self._widths.add(value.lanes * value.type.bits)
        return self._operations.type(value.type, value.lanes)

    def _pointer(self, buffer: Buffer, type: str) -> str:
        if buffer.table is not None:
            return f"{self._dialect.table.split()[-1]} {type} *"
        memory = self._dialect.memory if buffer in self._global else ""
        if buffer is self._module.fault and self._can_stop:
            return f"{memory}volatile {type} *"
        return f"{memory}{'' if buffer in self._kernel.written else 'const '}{type} *"

    def _place(self, buffer: Buffer, offset: Size, lanes: int) -> str:
        element = f"{self._name(buffer)}[{self._index(offset)}]"
        if lanes == 1:
            return element
        unaligned = f"{self._operations.type(buffer.scalar, lanes)}u"
        return f"*({self._pointer(buffer, unaligned)})&{element}"

    def _index(self, value: Size) -> str:
        atom = value.atom
        if not isinstance(atom, Operation):
            return show(value, self._name)
        left, right = (self._expr(ir.Index(side)) for side in (atom.left, atom.right))
        if atom.operator in "/%" and atom.left.interval[0] >= 0 < atom.right.interval[0]:
            return f"{left} {atom.operator} {right}"
        name = _INDEX_OPERATIONS[atom.operator]
        type = max(map(self._index_type, (atom.left, atom.right)), key=lambda each: each.bits)
        return self._operations.apply(name, [_bare(left), _bare(right)], [type] * 2, type, 1)

    def _value(self, value: Expr) -> str:
        return _bare(self._expr(value))

    def _expr(self, value: Expr) -> str:
        self._type(value)
        match value:
            case ir.Variable():
                return self._name(value)
            case ir.Constant(number, type):
                return literal(number, type)
            case ir.Index(position):
                text = self._index(position)
                return text if text.replace("_", "").isalnum() else f"({text})"
            case ir.Load(buffer, offset, _, lanes):
                place = self._place(buffer, offset, lanes)
                return f"({place})" if lanes > 1 else place
        assert isinstance(value, ir.Op)
        args, types = [self._expr(arg) for arg in value.args], [arg.type for arg in value.args]
        if value.name == "any":
            return self._operations.any(args[0], value.args[0].lanes)
        if value.format:
            return self._operations.recode(value.name, args[0], value.format, value.lanes)
        return self._operations.apply(value.name, args, types, value.type, value.lanes)


_BREAK, _POLL = ir.Statement(), ir.Statement()
