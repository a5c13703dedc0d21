"""Terms to the loop IR, by destination passing. It decides nothing: each loop is as it is written.

`value` gives a term's value, and `write` puts it at a destination.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

from lift.analysis.accesses import has_fallback, has_fold
from lift.analysis.cost import arithmetic
from lift.analysis.locality import MOST_INTERLEAVED
from lift.codegen import loops as ir
from lift.codegen.emitter import any_of
from lift.codegen.environment import Value, before, part_of
from lift.codegen.grids import Grids
from lift.codegen.in_place import is_parallel
from lift.codegen.loops import Buffer, Expr, stored_as
from lift.codegen.states import States
from lift.codegen.views import View
from lift.ir import patterns as p
from lift.ir.activity import doing
from lift.ir.bounds import check_indices
from lift.ir.nests import Nest, check_loops, loop_of, peel, wrap
from lift.ir.primitives import (
    ARRAY,
    FIELD,
    IF,
    IN_RANGE,
    INDEX,
    TUPLE,
    Primitive,
    element,
    is_call,
    literal_value,
)
from lift.ir.scalars import CASTS, COMPARISONS, NOT
from lift.ir.sizes import Size, maximum, minimum, size
from lift.ir.terms import Call, Function, Idx, Let, Lit, Term, Var, size_of, unlet, walk
from lift.ir.types import (
    BOOL,
    FLOAT32,
    FLOAT64,
    FloatFormat,
    Scalar,
    Tuple,
    Type,
    assemble,
    flatten,
    has_array,
    leaves,
    map_leaves,
)
from lift.ir.varying import Length, open_leaves, plain, product

_JUMP = 12
"""A branch of more operations than this costs more than testing whether any lane takes it."""
_MAX_OFFSET_WEIGHT = 120
"""Past this, a stack of views is copied, so that the code grows linearly with the program."""


@dataclass(frozen=True)
class Lowered:
    inputs: tuple[Buffer, ...]
    """One for each leaf of each parameter."""
    outputs: tuple[Buffer, ...]
    body: ir.Block
    stages: tuple[tuple[str, ir.Block], ...]
    """The body again, in a part for each stage."""


def lower(function: Function, on_gpu: bool = False) -> Lowered:
    lowering = _Lowering(on_gpu, dict(function.varying))
    inputs = [lowering.external(param.name, param.type) for param in function.params]
    for param, views in zip(function.params, inputs, strict=True):
        lowering.values[param] = views
    outputs = lowering.external("result", function.body.type)
    check_loops(body := check_indices(function.body))
    with lowering._on_host(is_parallel(body)):
        stages = tuple(lowering.program(body, outputs))
    buffers = [tuple(view.buffer for view in flatten(views)) for views in (tuple(inputs), outputs)]
    return Lowered(buffers[0], buffers[1], tuple(lowering.statements), stages)


class _Lowering(States, Grids):
    def external(self, name: str, type: Type) -> Value:
        parts = [(Buffer.of(name, stored_as(t), product(s)), t, s) for s, t in open_leaves(type)]
        return assemble(type, [View.dense(*part) for part in parts])

    def program(self, body: Term, outputs: Value) -> Iterator[tuple[str, ir.Block]]:
        """Each stage's statements. One that is a result is written straight to its output."""
        bindings, result = unlet(body)
        placement: dict[Term, Value] = {}
        fields: dict[Term, list[Value]] = {}

        def claim(term: Term, destination: Value) -> None:
            if is_call(term, TUPLE):
                for part, each in zip(term.args, destination, strict=True):
                    claim(part, each)
            elif all(view.scalar == view.scalar.computed for view in flatten(destination)):
                placement.setdefault(term, destination)
                if is_call(term, FIELD) and isinstance(whole := term.args[1].type, Tuple):
                    parts = fields.setdefault(term.args[1], [None] * len(whole.items))
                    parts[int(size_of(term.args[0]))] = destination
                    if None not in parts:
                        placement[term.args[1]] = tuple(parts)

        claim(result, outputs)
        last = result.name if isinstance(result, Var) else "result"
        if bindings and bindings[-1][0] is result and _is_one_group(bindings[-1][1]):
            result = bindings[-1][1].children[0]
            bindings = bindings[:-1]
            outputs = map_leaves(lambda view: view.remap(0, [1], lambda _: []), outputs)
        for number, (var, value) in enumerate(bindings, 1):
            doing(f"generating code for stage {number} of {len(bindings)}")
            start = len(self.statements)
            if var in placement and all(view.axes for view in flatten(placement[var])):
                self.write(value, placement[var])
                self.values[var] = placement[var]
            else:
                self._bind(var, value)
            yield var.name, tuple(self.statements[start:])
        start = len(self.statements)
        self.write(result, outputs)
        yield last, tuple(self.statements[start:])

    # Values

    def value(self, term: Term, name: str = "t") -> Value:
        match term:
            case Var():
                return self._loaded(self.values[term])
            case Idx():
                return self.index_value(self._size(term))
            case Lit(value, Scalar() as type):
                return ir.Constant(value, type.computed)
            case Let(bindings, body):
                for binding in bindings:
                    self._bind(*binding)
                return self.value(body, name)
        assert isinstance(term, Call)
        if term.op.definition:
            return self.value(self._enter(term.op.definition, *map(self.value, term.args)), name)
        if term.op.meaning:
            return self._operation(term)
        if term.op in p.STORES and not has_array(term.type):
            return self.value(term.args[-1], name)
        if term.op in _VALUES:
            return _VALUES[term.op](self, term, name)
        if p.view_of(term) and not is_call(peel(term)[1], *p.GENERATES):
            return self._view(term, name)
        return self._stored(term, name)

    def _operation(self, term: Call) -> Expr:
        assert isinstance(term.type, Scalar)
        args, type = [self.value(arg) for arg in term.args], term.type
        if term.op not in CASTS.values():
            return self.arithmetic(term.op.name, args, type.computed)
        if not isinstance(type, FloatFormat) or type == type.computed:
            return self.cast(args[0], type)
        twice = args[0].type == FLOAT64 and type.is_numpys
        result = self.op("shorten", args, FLOAT32) if twice else self.cast(args[0], FLOAT32)
        return self.decoded(self.encoded(result, type), type)

    def _view(self, term: Call, name: str) -> Value:
        assert term.op.view is not None
        rank, source = term.op.view
        shape = open_leaves(term.type)[0][0][:rank]
        views = map_leaves(
            lambda view: view.remap(0, shape, lambda *indices: source(term.args, indices)),
            self.value(term.args[-1], name),
        )
        if all(view.offset.weight <= _MAX_OFFSET_WEIGHT for view in flatten(views)):
            return views
        self._copy(views, copy := self._allocate(name, term.type))
        return copy

    def _element(self, term: Call, name: str) -> Value:
        if "group" in self.grids and p.length_of(term.args[0]) == size(0):
            # A group goes on after a bad index, and here not even index 0 is safe.
            return self._loaded(_zeros(term.type))
        return self._loaded(self._at(self.value(term.args[0], name), self._size(term.args[1])))

    def _table(self, term: Call, name: str) -> Value:
        items: list[Term] = [term]
        while items and all(is_call(item, ARRAY) for item in items):
            items = [child for item in items for child in item.children]
        numbers = tuple(map(literal_value, items))
        if None in numbers:
            return self._stored(term, name)
        ((shape, scalar),) = leaves(term.type)
        buffer = Buffer(name, stored_as(scalar.computed), len(numbers), numbers)
        return View.dense(buffer, scalar.computed, shape)

    def _bins(self, term: Call, name: str) -> Value:
        if self._shares_bins(term):
            return self._atomic_bins(term)
        return self._reduce_by_index(term, name)

    # An `if` is a branch where all lanes agree, and otherwise a choice between both values.

    def _choice(self, term: Call, name: str) -> Value:
        test = self.value(term.args[0])
        if test.lanes == 1 and not all(map(_is_free, term.args[1:])):
            result = self._allocate(name, term.type, self._lanes_of(term))
            self._branch(test, term, result)
            return result
        test = self.bind(test, "test")
        if test.lanes == 1:
            return self._select(test, self.value(term.args[1]), self.value(term.args[2]))
        yes = self._masked(test, term, term.args[1])
        no = self._masked(self.op("!", [test], BOOL), term, term.args[2])
        return self._select(test, yes, no)

    def _masked(self, test: Expr, choice: Call, branch: Term) -> Value:
        """A branch's value, in the lanes where a test holds."""
        mask = self.active(test)
        with self.only(mask):
            if not (_needs_a_lane(branch) or _is_worth_skipping(choice.args[0], branch)):
                return self.value(branch)
            result = self._allocate("taken", branch.type, self.width)
            self._copy(map_leaves(lambda part: ir.Constant(0, part.type), result), result)
            with self.block() as taken:
                self.write(branch, result)
        self.emit(ir.If(any_of(mask), tuple(taken)))
        return result

    def _branch(self, test: Expr, term: Call, destination: Value) -> None:
        blocks = []
        for branch in term.args[1:]:
            with self.block() as statements:
                self.write(branch, destination)
            blocks.append(tuple(statements))
        self.emit(ir.If(test, blocks[0], blocks[1], has_fallback(term)))

    # Destinations

    def write(self, term: Term, destination: Value) -> None:
        bindings, term = unlet(term)
        for binding in bindings:
            self._bind(*binding)
        if not (isinstance(term, Call) and has_array(term.type)):
            self._copy(self.value(term), destination)
        elif all(0 in shape for shape, _ in open_leaves(term.type)):
            return
        elif term.op.definition:
            self.write(self._enter(term.op.definition, *map(self.value, term.args)), destination)
        elif (peeled := peel(term))[0]:
            self.write(peeled[1], before(*peeled, destination))
        elif term.op in _WRITERS and (term.op is not p.PAD or not p.view_of(term)):
            _WRITERS[term.op](self, term, destination)
        else:
            self._copy(self.value(term), destination)

    def _write_generate(self, term: Call, destination: Value) -> None:
        count = self._size(term.args[0])
        if term.op is p.GENERATE and not self.on_gpu and has_fold(term):
            count = reduce(maximum, (_kept(count, view) for view in flatten(destination)))
        for index in self._iterations(term, count):
            self.write(self._enter(term.args[1], index), self._at(destination, index))

    def _write_vector(self, term: Call, destination: Value) -> None:
        if self.on_gpu:
            self._write_generate(term, destination)
            return
        loop, _ = loop_of(term)
        with self.lanes(loop.name, loop.extent) as lane:
            self.write(self._enter(term.args[1], lane), self._at(destination, lane))

    def _write_parallel(self, term: Call, destination: Value) -> None:
        if term.op is p.GENERATE_LOCAL and not self.on_gpu:
            self._write_generate(term, destination)
            return
        nest = Nest.of(term, [term.op])
        destination = before(nest.layouts, replace(nest, layouts=()).term(), destination)
        if self.on_gpu:
            with self._grid(nest.loops) as indices:
                self.write(nest.body, self._at(destination, *indices))
            return
        extents = [plain(loop.index.extent or 0) for loop in nest.loops]
        name = nest.loops[0].name if len(extents) == 1 else "task"
        with self.loop(name, size(product(extents)), parallel=True) as task:
            for k, loop in enumerate(nest.loops):
                digits = task // product(extents[k + 1 :])
                # Ranges show that the first digit needs no `%` only if its extent is a number.
                is_whole = k == 0 and not isinstance(extents[k], int)
                index = self.hoist(digits if is_whole else digits % extents[k], loop.name)
                self._indices[loop.index], destination = index, self._at(destination, index)
            self.write(nest.body, destination)

    def _write_fold(self, term: Call, destination: Value) -> None:
        """An array of accumulators is read by the loops that set it, so it can be in registers."""
        init, state = term.args[1], Var("acc", term.type)
        start = Nest.of(init.args[-1] if is_call(init, *p.STORES) else init)
        self.values[state] = self._fold(term, "acc")
        loops = () if start.layouts else start.loops
        self.write(wrap(loops, element(state, *(size(loop.index) for loop in loops))), destination)

    def _write_map(self, term: Call, destination: Value) -> None:
        elements = self.value(term.args[1])
        with self.loop("i", p.length_of(term)) as i:
            self.write(self._enter(term.args[0], self._at(elements, i)), self._at(destination, i))

    def _write_parts(self, term: Call, destination: Value) -> None:
        items = list(_items(term, destination)) if self.lane else []
        if 1 < len(items) <= MOST_INTERLEAVED and all(isinstance(x.type, Scalar) for x, _ in items):
            self.store_items([view for _, view in items], [self.value(item) for item, _ in items])
            return
        for k, part in enumerate(term.args):
            self.write(part, self._at(destination, size(k)) if term.op is ARRAY else destination[k])

    def _write_concat(self, term: Call, destination: Value) -> None:
        first, second = term.args
        self.write(first, part_of(destination, size(0), p.length_of(first)))
        self.write(second, part_of(destination, p.length_of(first), p.length_of(second)))

    def _write_padded(self, term: Call, destination: Value) -> None:
        (left, right), length = map(size_of, term.args[:2]), p.length_of(term.args[3])
        fill = self.value(term.args[2])
        for start, count in ((size(0), left), (left + length, right)):
            map_leaves(self._fill, fill, part_of(destination, start, count))
        self.write(term.args[3], part_of(destination, left, length))

    def _fill(self, value: Expr | View, target: View) -> None:
        if len(target.axes) == len(getattr(value, "axes", ())):
            self._copy(value, target)
            return
        with self.loop("i", size(target.shape[0])) as i:
            self._fill(value, target.at(i))


