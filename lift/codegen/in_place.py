"""Which parts of a loop's state a step may overwrite, because nothing needs their old values."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache, partial

from lift.codegen.environment import before, is_same, part_of
from lift.codegen.loops import Buffer
from lift.codegen.views import View
from lift.ir import patterns as p
from lift.ir.groups import has_local_loop
from lift.ir.nests import continues, loop_of, peel
from lift.ir.primitives import FIELD, IN_RANGE, INDEX, TUPLE, indexed, is_call
from lift.ir.prover import compare, prove
from lift.ir.sizes import Symbol, size
from lift.ir.terms import Call, Idx, Lam, Let, Term, Var, size_of, transform, unlet, walk
from lift.ir.types import INT64, Array, Tuple, byte_size, has_array, shape_of
from lift.ir.varying import is_fixed, plain

_COPIED_BYTES = 256
"""A state this small may lie in registers, where a copy is free and a choice of side is not."""
_MAKERS = (*p.GENERATES, p.CONCAT, p.ITERATE, p.WHILE, *p.FOLDS)
"""The patterns whose value is a new array, and never a view of another."""


def earlier_fold(fold: Call) -> Call | None:
    """The fold from which a fold goes on, if both can update one state in place."""
    start = fold.args[1]
    if not is_call(start, *p.FOLDS):
        return None
    steps = [step for step in (fold.args[2], start.args[2]) if isinstance(step, Lam)]
    is_array = has_array(fold.type)
    return start if is_array and all(is_in_place(f.body, f.params[0]) for f in steps) else None


def first_state(fold: Call) -> Term:
    return first_state(earlier) if (earlier := earlier_fold(fold)) else fold.args[1]


def goes_on_from(step: Term, state: Var) -> bool:
    """Whether a step is one inner fold after another, which start from the state."""
    if is_call(step, *p.FOLDS) and (earlier := earlier_fold(step)):
        return state not in step.args[2].free and goes_on_from(earlier, state)
    return continues(step, state)


def is_parallel(term: Term) -> bool:
    return any(is_call(node, *p.LAUNCHES) for node in walk(term))


def alternates(function: Term) -> bool:
    """Whether a loop's steps should write two buffers in turn."""
    assert isinstance(function, Lam)
    state, step = function.params[0], function.body
    if goes_on_from(step, state):
        return alternates(step.children[2])
    if not has_array(step.type) or is_in_place(step, state):
        return False
    is_large = not is_fixed(step.type) or byte_size(step.type) > _COPIED_BYTES
    return is_large or is_parallel(step) or has_local_loop(step)


@lru_cache(maxsize=64)
def is_in_place(step: Term, state: Var) -> bool:
    """Whether a step can overwrite its state as it goes.

    It may first take copies of the state, go on from it in an inner fold, and update the parts
    of a tuple one by one.
    """
    if isinstance(step, Let):
        is_apart = all(state not in x.free or _is_copy(x) for _, x in step.bindings)
        return is_apart and is_in_place(step.body, state)
    if is_call(step, *p.STORES):
        return is_in_place(step.args[-1], state)
    if is_call(step, TUPLE):
        parts = [own_part(part, state, k) for k, part in enumerate(step.args)]
        return all(state not in part.free and is_in_place(part, own) for part, own in parts)
    if goes_on_from(step, state) and isinstance(function := step.children[2], Lam):
        return is_in_place(function.body, function.params[0])
    return state not in step.free or not has_array(step.type) or _is_elementwise(step, state)


def own_part(part: Term, state: Var, position: int) -> tuple[Term, Var]:
    """A part of a step, with a variable in place of the same part of the state."""
    own = Var(state.name, part.type)
    return _with_parts(part, state, {position: own}), own


def _with_parts(term: Term, state: Var, parts: Mapping[int, Var]) -> Term:
    """A term with variables in place of some parts of the state. An array is its only part."""

    def change(node: Term) -> Term | None:
        if is_call(node, FIELD) and node.args[1] is state:
            return parts.get(int(size_of(node.children[0])))
        return parts[0] if node is state and isinstance(state.type, Array) else None

    return transform(term, change)


def _is_copy(value: Term) -> bool:
    """Whether a bound value no longer depends on the memory that it was read from."""
    return is_call(value, *p.STORES) or not has_array(value.type)


def named_parts(step: Term) -> dict[Term, int]:
    """The position, in a step's result, of each array that the step binds to a name first."""
    bindings, result = unlet(step)
    parts = result.args if is_call(result, TUPLE) else (result,)
    return {
        var: parts.index(var)
        for var, value in bindings
        if var in parts and isinstance(var.type, Array) and not is_call(value, *p.STORES)
    }


