"""How a loop's state is updated: in place, where each element reads only its own old value."""

from __future__ import annotations

from lift.ir.nests import continues, loop_of
from lift.ir.patterns import GENERATE_PAR, GENERATES, MAP
from lift.ir.primitives import INDEX, indexed, is_call
from lift.ir.sizes import Size, size
from lift.ir.terms import Idx, Lam, Let, Term, Var, walk
from lift.ir.types import byte_size, has_array

_COPIED_BYTES = 256
"""A state this small may lie in registers, where a copy is free and a choice of side is not."""


def is_parallel(term: Term) -> bool:
    return any(is_call(node, GENERATE_PAR) for node in walk(term))


def alternates(function: Term) -> bool:
    """Whether a loop's steps should write two buffers in turn."""
    assert isinstance(function, Lam)
    state, step = function.params[0], function.body
    if continues(step, state):
        return alternates(step.children[2])
    if not has_array(step.type) or is_elementwise(step, state):
        return False
    return byte_size(step.type) > _COPIED_BYTES or is_parallel(step)


def is_elementwise(step: Term, state: Var, own: tuple[Size, ...] = ()) -> bool:
    if not has_array(step.type):
        return _reads_only(step, state, own)
    if isinstance(step, Let):
        apart = all(state not in value.free for _, value in step.bindings)
        return apart and is_elementwise(step.body, state, own)
    if is_call(step, *GENERATES):
        loop, body = loop_of(step)
        return is_elementwise(body, state, (*own, size(loop.index)))
    if is_call(step, MAP) and isinstance(function := step.args[0], Lam):
        maps_state = not own and step.args[1] is state and state not in function.free
        return maps_state and not has_array(function.type)
    return False


def _reads_only(term: Term, state: Var, own: tuple[Size, ...]) -> bool:
    if state not in term.free:
        return True
    array, indices = indexed(term)
    if is_call(term, INDEX) and array is state:
        return tuple(index.size for index in indices if isinstance(index, Idx)) == own
    return term is not state and all(_reads_only(child, state, own) for child in term.children)
