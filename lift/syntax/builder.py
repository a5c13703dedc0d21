"""Building typed terms from values: calls, function arguments, sizes and shared bindings."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from typing import Any

from lift.ir.errors import ProgramError, Span
from lift.ir.interpreter import interpret
from lift.ir.patterns import FOLDS, PAD, REDUCE, SCAN, tabulate
from lift.ir.primitives import (
    FIELD,
    FLOAT,
    IN_RANGE,
    NUMBER,
    TUPLE,
    Primitive,
    is_atomic,
    is_call,
    literal_value,
)
from lift.ir.scalars import CASTS, INDEX_OPERATORS, NEG, label
from lift.ir.sizes import OPERATORS, UNBOUNDED, Size, Symbol, size
from lift.ir.terms import (
    Binder,
    Binding,
    Call,
    Computed,
    Function,
    Idx,
    Lam,
    Let,
    Lit,
    Term,
    Var,
    Word,
    idx,
    let,
    walk,
)
from lift.ir.types import FLOAT32, INT, Array, Scalar, Tuple, Type
from lift.ir.varying import depends_on_indices
from lift.syntax.inference import Inference, Unknown, keep_defaults, resolve
from lift.syntax.modules import built_in_names
from lift.syntax.parser import MAX_NESTING
from lift.syntax.settle import MAX_CHAIN, Settler, round_literal
from lift.syntax.values import Closure, Numeral, Value, has_function, joined, width

MAX_WIDTH = 4096
"""The most parts in a tuple. Each `(p, p)` doubles them, so a short program can ask for many."""

_STARTS = {"Add": "0", "Mul": "1", "Max": "-Inf", "Min": "Inf"}
_SIZE_HINT = "A size is made of literals, size names, Length(xs) and scalar inputs."


class Builder(Inference):
    def __init__(self) -> None:
        super().__init__()
        self.inputs: set[Symbol] = set()
        self.fixed: set[Symbol] = set()
        """The scalar inputs that reach a size."""
        self.computed_range = UNBOUNDED
        """Of the sizes that aren't index arithmetic."""
        self._blocks: list[list[Binding]] = [[]]
        self._implicit: set[Var] = set()
        self._definitions: dict[Symbol, Term] = {}
        self._sizes: dict[Term, Size] = {}

    # Bindings

    def share(self, value: Value, name: Any, implicit: bool = True) -> Value:
        """A value that may be used many times, and is still computed once."""
        if isinstance(value, tuple):
            names = name if isinstance(name, tuple) and len(name) == len(value) else None
            parts = zip(value, names or [joined(name)] * len(value), strict=True)
            return tuple([self.share(part, each, implicit) for part, each in parts])
        if not isinstance(value, Term) or is_atomic(value):
            return value
        extent = self.size(value.args[0]) if is_call(value, IN_RANGE) else None
        var = Var(joined(name), value.type, extent, name if isinstance(name, tuple) else ())
        self._blocks[-1].append((var, value))
        self._definitions[var] = value
        if implicit:
            self._implicit.add(var)
        if value in self.spellings:
            self.spellings[var] = self.spellings[value]
        return var.use

    @property
    def nesting(self) -> int:
        """The number of blocks that are being built."""
        return len(self._blocks) - 1

    def block(self, build: Callable[[], Value]) -> Value:
        """A value, with the bindings that were made on the way to it."""
        if self.nesting > MAX_NESTING:
            raise self.error(f"with its defs inlined, this is nested over {MAX_NESTING} deep")
        self._blocks.append([])
        try:
            value = build()
        finally:
            bindings = self._blocks.pop()
        if has_function(value):
            self._blocks[-1] += bindings
            return value
        return let(bindings, self.data(value)) if bindings and type(value) is not Word else value

    def settled(self, term: Term, params: Sequence[Var] = ()) -> Lam:
        self.finish()
        # Callers rely on the result's type.
        keep_defaults(term.type, INT, FLOAT32)
        settler = Settler(self, self._implicit)
        return Lam(tuple(map(settler.variable, params)), settler.settle(term))

    # Values as terms

    def data(self, value: Value) -> Term:
        if isinstance(value, Numeral):
            term: Term = Lit(value.value, Unknown(FLOAT if value.is_float else NUMBER), value.span)
            self.spellings[term] = str(value.value).replace("Infinity", "Inf")
            return term
        if isinstance(value, tuple):
            items = [self.data(item) for item in value]
            term = _reassembled(items) or TUPLE(*items)
            self.spellings.setdefault(term, f"({', '.join(map(self.spelling, items))})")
            return term
        if isinstance(value, Closure):
            self.site = value.span or self.site
            if error := self.short_call(value):
                raise error
            missing = ", ".join(map(joined, value.remaining))
            hint = f"It lacks {missing}." if missing else f"Call it: {value.name}()."
            raise self.error(f"{value.name} is a function, but data is needed", hint)
        if isinstance(value, Word):
            raise self.error(f"{value.text} is not data: it names a mode of Pad, or a memory")
        return value

    def short_call(self, f: Closure) -> ProgramError | None:
        """The error for a call that has its data, and is still a function."""
        if not f.held or not isinstance(last := f.held[-1], Term) or isinstance(last, Word):
            return None
        call = f"{f.name}({', '.join(map(joined, f.params))})"
        lacks = "an argument" if len(f.remaining) == 1 else f"{len(f.remaining)} arguments"
        hint = f"It has {len(f.held)}, but it is called as {call}."
        if f.name in _STARTS and not isinstance(resolve(last.type), Scalar):
            fold = f"Reduce({f.name}, {_STARTS[f.name]}, {self.spelling(last)})"
            hint += f" To combine the elements of an array, write {fold}."
        elif f.name in ("Reduce", "Scan") and isinstance(op := f.held[0], Closure):
            start = f"{op.name}, {_STARTS[op.name]}" if op.name in _STARTS else "f, 0"
            hint += f" It needs a start value, as in xs >> {f.name}({start})."
        return ProgramError(f"{f.name} lacks {lacks}", f.span or self.site, hint)

    def narrow(self, value: Value) -> Value:
        if width(value) > MAX_WIDTH:
            raise self.error(f"this tuple has more than {MAX_WIDTH} parts", "Use an array.")
        return value

    def parts(self, value: Value, count: int, insist: bool = False) -> list[Value] | None:
        """The parts of a tuple of this length. `insist` takes an untyped input to be one."""
        if isinstance(value, tuple):
            return list(value) if len(value) == count else None
        if not isinstance(value, Term):
            return None
        type = resolve(value.type)
        is_open = insist and isinstance(type, Unknown) and type.kinds is None
        if not (is_open or isinstance(type, Tuple)) or len(self.items(value, 0, count)) != count:
            return None
        whole = self.data(self.share(value, "pair"))
        items = self.items(whole, 0, count)
        parts = [Call(FIELD, (idx(k), whole), item) for k, item in enumerate(items)]
        for k, part in enumerate(parts, 1):
            self.spellings[part] = f"part {k} of {self.spelling(whole)}"
        return [*parts]

    def size(self, value: Value, of_indices: bool = False) -> Size:
        """An `Int` that is known before the program runs, or with `of_indices`, from its loops."""
        term = self.data(value)
        self.expect(f"{self.callee} needs an Int as a size", term, INT)
        result = self._size(term)
        if not of_indices and depends_on_indices(result):
            raise self.error(f"the size {self.spelling(term)} changes within a loop", _SIZE_HINT)
        return result

    def _size(self, term: Term) -> Size:
        if isinstance(term, Idx):
            return term.size
        if isinstance(term, Lit):
            return size(int(term.value))
        if isinstance(term, Let):
            return self._size(term.body)
        if isinstance(term, Var) and term in self.inputs:
            self.fixed.add(term)
            return size(term)
        if isinstance(term, Var) and term in self._definitions:
            if term not in self._sizes:
                self._sizes[term] = self._size(self._definitions[term])
            return self._sizes[term]
        if is_call(term, FIELD) and (part := self._origin(term)) is not term:
            return self._size(part)
        if is_call(term, NEG):
            return -self._size(term.args[0])
        if is_call(term, *INDEX_OPERATORS):
            result = OPERATORS[INDEX_OPERATORS[term.op]](*[self._size(arg) for arg in term.args])
            if result.weight > 1000 or any(abs(k) >= 2**127 for _, k in result.terms):
                raise self.error("this size is far too large")
            return result
        return self._computed(term)

    def _origin(self, term: Term) -> Term:
        """What a term stands for, through its names and the tuples that it is taken from."""
        if isinstance(term, Let):
            return self._origin(term.body)
        if isinstance(term, Var) and term in self._definitions:
            return self._origin(self._definitions[term])
        if is_call(term, FIELD) and is_call(whole := self._origin(term.args[1]), TUPLE):
            return self._origin(whole.args[literal_value(term.args[0])])
        return term

    def _computed(self, term: Term) -> Size:
        needed, pending = set(term.free), list(term.free)
        while pending:
            definition = self._definitions.get(pending.pop())
            pending += definition.free - needed if definition else ()
            needed |= definition.free if definition else set()
        used = [(v, t) for v, t in self._definitions.items() if v in needed and isinstance(v, Var)]
        whole = let(used, term)
        varying = any(isinstance(s, Var) and s not in self.inputs for s in whole.free)
        if varying or any(isinstance(resolve(node.type), Array) for node in walk(whole)):
            raise self.error(
                f"{self.spelling(term)} can't be a size: it depends on data", _SIZE_HINT
            )
        for tupled in (s for s in whole.free if isinstance(s, Var)):
            if isinstance(resolve(tupled.type), Tuple):
                message = f"{self.spelling(term)} can't be a size: it is part of a tuple input"
                raise self.error(message, "Make it an input of its own.")
        self.fixed |= whole.free & self.inputs
        closed = Settler(self, {var for var, _ in used}).settle(whole)
        if closed.free:
            return size(Computed(closed, self.computed_range))
        return size(int(interpret(Function("size", (), closed), [])))

    # Calls

    def apply(self, f: Value, args: list[Value], span: Span | None, insist: bool = False) -> Value:
        """Call a function value. With `insist`, the arguments are all that it will get."""
        if not isinstance(f, Closure):
            return self.apply_data(f, args, span)
        count = len(f.remaining)
        if f.variadic and len(args) == 1 and isinstance(args[0], Term | tuple):
            type = resolve(self.data(args[0]).type)
            count = len(type.items) if isinstance(type, Tuple) else count
        if len(args) == 1 and count > 1:
            args = self.parts(args[0], count, insist) or args
        elif insist and 1 < len(args) < count:
            args = [*args[:-1], *(self.parts(args[-1], count - len(args) + 1) or args[-1:])]
        elif len(args) > 1 and count == 1 and (f.takes_tuple or isinstance(f.remaining[0], tuple)):
            return self._apply_to_several(f, args, span, insist)
        if f.variadic and args:
            return f.run(args, span or f.span)
        if len(args) < count:
            held = [self.share(arg, name) for arg, name in zip(args, f.remaining, strict=False)]
            return replace(f, held=(*f.held, *held), span=span or f.span)
        result = f.run([*f.held, *args[:count]], span or f.span)
        if len(args) > count and not isinstance(result, Closure):
            self.site = span or f.span or self.site
            given, wanted = len(f.held) + len(args), len(f.params)
            raise self.error(f"{f.name} takes {wanted} argument{'s' * (wanted != 1)}, not {given}")
        return self.apply(result, args[count:], span, insist) if len(args) > count else result

    def _apply_to_several(
        self, f: Closure, args: list[Value], span: Span | None, insist: bool
    ) -> Value:
        """Several arguments for one parameter are a tuple.

        But if `f` gives a function, as `def scale(c) = Map(Mul(c))` does, `scale(2, xs)` is
        `scale(2)(xs)` wherever that makes sense.
        """

        def curried() -> Value | None:
            with suppress(ProgramError):
                if isinstance(rest := self.apply(f, args[:1], span), Closure):
                    return self.apply(rest, args[1:], span, insist)
            return None

        is_named = isinstance(f.remaining[0], str)
        try:
            packed = self.apply(f, [self.narrow(tuple(args))], span)
        except ProgramError:
            if is_named and (result := curried()):
                return result
            raise
        return (is_named and isinstance(packed, Closure) and curried()) or packed

    def apply_data(self, f: Value, args: list[Value], span: Span | None) -> Value:
        self.site = span or self.site
        term = self.data(f)
        hint = f"{self.describe(term)}."
        name = self.spelling(term)
        if meant := [other for other in built_in_names() if other.lower() == name.lower()]:
            hint += f" Did you mean {meant[0]}?"
        elif isinstance(resolve(term.type), Array):
            hint += " To index an array, write xs[i]."
        elif span and span.source.text[: span.start].rstrip().endswith(">>") and span.text == name:
            shift = f"ShiftRight({self.spelling(self.data(args[0]))}, {name})"
            hint += f" `>>` applies a function. To shift bits, write {shift}."
        raise self.error(f"{name} is not a function", hint)

    def is_function(self, value: Value) -> bool:
        return isinstance(value, Closure)

    def call(self, op: Primitive, args: Sequence[Value], span: Span | None) -> Value:
        """Apply a primitive. Its function arguments are typed from its other ones."""
        site = span or self.site
        self.site, self.callee = site, label(op.name)
        args = list(args)
        if op in (REDUCE, SCAN) and self.is_function(args[1]) and not self.is_function(args[0]):
            args[:2] = args[1], args[0]
        if op in CASTS.values() and (exact := self._cast_literal(op, args[0])):
            return exact
        kinds = op.params or ("value",) * len(args)
        terms = {
            k: self._argument(op, kind, arg)
            for k, (kind, arg) in enumerate(zip(kinds, args, strict=True))
            if kind != "function"
        }
        if op is PAD and is_call(fill := terms[2], TUPLE) and isinstance(terms[3].type, Array):
            terms[2] = _spread_fill(fill, _innermost(terms[3].type))
        if op.binders:
            others = list(terms.values())
            binders = self.binders(op, others)
            for k in (k for k, kind in enumerate(kinds) if kind == "function"):
                terms[k] = self.function(op, args[k], binders, others)
                self.site, self.callee = site, label(op.name)
        result = self.typed(op, tuple(terms[k] for k in range(len(args))), site)
        if op in CASTS.values() and isinstance(operand := resolve(terms[0].type), Unknown):
            operand.casts.add(result.type)
        return self.cut(result)

    def cut(self, term: Call) -> Value:
        self.narrow(term)
        return self.share(term, "part", implicit=False) if term.depth > MAX_CHAIN else term

    def binders(self, op: Primitive, others: list[Term]) -> Sequence[Binder]:
        assert op.binders is not None
        return op.binders(self, *others)

    def typed(self, op: Primitive, args: tuple[Term, ...], span: Span | None) -> Call:
        return Call(op, args, op.result(self, *args), span)

    def size_argument(self, op: Primitive, value: Value) -> Term:
        return Idx(self.size(value, of_indices=op in FOLDS))

    def _argument(self, op: Primitive, kind: str, value: Value) -> Term:
        if kind == "size":
            return self.size_argument(op, value)
        is_string = isinstance(value, Word) and value.text.startswith('"')
        if kind == "word" and not is_string:
            raise self.error(f'{op.name} needs the name of a memory, such as "L0A"')
        if isinstance(value, Word) and kind == ("word" if is_string else "mode"):
            return value
        return self.data(value)

    def _cast_literal(self, cast: Primitive, value: Value) -> Term | None:
        """A literal that a cast can hold is rounded straight to the cast's type."""
        type = next(type for type, op in CASTS.items() if op is cast)
        if not isinstance(value, Numeral) or type.kind == "bool":
            return None
        loses_fraction = type.is_integer and value.value != value.value.to_integral_value()
        if loses_fraction or round_literal(value.value, type) is None:
            return None
        return Lit(value.value, type, value.span)

    def function(
        self, op: Primitive, f: Value, binders: Sequence[Binder], others: Sequence[Term] = ()
    ) -> Lam:
        """A primitive's function argument. Messages call its parameters after the `others`."""
        names = f.remaining if isinstance(f, Closure) else ()
        if len(names) != len(binders):
            names = (names,) if names and len(binders) == 1 else ("acc", "x")[-len(binders) :]
        params = tuple(
            Var("i" if name == "_" else joined(name), INT, binder)
            if isinstance(binder, Size)
            else Var(joined(name), binder, fields=name if isinstance(name, tuple) else ())
            for name, binder in zip(names, binders, strict=True)
        )
        for param in params:
            # A loop's integers may be meant to wrap, as those of a hash or a generator are.
            keep_defaults(param.type, INT)
        for param in params if others else ():
            whole = next((term for term in others if term.type is param.type), None)
            self.spellings[param] = "an element of " * (not whole) + self.spelling(
                whole or others[-1]
            )
        site = self.site
        body = self.block(lambda: self.apply(f, [param.use for param in params], None, True))
        if isinstance(body, Closure):
            self.site = site
            given = ", ".join(str(param.type) for param in params)
            hint = f"It gets {given}, and still lacks {', '.join(map(joined, body.remaining))}."
            if isinstance(resolve(params[-1].type), Array | Unknown):
                hint += f" {call.message}. {call.hint}" if (call := self.short_call(body)) else ""
            raise self.error(f"the function of this {op.name} needs more arguments", hint)
        return Lam(params, self.data(body))


