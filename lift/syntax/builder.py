"""Building typed terms from values: calls, function arguments, sizes and shared bindings."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from decimal import Decimal
from typing import Any

from lift.ir.errors import Span
from lift.ir.interpreter import interpret
from lift.ir.patterns import FOLDS, REDUCE, SCAN
from lift.ir.primitives import (
    FIELD,
    FLOAT,
    IN_RANGE,
    NUMBER,
    TUPLE,
    Binder,
    Primitive,
    is_atomic,
    is_call,
    literal_value,
)
from lift.ir.scalars import CASTS, INDEX_OPERATORS, NEG
from lift.ir.sizes import OPERATORS, Size, Symbol, size
from lift.ir.terms import (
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
from lift.ir.types import INT, Array, Scalar, Tuple
from lift.syntax.inference import Inference, Unknown, resolve
from lift.syntax.parser import MAX_NESTING
from lift.syntax.settle import MAX_CHAIN, Settler, round_literal
from lift.syntax.values import Closure, Numeral, Value, has_function, joined

_SIZE_HINT = "A size is made of literals, size names, Length(xs) and scalar inputs."


class Builder(Inference):
    def __init__(self) -> None:
        super().__init__()
        self.inputs: set[Symbol] = set()
        self.fixed: set[Symbol] = set()
        """The scalar inputs that reach a size."""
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

    def block(self, build: Callable[[], Value]) -> Value:
        """A value, with the bindings that were made on the way to it."""
        if len(self._blocks) > 2 * MAX_NESTING:
            raise self.error(f"with its defs inlined, this is nested over {MAX_NESTING} deep")
        self._blocks.append([])
        value = build()
        bindings = self._blocks.pop()
        if has_function(value):
            self._blocks[-1] += bindings
            return value
        return let(bindings, self.data(value)) if bindings else value

    def settled(self, term: Term, params: Sequence[Var] = ()) -> Lam:
        self.finish()
        settler = Settler(self, self._implicit)
        return Lam(tuple(map(settler.variable, params)), settler.settle(term))

    # Values as terms

    def data(self, value: Value) -> Term:
        if isinstance(value, Numeral):
            term = Lit(value.value, Unknown(FLOAT if value.is_float else NUMBER), value.span)
            self.spellings[term] = str(value.value).replace("Infinity", "Inf")
            return term
        if isinstance(value, tuple):
            items = [self.data(item) for item in value]
            return _reassembled(items) or TUPLE(*items)
        if isinstance(value, Closure):
            self.site = value.span or self.site
            missing = ", ".join(map(joined, value.remaining))
            raise self.error(
                f"{value.name} is a function, but data is needed", f"It lacks {missing}."
            )
        if isinstance(value, Word):
            raise self.error(f"{value.text} is not data: it names a mode of Pad, or a memory")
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
        return [Call(FIELD, (idx(k), whole), item) for k, item in enumerate(items)]

    def size(self, value: Value, of_indices: bool = False) -> Size:
        """An `Int` that is known before the program runs, or with `of_indices`, from its loops."""
        term = self.data(value)
        self.expect(f"{self.callee} needs an Int as a size", term, INT)
        result = self._size(term)
        if not of_indices and any(symbol.extent is not None for symbol in result.symbols):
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
        if is_call(term, NEG):
            return -self._size(term.args[0])
        if is_call(term, *INDEX_OPERATORS):
            result = OPERATORS[INDEX_OPERATORS[term.op]](*[self._size(arg) for arg in term.args])
            if result.weight > 1000 or any(abs(k) >= 2**127 for _, k in result.terms):
                raise self.error("this size is far too large")
            return result
        return self._computed(term)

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
        self.fixed |= whole.free & self.inputs
        closed = Settler(self, {var for var, _ in used}).settle(whole)
        if closed.free:
            return size(Computed(closed))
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
        elif len(args) > 1 and count == 1 and f.takes_tuple:
            args = [tuple(args)]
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

    def apply_data(self, f: Value, args: list[Value], span: Span | None) -> Value:
        self.site = span or self.site
        term = self.data(f)
        hint = "To index an array, write xs[i]." if isinstance(resolve(term.type), Array) else ""
        raise self.error(f"{self.spelling(term)} is not a function", hint)

    def is_function(self, value: Value) -> bool:
        return isinstance(value, Closure)

    def call(self, op: Primitive, args: Sequence[Value], span: Span | None) -> Value:
        """Apply a primitive. Its function arguments are typed from its other ones."""
        site = span or self.site
        self.site, self.callee = site, _callee(op)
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
        if op.binders:
            binders = self.binders(op, list(terms.values()))
            for k in (k for k, kind in enumerate(kinds) if kind == "function"):
                terms[k] = self.function(op, args[k], binders)
                self.site, self.callee = site, _callee(op)
        return self.cut(self.typed(op, tuple(terms[k] for k in range(len(args))), site))

    def cut(self, term: Call) -> Value:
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
        if (value.is_float and not type.is_float) or round_literal(value.value, type) is None:
            return None
        return Lit(value.value, type, value.span)

    def function(self, op: Primitive, f: Value, binders: Sequence[Binder]) -> Lam:
        names = f.remaining if isinstance(f, Closure) else ()
        if len(names) != len(binders):
            names = (names,) if names and len(binders) == 1 else ("acc", "x")[-len(binders) :]
        params = tuple(
            Var("i" if name == "_" else joined(name), INT, binder)
            if isinstance(binder, Size)
            else Var(joined(name), binder, fields=name if isinstance(name, tuple) else ())
            for name, binder in zip(names, binders, strict=True)
        )
        site = self.site
        body = self.block(lambda: self.apply(f, [param.use for param in params], None, True))
        if isinstance(body, Closure):
            self.site = site
            given = ", ".join(str(param.type) for param in params)
            hint = f"It gets {given}, and still lacks {', '.join(map(joined, body.remaining))}."
            raise self.error(f"the function of this {op.name} needs more arguments", hint)
        return Lam(params, self.data(body))


def constant(value: Any, type: Scalar) -> Term:
    """A fixed scalar input, as a literal."""
    return Lit(bool(value) if type.kind == "bool" else Decimal(value), type)


def _callee(op: Primitive) -> str:
    return op.name if op.name[0].isalpha() else f"`{op.name}`"


def _reassembled(items: list[Term]) -> Term | None:
    """`p`, for `(Field(0, p), Field(1, p))`."""
    if not all(is_call(x, FIELD) and literal_value(x.args[0]) == k for k, x in enumerate(items)):
        return None
    whole, *others = (item.children[1] for item in items)
    type = resolve(whole.type)
    complete = isinstance(type, Tuple) and len(type.items) == len(items)
    return whole if complete and all(other is whole for other in others) else None
