"""Code as HTML, with what a rewrite changed marked.

Code comes as the contents of a `<pre>`, which `stylesheet` colours inside `class="lift"`.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from functools import cache, lru_cache
from itertools import chain, groupby, pairwise
from pathlib import Path

from markupsafe import Markup, escape
from pygments import token
from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name

from lift.display.changes import GAP, LONGEST_GAP, differences, marked_loops
from lift.display.lexer import LiftLexer, OutlineLexer

_CLASSES = {
    token.Keyword.Type: "kt",
    token.Keyword: "k",
    token.Name.Builtin: "nb",
    token.Name.Function: "nf",
    token.Number: "m",
    token.String: "s",
    token.Comment: "c",
}
_MOST_COMPARED = 1500
"""Comparing words takes quadratic time, so a change of more is marked whole."""
_LONGEST_HIGHLIGHTED = 200_000
"""Generated code of more characters stays plain, since colours would treble its size."""

_LIFT, _OUTLINE = LiftLexer(), OutlineLexer()

Word = tuple[str, str]
"""A class of the stylesheet, or none, and some text."""


@cache
def stylesheet() -> Markup:
    """It takes its colours from the text around it, so it suits a light page and a dark one."""
    return Markup((Path(__file__).parent / "templates" / "lift.css").read_text(encoding="utf-8"))


def program_html(text: str, before: str | None = None) -> Markup:
    """A whole program. Whatever it didn't have `before` is in `<ins>`."""
    lines = _lines(text)
    marked: dict[int, Markup] = {}
    if before is not None:
        old = _lines(before)
        for gone, come in differences(old, lines):
            _, new = _compared([old[k] for k in gone], [lines[k] for k in come])
            marked |= dict(zip(come, new, strict=True))
    return _joined(marked.get(k) or _spans(_words(line, _LIFT)) for k, line in enumerate(lines))


def change_html(before: str, after: str, limit: int | None = None) -> Markup:
    """Only the lines that went and came, with their changed words in `<del>` and `<ins>`."""
    old, new = _lines(before), _lines(after)
    changes = list(differences(old, new))
    if not changes:
        return Markup()
    # What lies deep in a nest moves to the left, so that its lines don't wrap.
    in_view = [old[k] for gone, _ in changes for k in gone]
    in_view += new[changes[0][1].start : changes[-1][1].stop]
    margin = min(len(line) - len(line.lstrip()) for line in in_view)
    old, new = ([line[margin:] for line in side] for side in (old, new))
    rows: list[Markup] = []
    shown = 0
    for gone, come in changes:
        between = new[shown : come.start] if rows else []
        between = between if len(between) <= LONGEST_GAP else [GAP]
        rows += [_row("same", _spans(_words(line, _LIFT))) for line in between]
        went, came = _compared([old[k] for k in gone], [new[k] for k in come])
        # Each side is cut apart, so that a long removal doesn't hide what took its place.
        half = limit and limit // 2
        rows += _cut([_row("went", line) for line in went], half)
        rows += _cut([_row("came", line) for line in came], half)
        shown = come.stop
    return Markup().join(_cut(rows, limit and limit + 2))


def loops_html(
    after: dict[str, list[str]],
    before: dict[str, list[str]] | None = None,
    limit: int | None = None,
) -> Markup:
    """An `outline`; or, given the one `before`, its stages that changed, with new lines marked."""
    if before is None:
        return _joined(_spans(_words(line, _OUTLINE)) for line in chain(*after.values()))
    rows = [
        _row("came" if is_new else "same", _spans(_words(line, _OUTLINE)))
        for line, is_new in marked_loops(before, after)
    ]
    return Markup().join(_cut(rows, limit))


def generated_html(source: str, is_stream: bool) -> Markup:
    """OpenCL C, CUDA or C; or an instruction stream, whose host code is in the language."""
    if len(source) > _LONGEST_HIGHLIGHTED:
        return escape(source.rstrip("\n"))
    if is_stream:
        return _joined(_spans(_words(line, _OUTLINE)) for line in _lines(source))
    return _spans(_lexed(source.rstrip("\n"), get_lexer_by_name("cuda")))


def prose_html(text: str) -> Markup:
    """A rule's summary, in which code may stand between backticks."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text))))


def _lines(text: str) -> list[str]:
    return text.rstrip("\n").split("\n")


def _joined(lines: Iterable[Markup]) -> Markup:
    return Markup("\n").join(lines)


def _row(kind: str, line: Markup) -> Markup:
    return Markup('<span class="{}">{}\n</span>').format(kind, line)


def _cut(rows: list[Markup], limit: int | None) -> list[Markup]:
    if limit is None or len(rows) <= limit + 1:
        return rows
    return [*rows[:limit], _row("more", Markup("... and more"))]


def _lexed(text: str, lexer: Lexer) -> Iterator[Word]:
    for _, kind, word in lexer.get_tokens_unprocessed(text):
        yield _class_of(kind), word


@cache
def _class_of(kind: token._TokenType) -> str:
    return next((name for parent, name in _CLASSES.items() if kind[: len(parent)] == parent), "")


@lru_cache(maxsize=4096)
def _words(line: str, lexer: Lexer) -> tuple[Word, ...]:
    """No word spans lines, and most lines outlive a step, so each is lexed alone and once."""
    return tuple(_lexed(line, lexer))


def _spans(words: Iterable[Word]) -> Markup:
    pieces = []
    for kind, run in groupby(words, lambda word: word[0]):
        text = escape("".join(text for _, text in run))
        pieces.append(f'<span class="{kind}">{text}</span>' if kind else text)
    return Markup("".join(pieces))


def _compared(old: Sequence[str], new: Sequence[str]) -> tuple[list[Markup], list[Markup]]:
    """Both sides of a change. Words are compared across lines, which the printer breaks anew."""
    a, b = (
        [text for line in side for _, text in _words(line, _LIFT) if not text.isspace()]
        for side in (old, new)
    )
    kept_a: set[int] = set()
    kept_b: set[int] = set()
    if max(len(a), len(b)) <= _MOST_COMPARED:
        for i, j, count in SequenceMatcher(None, a, b, autojunk=False).get_matching_blocks():
            # A bracket or a lone name that two different expressions share is a coincidence.
            is_edge = i == j == 0 or (i + count, j + count) == (len(a), len(b))
            if is_edge or count > 2:
                kept_a.update(range(i, i + count))
                kept_b.update(range(j, j + count))
    return list(_marked(old, kept_a, "del")), list(_marked(new, kept_b, "ins"))


def _marked(lines: Sequence[str], kept: Collection[int], tag: str) -> Iterator[Markup]:
    """The lines, with `tag` around each run of words whose positions are not kept."""
    position = 0
    for line in lines:
        words = _words(line, _LIFT)
        solid = [k for k, (_, text) in enumerate(words) if not text.isspace()]
        changed = {k for n, k in enumerate(solid, position) if n not in kept}
        changed |= {k + 1 for k, after in pairwise(solid) if {k, after} <= changed}
        position += len(solid)
        pieces = []
        for is_changed, run in groupby(range(len(words)), changed.__contains__):
            html = _spans(words[k] for k in run)
            pieces.append(Markup("<{0}>{1}</{0}>").format(tag, html) if is_changed else html)
        yield Markup().join(pieces)