def constant(value: Any, type: Scalar) -> Term:
    """A fixed scalar input, as a literal."""
    return Lit(bool(value) if type.kind == "bool" else Decimal(value), type)


def _innermost(type: Type) -> Type:
    type = resolve(type)
    return _innermost(type.element) if isinstance(type, Array) else type


def _spread_fill(fill: Term, type: Type) -> Term:
    """A tuple for `Pad`, with a scalar repeated wherever the elements have an array."""
    type = resolve(type)
    if isinstance(type, Array) and not isinstance(resolve(fill.type), Array):
        element = _spread_fill(fill, type.element)
        return tabulate("i", type.length, lambda _: element)
    if isinstance(type, Tuple) and is_call(fill, TUPLE) and len(fill.args) == len(type.items):
        return TUPLE(*map(_spread_fill, fill.args, type.items))
    return fill


def _reassembled(items: list[Term]) -> Term | None:
    """`p`, for `(Field(0, p), Field(1, p))`."""
    if not all(is_call(x, FIELD) and literal_value(x.args[0]) == k for k, x in enumerate(items)):
        return None
    whole, *others = (item.children[1] for item in items)
    type = resolve(whole.type)
    complete = isinstance(type, Tuple) and len(type.items) == len(items)
    return whole if complete and all(other is whole for other in others) else None
