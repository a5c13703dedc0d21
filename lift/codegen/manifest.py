"""What running a module needs besides its source, as JSON's data: all but the kernels' statements.

Only the compiler that wrote a manifest reads it, so it has no version.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lift.codegen.control import Branch, Launch, Repeat, Step, Steps, While
from lift.codegen.geometry import Geometry
from lift.codegen.kernels import Piece
from lift.codegen.loops import Buffer
from lift.codegen.module import Allocation, Kernel, Module, Place
from lift.codegen.origins import stages_by_kernel
from lift.ir.errors import Source, Span
from lift.ir.sizes import Atom, Operation, Size, Symbol, size
from lift.ir.types import SCALARS
from lift.ir.varying import Length


def manifest_of(module: Module, sources: Sequence[Source]) -> dict[str, Any]:
    """A check in one of `sources` refers to it by position, since its file may be renamed."""
    local = (buffer for kernel in module.kernels for buffer in kernel.local)
    buffers = {buffer: k for k, buffer in enumerate((*module.places, *local))}
    allocations = {allocation: k for k, allocation in enumerate(module.allocations)}

    def numbers(*chosen: Buffer | None) -> list[int]:
        return [buffers[buffer] for buffer in chosen if buffer in buffers]

    return {
        "buffers": [(b.name, b.scalar.name, written_length(b.length), b.space) for b in buffers],
        "allocations": [(each.bytes, each.is_pool) for each in allocations],
        "places": [(allocations[at.allocation], at.offset) for at in module.places.values()],
        "kernels": [
            (
                k.name,
                (k.groups, k.group_size),
                [numbers(*each) for each in (k.buffers, k.written, k.scratch, k.local)],
            )
            for k in module.kernels
        ],
        "origins": stages_by_kernel(module),
        "steps": _written_steps(module.steps),
        "external": [
            numbers(*each)
            for each in (module.inputs, module.outputs, [module.fault], [module.signal])
        ],
        "checks": [
            (written_length(n), span and _written_span(span, sources)) for n, span in module.checks
        ],
        "sizes": list(map(written_length, module.sizes)),
    }


def module_from(manifest: dict[str, Any], sources: Sequence[Source]) -> Module:
    """It can be launched, but not printed or analysed."""
    buffers = [
        Buffer.of(name, SCALARS[scalar], read_length(count), space)
        for name, scalar, count, space in manifest["buffers"]
    ]
    allocations = [Allocation(*each) for each in manifest["allocations"]]
    places = [Place(allocations[k], offset) for k, offset in manifest["places"]]

    def chosen(numbers: list[int]) -> tuple[Buffer, ...]:
        return tuple(buffers[k] for k in numbers)

    kernels = []
    for name, shape, (taken, *sets) in manifest["kernels"]:
        written, scratch, local = (frozenset(chosen(each)) for each in sets)
        geometry = Geometry(*map(tuple, shape))
        kernels.append(Kernel(name, Piece(()), geometry, chosen(taken), written, scratch, local))
    inputs, outputs, fault, signal = map(chosen, manifest["external"])
    return Module(
        tuple(kernels),
        _read_steps(manifest["steps"]),
        inputs,
        outputs,
        dict(zip(buffers, places, strict=False)),
        tuple(
            (read_length(n), span and _read_span(span, sources)) for n, span in manifest["checks"]
        ),
        next(iter(fault), None),
        next(iter(signal), None),
        origins=tuple(map(tuple, manifest["origins"])),
        sizes=tuple(size(read_length(each)) for each in manifest["sizes"]),
    )


def written_length(length: Length) -> Any:
    """A number, or a list of terms. A symbol is its name."""

    def written(atom: Atom) -> Any:
        if isinstance(atom, Symbol):
            return atom.name
        return atom.operator, written_length(atom.left), written_length(atom.right)

    if isinstance(length, int):
        return length
    return [(list(map(written, atoms)), factor) for atoms, factor in length.terms]


def read_length(written: Any) -> Length:
    """It is only good for finding its value."""

    def read(atom: Any) -> Atom:
        if isinstance(atom, str):
            return Symbol(atom)
        return Operation(atom[0], size(read_length(atom[1])), size(read_length(atom[2])))

    if isinstance(written, int):
        return written
    return Size(tuple((tuple(map(read, atoms)), factor) for atoms, factor in written))


def _written_steps(steps: Steps) -> list[Any]:
    def written(step: Step) -> Any:
        match step:
            case Launch(kernel):
                return kernel
            case Repeat(count, body):
                return "repeat", count, _written_steps(body)
            case While(first, second) | Branch(first, second):
                kind = "while" if isinstance(step, While) else "branch"
                return kind, _written_steps(first), _written_steps(second)

    return list(map(written, steps))


def _read_steps(steps: list[Any]) -> Steps:
    def read(step: Any) -> Step:
        match step:
            case ["repeat", count, body]:
                return Repeat(count, _read_steps(body))
            case [kind, first, second]:
                form = While if kind == "while" else Branch
                return form(_read_steps(first), _read_steps(second))
        return Launch(step)

    return tuple(map(read, steps))


def _written_span(span: Span, sources: Sequence[Source]) -> Any:
    source = span.source
    written = sources.index(source) if source in sources else (source.name, source.text)
    return written, span.start, span.end


def _read_span(span: Any, sources: Sequence[Source]) -> Span:
    source, start, end = span
    return Span(sources[source] if isinstance(source, int) else Source(*source), start, end)
