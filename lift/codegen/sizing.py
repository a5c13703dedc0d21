"""A module whose sizes vary, as the runtime needs it for one call: the same kernels and places."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from lift.codegen.kernels import Piece
from lift.codegen.module import Allocation, Module, Place
from lift.ir.varying import Length


def sized(module: Module, value: Callable[[Length], int]) -> Module:
    """Like a module from the cache, it can be launched, but not printed or analysed."""
    # A length is negative only where a requirement has failed, or the array is never made.
    buffers = {
        old: replace(old, count=max(0, value(old.length)), varying=None) for old in module.places
    }
    kernels = tuple(
        replace(
            kernel,
            piece=Piece(()),
            buffers=tuple(buffers[each] for each in kernel.buffers),
            written=frozenset(buffers.get(each, each) for each in kernel.written),
            scratch=frozenset(buffers[each] for each in kernel.scratch),
        )
        for kernel in module.kernels
    )
    allocations = {a: a if a.is_pool else Allocation(0) for a in module.allocations}
    places = {
        buffers[old]: Place(allocations[place.allocation], place.offset)
        for old, place in module.places.items()
    }
    needs = [(buffer, buffer.bytes) for buffer in places]
    needs += [(buffer, kernel.bytes_of(buffer)) for kernel in kernels for buffer in kernel.scratch]
    for buffer, count in needs:
        allocation = places[buffer].allocation
        allocation.bytes = max(allocation.bytes, count)
    return Module(
        kernels,
        module.steps,
        tuple(buffers[each] for each in module.inputs),
        tuple(buffers[each] for each in module.outputs),
        places,
        tuple((value(length), span) for length, span in module.checks),
        module.fault and buffers[module.fault],
        module.signal and buffers[module.signal],
    )