def overwritten_parts(function: Term) -> dict[int, int]:
    """For some parts of a state with two sides: the old part over which the new one is written.

    That is the part itself, which then needs one buffer. But where a step keeps the old value of a
    part as another, as leapfrog integration does, it is that other, and the two trade places.
    """
    assert isinstance(function, Lam)
    state, step = function.params[0], function.body
    if goes_on_from(step, state):
        return overwritten_parts(step.children[2])
    bindings, result = unlet(step)
    if isinstance(result.type, Tuple) and not is_call(result, TUPLE):
        return {}
    results = result.args if is_call(result, TUPLE) else (result,)
    named, owns = named_parts(step), [Var(state.name, part.type) for part in results]
    apart = partial(_with_parts, state=state, parts=dict(enumerate(owns)))

    # What the step computes, in order, and the old parts that each view that it names still reads.
    parts = list(map(apart, results))
    writes: list[tuple[int | None, Term]] = []
    views: dict[Symbol, set[Symbol]] = {state: set(owns)}

    def viewed(term: Term) -> set[Symbol]:
        return {own for var in term.free for own in views.get(var, ())}

    for var, value in bindings:
        writes.append((named.get(var), value := apart(value)))
        if not (var in named or _is_copy(value) or is_call(peel(value)[1], *_MAKERS)):
            views[var] = viewed(value) | value.free
    writes += [(k, part) for k, part in enumerate(parts) if k not in named.values()]

    overwritten: dict[int, int] = {}
    for position, (k, value) in enumerate(writes):
        if k is None or not isinstance(value.type, Array) or k in overwritten.values():
            continue
        later = [term for _, term in writes[position + 1 :]]
        keepers = [j for j, part in enumerate(parts) if part is owns[k] and j != k]
        if value in owns and value is not owns[k] and not keepers:
            continue
        for j in keepers or [k]:
            own = owns[j]
            is_needed = own in viewed(value) or any(own in t.free | viewed(t) for t in later)
            is_safe = value is own or (not is_needed and _is_elementwise(value, own))
            if is_safe and j not in (*overwritten, *overwritten.values()):
                overwritten[k] = j
                break
    return overwritten


def _is_elementwise(step: Term, state: Var) -> bool:
    """Whether each element of an array reads only the element of the state that it replaces."""
    lengths = [plain(length) for length in shape_of(state.type)[0]]
    whole = View.dense(Buffer(state.name, INT64, 0), INT64, lengths)

    def is_written_at(term: Term, place: View) -> bool:
        if state not in term.free:
            return True
        if not has_array(term.type):
            return reads_only(term, place)
        if isinstance(term, Let):
            apart = all(state not in value.free for _, value in term.bindings)
            return apart and is_written_at(term.body, place)
        if (peeled := peel(term))[0]:
            return is_written_at(peeled[1], before(*peeled, place))
        if is_call(term, *p.GENERATES):
            loop, body = loop_of(term)
            return is_written_at(body, place.at(size(loop.index)))
        if is_call(term, p.CONCAT):
            left, right = map(p.length_of, term.args)
            places = part_of(place, size(0), left), part_of(place, left, right)
            return all(map(is_written_at, term.args, places))
        if is_call(term, p.MAP) and isinstance(function := term.args[0], Lam):
            maps_state = place is whole and term.args[1] is state and state not in function.free
            return maps_state and not has_array(function.type)
        # A fold has a state of its own, so it has read all that it needs before it writes.
        return place is not whole and is_call(term, *p.FOLDS) and reads_only(term, place)

    def reads_only(term: Term, place: View) -> bool:
        if state not in term.free:
            return True
        array, indices = indexed(term)
        if not (is_call(term, INDEX) and array is state):
            return term is not state and all(reads_only(child, place) for child in term.children)
        rank = len(whole.axes) - len(place.axes)
        outer = [index.size for index in indices[: max(rank, 0)] if isinstance(index, Idx)]
        if len(outer) != rank or not all(reads_only(index, place) for index in indices):
            return False
        if is_same(read := whole.at(*outer), place):
            return True
        # The copies in a last tile may read a new value. They are dropped, so that does no harm
        # unless it can fail a check or keep a loop going.
        if not place.guards or place.axes or any(map(_depends_on_data, walk(step))):
            return False
        return prove(compare(read.offset, "==", place.offset), place.guards)

    return is_written_at(step, whole)


def _depends_on_data(term: Term) -> bool:
    """Whether data can decide that a term fails, or how long it takes."""
    return is_call(term, IN_RANGE, p.WHILE, p.ITERATE) or (
        isinstance(term, Call) and term.op.definition is not None
    )