def _kept(count: Size, view: View) -> Size:
    """How many of a destination's rows no `Take` drops whole. The others needn't be computed."""
    row, *inner = view.axes
    whole = (guard for guard in view.guards if guard.left.symbols.isdisjoint(inner))
    ends = (g.right - g.left + size(row) for g in whole if g.left.stride(row) == size(1))
    return reduce(minimum, ends, count)


def _is_one_group(term: Term) -> bool:
    """Whether a term is `GenerateGroup(1, f)[0]`, which that group can write where it is wanted."""
    array = term.args[0] if is_call(term, INDEX) else term
    return array is not term and is_call(array, p.GENERATE_GROUP) and p.length_of(array) == size(1)


def _items(term: Term, destination: Value) -> Iterator[tuple[Term, Value]]:
    """The items of nested array literals, and where each goes."""
    if not (is_call(term, ARRAY) and isinstance(destination, View)):
        yield term, destination
        return
    for k, item in enumerate(term.args):
        yield from _items(item, destination.at(size(k)))


def _zeros(type: Type) -> Value:
    def view(shape: Sequence[Length], scalar: Scalar) -> View:
        zero = Buffer("zero", stored_as(scalar), 1, (0,))
        return View.dense(zero, scalar, ()).remap(0, shape, lambda *_: [])

    return assemble(type, [view(shape, scalar.computed) for shape, scalar in open_leaves(type)])


