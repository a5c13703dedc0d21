"""From text to a stream: the header, and the blocks that the lines nest in."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace
from typing import Any

from lark import Token

from accelerators.stream.errors import StreamError
from accelerators.stream.lines import Context, Node, parse_line
from accelerators.stream.model import Comment, Host, Input, Loop, Statement, Stream
from accelerators.stream.spelling import FIRST_VERSION, LAYERS_VERSION, MAGIC, unquoted
from lift.ir.errors import Source, Span
from lift.ir.sizes import Symbol

_MAX_NESTING = 100
_FILLED_LINE = re.compile(r"\S(?:[^\n]*\S)?")


def read_stream(text: str, name: str = "<stream>") -> Stream:
    source = Source(name, re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff")))
    spans = [Span(source, *line.span()) for line in _FILLED_LINE.finditer(source.text)]
    first, *rest = spans or [Span(source, 0, 0)]
    reader = _Reader(_version(first))
    for span in rest:
        try:
            reader.read(span)
        except RecursionError:
            raise StreamError("this line is nested too deeply", span) from None
    return reader.finish(spans[-1])


def _version(first: Span) -> int:
    match first.text.split("//")[0].split():
        case [word, version] if word == MAGIC:
            if version not in map(str, (FIRST_VERSION, LAYERS_VERSION)):
                known = f"{FIRST_VERSION} and {LAYERS_VERSION}"
                raise StreamError(f"this Lift reads versions {known}, not {version}", first)
            return int(version)
        case _:
            hint = f"A stream starts with `{MAGIC} {FIRST_VERSION}`."
            raise StreamError("this is not an instruction stream", first, hint)


@dataclass
class _Block:
    """The body, the setup, or a loop that is not yet closed."""

    opening: Span | None
    scope: dict[str, Symbol]
    loop: Loop | None = None
    statements: list[Statement] = field(default_factory=list)


class _Reader:
    def __init__(self, version: int) -> None:
        self._version = version
        self._blocks = [_Block(None, {})]
        self._parts: dict[str, Any] = {}
        """What the lines that may come only once have said."""
        self._inputs: dict[str, Input] = {}
        self._in_header = True
        self._host_lines: list[str] | None = None

    def read(self, span: Span) -> None:
        text = span.text
        if text.startswith("|"):
            if self._host_lines is None:
                raise StreamError("a line with `|` belongs under `host` or `convert`", span)
            self._host_lines.append(text[1:].removeprefix(" "))
            return
        self._close_host()
        tree, comment = (None, text) if text.startswith("//") else parse_line(span)
        if comment:
            self._add(Comment(comment[2:].removeprefix(" "), span=span))
        if tree:
            self._line(tree, Context(span, self._blocks[-1].scope))

    def finish(self, last: Span) -> Stream:
        self._close_host()
        self._check_closed()
        for word in ("target", "return"):
            if word not in self._parts:
                raise StreamError(f"the stream has no `{word}` line", last)
        result, result_span = self._parts["return"]
        target, target_span = self._parts["target"]
        return Stream(
            target,
            tuple(self._inputs.values()),
            self._parts.get("setup", ()),
            tuple(self._blocks[0].statements),
            result,
            self._parts.get("useful"),
            "exact" in self._parts,
            target_span,
            result_span,
        )

    def _line(self, tree: Node, context: Context) -> None:
        span, word = context.span, str(tree.data)
        if "return" in self._parts:
            raise StreamError("nothing may follow `return`", span)
        if word in self._parts:
            raise StreamError(f"there is a `{word}` line already", span)
        is_header = word in ("target", "useful", "exact", "input")
        if (is_header or word == "setup") and not self._in_header:
            raise StreamError(f"`{word}` must come before the setup and the body", span)
        self._in_header = is_header
        match word, tree.children:
            case "target", [name]:
                self._parts[word] = str(name), span
            case "useful", [count]:
                self._parts[word] = int(count)
            case "exact", _:
                self._parts[word] = True
            case "input", [name, *_]:
                if unquoted(name) in self._inputs:
                    raise context.error(f"there is an input called {name} already", name)
                self._inputs[unquoted(name)] = context.input(tree)
            case "setup", _:
                self._blocks.append(_Block(span, {}))
            case "loop", [name, count]:
                self._open(Loop(context.new_index(name, count), int(count), (), span=span))
            case "end", _:
                self._close(span)
            case "return", [result]:
                self._check_closed()
                self._parts[word] = _result(result), span
            case "layer", _ if self._version < LAYERS_VERSION:
                hint = f"Start the stream with `{MAGIC} {LAYERS_VERSION}`."
                raise StreamError(f"version {self._version} has no `layer` lines", span, hint)
            case "layer", _ if len(self._blocks) > 1:
                raise StreamError("a layer can't start in a loop, or in the setup", span)
            case _:
                self._add(context.statement(tree))
                self._host_lines = [] if word == "host" else None

    def _add(self, statement: Statement) -> None:
        self._blocks[-1].statements.append(statement)

    def _open(self, loop: Loop) -> None:
        if len(self._blocks) > _MAX_NESTING:
            raise StreamError(f"loops are nested more than {_MAX_NESTING} deep", loop.span)
        scope = {**self._blocks[-1].scope, loop.index.name: loop.index}
        self._blocks.append(_Block(loop.span, scope, loop))

    def _close(self, end: Span) -> None:
        if len(self._blocks) == 1:
            raise StreamError("this `end` closes nothing", end)
        block = self._blocks.pop()
        if block.loop:
            self._add(replace(block.loop, body=tuple(block.statements)))
        else:
            self._parts["setup"] = tuple(block.statements)

    def _check_closed(self) -> None:
        if opening := self._blocks[-1].opening:
            raise StreamError("this block has no `end`", opening)

    def _close_host(self) -> None:
        lines, self._host_lines = self._host_lines, None
        if lines is not None:
            host = self._blocks[-1].statements.pop()
            assert isinstance(host, Host)
            if not lines:
                hint = "Write its def on the next lines, each after a `|`."
                raise StreamError(f"nothing says how to compute {host.name}", host.span, hint)
            self._add(replace(host, source="\n".join(lines)))


def _result(node: Node) -> Any:
    return unquoted(node) if isinstance(node, Token) else tuple(map(_result, node.children))
