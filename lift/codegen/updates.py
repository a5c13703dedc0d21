"""How a loop's state is updated: in place, where each element reads only its own old value."""

from __future__ import annotations

from lift.ir.groups import has_local_loop
from lift.ir.nests import continues, loop_of
from lift.ir.patterns import FOLDS, GENERATES, LAUNCHES, MAP, STORES
from lift.ir.primitives import FIELD, INDEX, TUPLE, indexed, is_call, literal_value
from lift.ir.sizes import Size, size
from lift.ir.terms import Idx, Lam, Let, Term, Var, transform, walk
from lift.ir.types import byte_size, has_array
from lift.ir.varying import is_fixed

_COPIED_BYTES = 256
"""A state this small may lie in registers, where a copy is free and a choice of side is not."""


def is_parallel(term: Term) -> bool:
    return any(is_call(node, *LAUNCHES) for node in walk(term))


def alternates(function: Term) -> bool:
    """Whether a loop's steps should write two buffers in turn."""
    assert isinstance(function, Lam)
    state, step = function.params[0], function.body
    if continues(step, state):
        return alternates(step.children[2])
    if not has_array(step.type) or is_in_place(step, state):
        return False
    is_large = not is_fixed(step.type) or byte_size(step.type) > _COPIED_BYTES
    return is_large or is_parallel(step) or has_local_loop(step)


def is_in_place(step: Term, state: Var) -> bool:
    """Whether a step can overwrite its state as it goes.

    It may first take copies of the state, go on from it in an inner fold, and update the parts
    of a tuple one by one.
    """
    if isinstance(step, Let):
        is_apart = all(state not in x.free or _is_copy(x) for _, x in step.bindings)
        return is_apart and is_in_place(step.body, state)
    if is_call(step, *STORES):
        return is_in_place(step.args[-1], state)
    if is_call(step, TUPLE):
        parts = [own_part(part, state, k) for k, part in enumerate(step.args)]
        return all(state not in part.free and is_in_place(part, own) for part, own in parts)
    if continues(step, state) and isinstance(function := step.children[2], Lam):
        return is_in_place(function.body, function.params[0])
    return state not in step.free or not has_array(step.type) or _is_elementwise(step, state, ())


def own_part(part: Term, state: Var, position: int) -> tuple[Term, Var]:
    """A part of a step, with a variable in place of the same part of the state."""
    own = Var(state.name, part.type)

    def change(node: Term) -> Term | None:
        is_own = is_call(node, FIELD) and node.args[1] is state
        return own if is_own and literal_value(node.children[0]) == position else None

    return transform(part, change), own


def _is_copy(value: Term) -> bool:
    """Whether a bound value no longer depends on the memory that it was read from."""
    return is_call(value, *STORES) or not has_array(value.type)


def _is_elementwise(step: Term, state: Var, own: tuple[Size, ...]) -> bool:
    if not has_array(step.type):
        return _reads_only(step, state, own)
    if isinstance(step, Let):
        apart = all(state not in value.free for _, value in step.bindings)
        return apart and _is_elementwise(step.body, state, own)
    if is_call(step, *GENERATES):
        loop, body = loop_of(step)
        return _is_elementwise(body, state, (*own, size(loop.index)))
    if is_call(step, MAP) and isinstance(function := step.args[0], Lam):
        maps_state = not own and step.args[1] is state and state not in function.free
        return maps_state and not has_array(function.type)
    # A fold has a state of its own, so it has read all that it needs before it writes.
    return bool(own) and is_call(step, *FOLDS) and _reads_only(step, state, own)


def _reads_only(term: Term, state: Var, own: tuple[Size, ...]) -> bool:
    """Whether a term reads only within the state's element at these indices."""
    if state not in term.free:
        return True
    array, indices = indexed(term)
    if is_call(term, INDEX) and array is state:
        return tuple(i.size for i in indices[: len(own)] if isinstance(i, Idx)) == own
    return term is not state and all(_reads_only(child, state, own) for child in term.children)
