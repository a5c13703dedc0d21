"""One line of a stream, parsed, and the statement that it stands for."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import lark
from lark import Token, Tree

from accelerators.description import arithmetic
from accelerators.stream.errors import StreamError
from accelerators.stream.model import (
    Buffer,
    Compute,
    Host,
    Input,
    Layer,
    Number,
    Signal,
    Slice,
    Statement,
    Transfer,
    Window,
)
from accelerators.stream.spelling import NUMBER_WORDS, unquoted
from lift.ir.errors import Span
from lift.ir.prover import Comparison, Condition, Junction
from lift.ir.sizes import Size, Symbol, size
from lift.ir.types import SCALARS, Tuple, Type, array_of
from lift.syntax.modules import suggest

Node = Any
"""A tree, a token, or None for an optional part that is left out."""

_DESCRIBED = {
    "NAME": "a name",
    "MACHINE": "a name",
    "LAYER": "`layer`",
    "INTEGER": "a whole number",
    "NUMBER": "a number",
    "STRING": "text in double quotes",
    "RELATION": "a comparison",
    "ADDITIVE": "an operator",
    "MULTIPLICATIVE": "an operator",
    "COMMENT": "the end of the line",
    "$END": "the end of the line",
}


@cache
def _parser() -> lark.Lark:
    files = Path(__file__).with_name("grammar.lark"), arithmetic.GRAMMAR
    grammar = "\n".join(file.read_text(encoding="utf-8") for file in files)
    return lark.Lark(grammar, start="line", parser="lalr")


def parse_line(span: Span) -> tuple[Node, Token | None]:
    """The tree of a line's statement, and the comment after it."""
    try:
        statement: Node
        comment: Node
        statement, comment = _parser().parse(span.text).children
    except lark.UnexpectedInput as error:
        raise _explain(span, error) from None
    return statement, comment


def _explain(span: Span, error: lark.UnexpectedInput) -> StreamError:
    start = span.start + (error.pos_in_stream or 0)
    if not isinstance(error, lark.UnexpectedToken):
        place = Span(span.source, start, start + 1)
        return StreamError(f"unexpected character {place.text!r}", place)
    wanted = {
        _DESCRIBED.get(name) or f"`{_parser().get_terminal(name).pattern.value}`"
        for name in error.accepts or error.expected
    }
    hint = f"Expected {' or '.join(sorted(wanted))} here."
    if error.token.type == "$END":
        return StreamError("the line ends too soon", Span(span.source, span.end, span.end), hint)
    place = Span(span.source, start, start + len(error.token))
    return StreamError(f"unexpected `{error.token}`", place, hint)


@dataclass(frozen=True)
class Context:
    """Where a line stands, and the indices that it may use."""

    span: Span
    scope: Mapping[str, Symbol]

    def error(self, message: str, token: Token, hint: str = "") -> StreamError:
        start = self.span.start + (token.start_pos or 0)
        return StreamError(message, Span(self.span.source, start, start + len(token)), hint)

    def new_index(self, name: Token, count: Token) -> Symbol:
        if unquoted(name) in self.scope:
            raise self.error(f"the index {name} is in use already", name)
        return Symbol(unquoted(name), extent=size(int(count)))

    def input(self, tree: Node) -> Input:
        name, type, bound = tree.children
        return Input(unquoted(name), self._type(type), bound is not None, span=self.span)

    def statement(self, tree: Node) -> Statement:
        first, *rest = tree.children
        match tree.data, rest:
            case "buffer", [shape, format, memory, address]:
                place = unquoted(memory), None if address is None else self._size(address)
                lengths = tuple(map(int, shape.children))
                return Buffer(unquoted(first), lengths, unquoted(format), *place, span=self.span)
            case "host", [name, inputs, reason]:
                names = tuple(map(unquoted, inputs.children))
                reason = self._string(reason)
                return Host(unquoted(name), first.value, reason, names, "", span=self.span)
            case "layer", [name, useful]:
                count = None if useful is None else int(useful)
                return Layer(self._string(name), count, span=self.span)
            case "transfer", _:
                return self._transfer(unquoted(first), *rest)
            case "compute", [result, *operands]:
                windows = self._window(result), tuple(map(self._operand, operands))
                return Compute(unquoted(first), *windows, span=self.span)
        return Signal(unquoted(first), span=self.span)

    def _transfer(
        self, name: str, target: Node, source: Node, ranges: Node, mask: Node
    ) -> Transfer:
        scope, counted = dict(self.scope), []
        inner = replace(self, scope=scope)
        for each in ranges.children:
            index = inner.new_index(*each.children)
            scope[index.name] = index
            counted.append((index, int(each.children[1])))
        test, otherwise = mask.children if mask else (None, None)
        return Transfer(
            name,
            tuple(counted),
            inner._window(target, single=True),
            inner._operand(source, single=True),
            None if test is None else inner._condition(test),
            None if otherwise is None else inner._number(otherwise),
            span=self.span,
        )

    def _type(self, tree: Node) -> Type:
        shape, inner = tree.children
        if isinstance(inner, Token) and inner not in SCALARS:
            raise self.error(f"unknown type {inner}", inner, suggest(inner, SCALARS))
        is_tuple = isinstance(inner, Tree)
        element = Tuple(tuple(map(self._type, inner.children))) if is_tuple else SCALARS[inner]
        return array_of(map(int, shape.children), element)

    def _operand(self, node: Node, single: bool = False) -> Window | Number:
        match node:
            case Token():
                return self._number(node)
            case Tree(_, [Token() as word]) if word in NUMBER_WORDS:
                return NUMBER_WORDS[word]
        return self._window(node, single)

    def _window(self, tree: Node, single: bool = False) -> Window:
        name, *written = tree.children
        indices = tuple(self._index(name, index) for index in written)
        if single and any(isinstance(index, Slice) for index in indices):
            hint = "Index it with the move's own ranges, as in `x[i] for i < 8`."
            raise self.error(f"a move names one element of {name}, not a slice", name, hint)
        return Window(unquoted(name), indices)

    def _index(self, name: Token, node: Node) -> Size | Slice:
        if isinstance(node, Token) or node.data != "slice":
            return self._size(node)
        start, stop = map(self._size, node.children)
        length = (stop - start).constant
        if length is None or length < 0:
            raise self.error(f"a slice of {name} needs a fixed length, not {stop - start}", name)
        return Slice(start, length)

    def _condition(self, node: Node) -> Condition:
        if isinstance(node, Token):
            return Junction("&&" if node == "True" else "||", ())
        if node.data == "comparison":
            left, relation, right = node.children
            return Comparison(self._size(left), str(relation), self._size(right))
        connective = "&&" if node.data == "both" else "||"
        return Junction(connective, tuple(map(self._condition, node.children)))

    def _size(self, node: Node) -> Size:
        return arithmetic.to_size(node, self._symbol)

    def _symbol(self, token: Token) -> Symbol:
        if (name := unquoted(token)) not in self.scope:
            hint = suggest(name, self.scope) or "An index comes from a loop, or a move's ranges."
            raise self.error(f"unknown index {name}", token, hint)
        return self.scope[name]

    def _number(self, token: Token) -> Number:
        if token.type == "NUMBER":
            return int(token) if token.lstrip("-").isdigit() else float(token)
        if token not in NUMBER_WORDS:
            raise self.error(f"{token} is not a number", token)
        return NUMBER_WORDS[token]

    def _string(self, token: Token) -> str:
        try:
            return str(json.loads(token, strict=False))
        except ValueError:
            raise self.error("this string has an unknown escape", token) from None