_VALUES: dict[Primitive, Callable[[_Lowering, Call, str], Value]] = {
    TUPLE: lambda self, term, name: tuple([self.value(arg, name) for arg in term.args]),
    p.ZIP: lambda self, term, name: tuple([self.value(arg, name) for arg in term.args]),
    p.UNZIP: lambda self, term, name: self.value(term.args[0], name),
    FIELD: lambda self, term, name: self.value(term.args[1], name)[int(size_of(term.args[0]))],
    IN_RANGE: lambda self, term, name: self.index_value(self._checked(term, name)),
    INDEX: _Lowering._element,
    ARRAY: _Lowering._table,
    IF: _Lowering._choice,
    p.REDUCE: _Lowering._reduce,
    p.ITERATE: _Lowering._iterate,
    p.WHILE: _Lowering._while,
    p.REDUCE_BY_INDEX: _Lowering._bins,
    **dict.fromkeys(p.FOLDS, _Lowering._fold),
}

_WRITERS: dict[Primitive, Callable[[_Lowering, Call, Value], Any]] = {
    p.GENERATE: _Lowering._write_generate,
    p.GENERATE_UNROLL: _Lowering._write_generate,
    p.GENERATE_VEC: _Lowering._write_vector,
    **dict.fromkeys((*p.LAUNCHES, p.GENERATE_LOCAL), _Lowering._write_parallel),
    p.MAP: _Lowering._write_map,
    p.CONCAT: _Lowering._write_concat,
    p.PAD: _Lowering._write_padded,
    p.ITERATE: _Lowering._write_iterate,
    p.SWEEP: _Lowering._write_sweep,
    p.SCAN: lambda self, term, to: self._reduce(term, "acc", to),
    IF: lambda self, term, to: self._branch(self.value(term.args[0]), term, to),
    **dict.fromkeys(p.FOLDS, _Lowering._write_fold),
    **dict.fromkeys((TUPLE, p.ZIP, ARRAY), _Lowering._write_parts),
    **dict.fromkeys((*p.STORES, p.UNZIP), lambda self, term, to: self.write(term.args[-1], to)),
}


