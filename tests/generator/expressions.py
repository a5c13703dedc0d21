"""Random expressions: of a type that is asked for, or of whichever type a pattern gives."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from random import Random

from generator.scalars import cast, fold_operator, literal, operation
from generator.values import SCALAR_TYPES, SMALL, Scope, Value, elements, tame, widest
from lift.ir.types import BOOL, INT, SCALARS, Array, Scalar, Tuple, Type, array_of, shape_of

LENGTHS = (0, 1, 1, 2, 2, 3, 3, 3, 4, 4, 4, 5, 6, 6, 7, 8, 8, 9, 12, 13, 16, 17, 33)
_PAD_MODES = ("Clamp", "Mirror", "Reflect", "Wrap")
_STORES = ("toGlobal", "toLocal", "toPrivate", "toChip", "toDram", "toOutput", 'toMemory("L0")')
_MAX_WORK = 20_000


class Expressions:
    def __init__(self, random: Random, size_input: Callable[[int], str]) -> None:
        self.random = random
        self._size_input = size_input
        self._serials = itertools.count(1)

    def _chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def _size(self, n: int) -> str:
        return self._size_input(n) if self._chance(0.1) else str(n)

    def _recent(self, values: list[Value]) -> Value:
        """Later values more often, so that a function tends to use its parameters."""
        return self.random.choices(values, [(k + 1) ** 3 for k in range(len(values))])[0]

    def binder(self, type: Type, bound: float = SMALL) -> tuple[str, Value, list[Value]]:
        """A pattern, the whole value that it binds, and all that it puts in scope."""
        if not isinstance(type, Tuple):
            value = Value(f"v{next(self._serials)}", type, bound)
            return value.text, value, [value]
        patterns, _, parts = zip(*(self.binder(item, bound) for item in type.items), strict=True)
        whole = Value(f"({', '.join(patterns)})", type, bound)
        return whole.text, whole, [whole, *itertools.chain(*parts)]

    def _arrays(self, scope: Scope) -> list[Value]:
        arrays = (value for value in scope.values if isinstance(value.type, Array))
        return [xs for xs in arrays if scope.trips * elements(xs.type) <= _MAX_WORK]

    def small_type(self, depth: int = 2) -> Type:
        if depth and self._chance(0.25):
            return array_of([self.random.choice(LENGTHS[:12])], self.small_type(depth - 1))
        if depth and self._chance(0.2):
            return Tuple((self.small_type(depth - 1), self.small_type(depth - 1)))
        return self.random.choice(SCALAR_TYPES)

    # Of a given type

    def of(self, type: Type, scope: Scope) -> Value:
        known = [value for value in scope.values if value.type == type]
        if known and self._chance(0.25 if scope.depth > 0 else 0.8):
            return self._recent(known)
        if scope.depth > 0 and self._chance(0.2):
            forms = (self._if, self._if, self._let, self._iterate, self._while, self._fold_into)
            return self.random.choice(forms)(type, scope)
        if isinstance(type, Tuple):
            parts = [self.of(item, scope.inside()) for item in type.items]
            return Value(f"({', '.join(map(str, parts))})", type, widest(parts))
        if isinstance(type, Array):
            return self._array(type, scope)
        assert isinstance(type, Scalar)
        if scope.depth > 0 and self._chance(0.7):
            return operation(self.random, type, lambda own: self.of(own, scope.inside()))
        if not scope.values or self._chance(0.1):
            return literal(self.random, type)
        return cast(self.scalar_in(self._recent(list(scope.values)), scope), type)

    def scalar_in(self, value: Value, scope: Scope) -> Value:
        """One of a value's scalars, or a fold of some."""
        if isinstance(value.type, Tuple):
            pattern, _, parts = self.binder(value.type, value.bound)
            part = self.scalar_in(self.random.choice(parts[1:]), scope)
            return replace(part, text=f"(let {pattern} = {value} in {part})")
        if not isinstance(value.type, Array):
            return value
        is_cheap = scope.trips * elements(value.type) <= _MAX_WORK
        if isinstance(value.element, Scalar) and is_cheap and self._chance(0.5):
            return self.scalar_in(self._reduce(value, scope.inside()), scope.inside())
        if value.length == 0:
            return Value(f"Length({value})", INT)
        return self.scalar_in(self._gather(value, scope), scope)

    def _index(self, scope: Scope) -> Value:
        type = INT if self._chance(0.9) else SCALARS[self.random.choice(["Int64", "UInt32"])]
        if scope.depth >= 0:
            return self.of(type, replace(scope, depth=min(scope.depth - 1, 1)))
        known = [value for value in scope.values if value.type == type]
        return self._recent(known) if known else literal(self.random, type)

    def _gather(self, xs: Value, scope: Scope) -> Value:
        i, n = self._index(scope), xs.length
        if scope.depth > 0 and self._chance(0.3):
            other, j = self.of(xs.element, scope.inside()), f"v{next(self._serials)}"
            read = f"if 0 <= {j} && {j} < {n} then {xs}[{j}] else {other}"
            return Value(f"(let {j} = {i} - 1 in {read})", xs.element, widest([xs, other]))
        index = self.random.choice(
            [f"{i} % {n}", f"Min(Max({i}, 0), {n - 1})", str(self.random.randrange(n))]
        )
        return Value(f"{xs}[{index}]", xs.element, xs.bound)

    def _array(self, type: Array, scope: Scope) -> Value:
        # Padding one array may need an element that is made by padding it again.
        n, arrays = int(type.length), self._arrays(scope) if scope.depth > -20 else []
        alike = [xs for xs in arrays if xs.element == type.element]
        if alike and self._chance(0.5):
            return self.resized(self._recent(alike), n, scope)
        if arrays and self._chance(0.5):
            source = self.resized(self._recent(arrays), n, scope)
            return self._map(source, scope, lambda _, inner: self.of(type.element, inner))
        if 0 < n <= 3 and self._chance(0.4):
            items = [self.of(type.element, Scope(scope.values, -1, scope.trips)) for _ in range(n)]
            return Value(f"[{', '.join(map(str, items))}]", type, widest(items))
        return self.generate(n, scope, lambda inner: self.of(type.element, inner))

    def generate(self, n: int, scope: Scope, body: Callable[[Scope], Value]) -> Value:
        name, i, _ = self.binder(INT)
        each = body(scope.inside(i, trips=n))
        return Value(f"Generate({n}, {name} => {each})", array_of([n], each.type), each.bound)

    def resized(self, xs: Value, n: int, scope: Scope) -> Value:
        if n > xs.length:
            return self._pad(xs, scope, n - xs.length)
        stage = self.random.choice([f"Take({n})", f"Drop({xs.length - n})"])
        return xs if n == xs.length else xs.then(stage, array_of([n], xs.element))

    def _if(self, type: Type, scope: Scope) -> Value:
        test, yes, no = (self.of(each, scope.inside()) for each in (BOOL, type, type))
        return Value(f"(if {test} then {yes} else {no})", type, widest([yes, no]))

    def _let(self, type: Type, scope: Scope) -> Value:
        value = self.anything(scope.inside())
        pattern, _, bound = self.binder(value.type, value.bound)
        body = self.of(type, scope.inside(*bound))
        return replace(body, text=f"(let {pattern} = {value} in {body})")

    # Loops with a state, whose bound is SMALL at every step

    def _start(self, type: Type, scope: Scope) -> Value:
        return tame(self.of(type, scope.inside()), SMALL)

    def _next(self, state: Value, scope: Scope) -> Value:
        """An array is often made from its own elements, in place or in another order."""
        if isinstance(state.type, Array) and self._chance(0.6):
            moved = state.then("Reverse", state.type) if self._chance(0.3) else state
            following = self._map(moved, scope, lambda x, inner: self.of(x.type, inner))
            return tame(following, SMALL)
        return tame(self.of(state.type, scope), SMALL)

    def _iterate(self, type: Type, scope: Scope) -> Value:
        count = self.random.choice(["0", "1", "3", f"{self._index(scope)} % 4"])
        pattern, state, bound = self.binder(type)
        step = self._next(state, scope.inside(*bound, trips=3))
        return Value(f"Iterate({count}, {pattern} => {step}, {self._start(type, scope)})", type)

    def _while(self, type: Type, scope: Scope) -> Value:
        (pattern, state, bound), (name, count, _) = self.binder(type), self.binder(INT)
        step = self._next(state, scope.inside(count, *bound, trips=3))
        head = f"({pattern}, {name}) =>"
        start = f"({self._start(type, scope)}, Int({self._index(scope)}) % 4)"
        return Value(f"First(While({head} {name} < 3, {head} ({step}, {name} + 1), {start}))", type)

    def _operator(self, type: Type, xs: Value, scope: Scope) -> str:
        (acc, state, states), (x, _, items) = self.binder(type), self.binder(xs.element, xs.bound)
        inner = scope.inside(*states, *items, trips=xs.length)
        return f"({acc}, {x}) => {self._next(state, inner)}"

    def _fold_into(self, type: Type, scope: Scope) -> Value:
        xs = self.source(scope.inside())
        op = self._operator(type, xs, scope)
        return Value(f"Reduce({op}, {self._start(type, scope)}, {xs})", type)

    def _fold(self, xs: Value, scope: Scope) -> tuple[str, Value, float]:
        """An operator for the elements, a start value, and the bound of the results."""
        if isinstance(xs.element, Scalar) and (scope.depth <= 0 or self._chance(0.8)):
            start = literal(self.random, xs.element)
            start = self._start(xs.element, scope) if self._chance(0.2) else start
            return fold_operator(self.random, xs.element), start, xs.bound * (xs.length + 1)
        type = xs.element if self._chance(0.6) else self.small_type()
        return self._operator(type, xs, scope), self._start(type, scope), SMALL

    # Of whichever type a pattern gives

    def source(self, scope: Scope) -> Value:
        """An array."""
        if arrays := self._arrays(scope):
            xs = self._recent(arrays)
            following = self.pattern(xs, scope.inside()) if scope.depth > 0 else xs
            return following if isinstance(following.type, Array) else xs
        return self.of(array_of([self.random.choice(LENGTHS[:8])], INT), scope)

    def anything(self, scope: Scope) -> Value:
        if scope.depth > 0 and self._chance(0.75):
            return self.pattern(self.source(scope), scope)
        if scope.depth > 0 and scope.trips < 100 and self._chance(0.5):
            return self.generate(self.random.choice(LENGTHS), scope, self.anything)
        return self.of(self.small_type(), scope)

    def pattern(self, xs: Value, scope: Scope) -> Value:
        """A pattern applied to an array; only a view of it, if more would take too long."""
        result = self.random.choice(list(self._patterns(xs)))(xs, scope)
        is_cheap = scope.trips * elements(result.type) <= _MAX_WORK
        return tame(result) if is_cheap else xs.then("Reverse", xs.type)

    def _patterns(self, xs: Value) -> Iterator[Callable[[Value, Scope], Value]]:
        yield from [self._map] * 6
        yield from [self._reduce, self._zip, self._pad] * 2
        yield from (self._scan, self._split, self._slide, self._concat, self._cut, self._same)
        yield from (self._reduce_by_index, self._lawful)
        if xs.length:
            yield self._gathers
        if isinstance(xs.element, Array):
            yield from [self._join, self._transpose] * 3
        if isinstance(xs.element, Tuple):
            yield from [self._unzip] * 2
        if isinstance(xs.element, Scalar) and xs.element != BOOL:
            yield from [self._unit] * 2

    def _map(
        self, xs: Value, scope: Scope, body: Callable[[Value, Scope], Value] | None = None
    ) -> Value:
        pattern, x, bound = self.binder(xs.element, xs.bound)
        each = (body or self._function_of)(x, scope.inside(*bound, trips=xs.length))
        type = array_of([xs.length], each.type)
        return Value(f"({xs} >> Map({pattern} => {each}))", type, each.bound)

    def _function_of(self, x: Value, scope: Scope) -> Value:
        if isinstance(x.type, Array) and self._chance(0.8):
            return self.pattern(x, scope)
        if self._chance(0.3):
            return self.anything(scope)
        own = self.scalar_in(x, scope)
        assert isinstance(own.type, Scalar)
        operands = iter([own])
        return operation(
            self.random, own.type, lambda t: cast(next(operands, None) or self.of(t, scope), t)
        )

    def _reduce(self, xs: Value, scope: Scope) -> Value:
        op, start, bound = self._fold(xs, scope)
        arguments = f"{op}, {start}" if self._chance(0.7) else f"{start}, {op}"
        return tame(Value(f"({xs} >> Reduce({arguments}))", start.type, bound))

    def _scan(self, xs: Value, scope: Scope) -> Value:
        op, start, bound = self._fold(xs, scope)
        return Value(f"Scan({op}, {start}, {xs})", array_of([xs.length], start.type), bound)

    def _reduce_by_index(self, xs: Value, scope: Scope) -> Value:
        (op, start, bound), bins = self._fold(xs, scope), self.random.choice(LENGTHS)
        keys = self._map(xs, scope, lambda _, inner: self._index(inner))
        text = f"ReduceByIndex({bins}, {op}, {start}, Zip({keys}, {xs}))"
        return Value(text, array_of([bins], start.type), bound)

    def _zip(self, xs: Value, scope: Scope) -> Value:
        others = (self.source(scope.inside()) for _ in range(self.random.choice([1, 1, 1, 2])))
        arrays = [xs, *(self.resized(other, xs.length, scope) for other in others)]
        self.random.shuffle(arrays)
        type = array_of([xs.length], Tuple(tuple(each.element for each in arrays)))
        return Value(f"Zip({', '.join(map(str, arrays))})", type, widest(arrays))

    def _unzip(self, xs: Value, scope: Scope) -> Value:
        assert isinstance(xs.element, Tuple)
        return xs.then("Unzip", Tuple(tuple(array_of([xs.length], t) for t in xs.element.items)))

    def _pad(self, xs: Value, scope: Scope, added: int | None = None) -> Value:
        added = self.random.choice([0, 1, 2, 2, 3, 4, 11]) if added is None else added
        left, mode = self.random.randint(0, added), self.random.choice(_PAD_MODES)
        if xs.length == 0 or self._chance(0.3):
            mode = str(self._start(shape_of(xs.type)[1], replace(scope, depth=min(scope.depth, 0))))
        type = array_of([xs.length + added], xs.element)
        return xs.then(f"Pad({self._size(left)}, {added - left}, {mode})", type)

    def _split(self, xs: Value, scope: Scope) -> Value:
        n = self.random.choice([k for k in range(1, xs.length + 4) if xs.length % k == 0])
        return xs.then(f"Split({self._size(n)})", array_of([xs.length // n, n], xs.element))

    def _slide(self, xs: Value, scope: Scope) -> Value:
        n = min(self.random.choice([0, 1, 2, 2, 3, 3, 3, 5, 12]), xs.length)
        step = self.random.choice([1, 1, 1, 2, 3])
        type = array_of([(xs.length - n) // step + 1, n], xs.element)
        return xs.then(f"Slide({n}, {self._size(step)})", type)

    def _join(self, xs: Value, scope: Scope) -> Value:
        (n, m, *rest), inner = shape_of(xs.type)
        return xs.then("Join", array_of([n * m, *rest], inner))

    def _transpose(self, xs: Value, scope: Scope) -> Value:
        (n, m, *rest), inner = shape_of(xs.type)
        return xs.then("Transpose", array_of([m, n, *rest], inner))

    def _concat(self, xs: Value, scope: Scope) -> Value:
        ys = self.of(array_of([self.random.choice(LENGTHS[:12])], xs.element), scope.inside())
        first, second = self.random.sample([xs, ys], 2)
        type = array_of([xs.length + ys.length], xs.element)
        return Value(f"Concat({first}, {second})", type, widest([xs, ys]))

    def _cut(self, xs: Value, scope: Scope) -> Value:
        return self.resized(xs, max(0, xs.length - self.random.randint(1, 3)), scope)

    def _same(self, xs: Value, scope: Scope) -> Value:
        stages = ["Reverse", "Reverse", f"Sized({xs.length})", self.random.choice(_STORES)]
        return xs.then(self.random.choice(stages), xs.type)

    def _lawful(self, xs: Value, scope: Scope) -> Value:
        """Patterns that undo each other, which chance alone would seldom put side by side."""
        n = self.random.choice([k for k in range(1, xs.length + 4) if xs.length % k == 0])
        stages = [
            "Reverse >> Reverse",
            "Map(x => x)",
            f"Split({n}) >> Transpose >> Transpose >> Join",
        ]
        stages += [f"Split({n}) >> Join >> Split({n}) >> Join", "(z => First(Unzip(Zip(z, z))))"]
        if xs.length:
            stages += [f"Slide({n}, {n}) >> Join"]
            stages += [f"Pad(1, 0, Clamp) >> Pad(1, 2, Clamp) >> Drop(2) >> Take({xs.length})"]
        return xs.then(self.random.choice(stages), xs.type)

    def _gathers(self, xs: Value, scope: Scope) -> Value:
        return self.generate(self.random.choice(LENGTHS), scope, lambda s: self._gather(xs, s))

    def _unit(self, xs: Value, scope: Scope) -> Value:
        xs, ys = tame(xs, SMALL), self._start(xs.type, scope)
        forms = [(f"{name}({xs}, {ys})", xs.type) for name in ("VVAdd", "VVSub", "VVMul")]
        forms += [(f"(Zip({xs}, {ys}) >> Map({op}))", xs.type) for op in ("Add", "Mul")]
        forms += [(f"VVRelu({xs})", xs.type), (f"Sum({xs})", xs.element)]
        forms += [(f"Dot({xs}, {ys})", xs.element)]
        if isinstance(xs.element, Scalar) and xs.element.is_float:
            squashed = f"VVSub(VVTanh({xs}), VVSigmoid({xs}))"
            forms += [(f"({squashed} >> Map(x => Floor(3 * x + 0.25)))", xs.type)]
        forms += [(f"(Zip({xs}, {ys}) >> Map(Mul) >> Reduce(Add, 0))", xs.element)]
        forms += [(f"{name}({xs})", INT) for name in ("ArgMin", "ArgMax") if xs.length]
        return Value(*self.random.choice(forms), SMALL**2 * max(xs.length, 1))