def _is_free(branch: Term) -> bool:
    """Whether a branch only gathers or compares scalars at hand, so that a jump would cost more."""
    parts = list(walk(branch))
    calls = (part for part in parts if isinstance(part, Call | Let))
    is_plain = all(is_call(call, TUPLE, FIELD, NOT, *COMPARISONS.values()) for call in calls)
    return is_plain and not any(has_array(part.type) for part in parts)


def _needs_a_lane(branch: Term) -> bool:
    """Whether a branch must be left out when no lane takes it.

    A check or a loop that all lanes share is then just what scalar code would run, and a call of
    the maths library costs far more than the test.
    """
    calls = (node for node in walk(branch) if isinstance(node, Call))
    return any(call.op.is_elementary or _may_not_end(call) for call in calls)


def _is_worth_skipping(test: Term, branch: Term) -> bool:
    """A test of the indices holds for long runs, so a processor predicts a jump past its branch."""
    comparisons = (node for node in walk(test) if is_call(node, *COMPARISONS.values()))
    sides = (side for node in comparisons for side in node.children)
    return any(isinstance(x, Idx) and x.free for x in sides) and arithmetic(branch) > _JUMP


def _may_not_end(term: Term) -> bool:
    if isinstance(term, Call) and term.op.definition:
        return any(map(_may_not_end, walk(term.op.definition)))
    if is_call(term, p.FOLD):
        return literal_value(term.args[0]) is None
    return is_call(term, IN_RANGE, p.ITERATE, p.WHILE)
