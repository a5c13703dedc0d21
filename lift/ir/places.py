"""Where each subterm lies in a printed program, so that a person can point at it.

The program is printed a second time, with marks around each subterm. The marks lengthen the lines,
which then break elsewhere, but the two texts differ only in white space, so they can be aligned.
"""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from lift.ir.printer import Printer, show_function
from lift.ir.terms import Call, Function, Term

Path = tuple[int, ...]

_PIECE = re.compile(r"\ud800(\d+)\ud801|(\ud802)|\S")
"""An opening mark with its number, a closing mark, or a character of the program. No UTF-8 file
holds these code points, even in a comment."""


@dataclass(frozen=True)
class Place:
    path: Path
    """The child to take at each level, from the function's body."""
    term: Term
    start: int
    end: int


def places(function: Function) -> list[Place]:
    """Those in `str(function)`, outermost first. What the text only implies has none."""
    marked: list[tuple[Path, Term]] = []
    text = show_function(function, partial(_Marking, marked))
    visible = [match.start() for match in re.finditer(r"\S", str(function))]
    found: dict[Path, Place] = {}
    entered, seen = [], 0
    for number, closes in _PIECE.findall(text):
        if number:
            entered.append((*marked[int(number)], visible[seen]))
        elif closes:
            path, term, start = entered.pop()
            # In the function `Split(4) >> Join`, the Split is an argument of the Join.
            data = found.get((*path, len(term.children) - 1))
            start = min(start, data.start) if data else start
            found[path] = Place(path, term, start, visible[seen - 1] + 1)
        else:
            seen += 1
    return [found[path] for path in sorted(found)]


class _Marking(Printer):
    def __init__(
        self, marked: list[tuple[Path, Term]], body: Term, spare: Iterable[str], kept: Iterable[str]
    ) -> None:
        super().__init__(body, spare, kept)
        self._marked, self._body = marked, body
        self._open: list[tuple[Path, Term]] = []
        self._claimed: set[Path] = set()

    def _term(self, term: Term) -> tuple[str, int]:
        with self._marks(term) as (opening, closing):
            text, level = super()._term(term)
        return f"{opening}{text}{closing}", level

    def _stage(self, term: Call) -> str:
        if self._open and self._open[-1][1] is term:
            return super()._stage(term)
        with self._marks(term) as (opening, closing):
            return f"{opening}{super()._stage(term)}{closing}"

    @contextmanager
    def _marks(self, term: Term) -> Iterator[tuple[str, str]]:
        path = self._path(term)
        if path is None:
            yield "", ""
            return
        self._claimed.add(path)
        self._marked.append((path, term))
        self._open.append((path, term))
        yield f"\ud800{len(self._marked) - 1}\ud801", "\ud802"
        self._open.pop()

    def _path(self, term: Term) -> Path | None:
        """One object may occur many times. This is the nearest occurrence that isn't printed yet.

        A term inside a size has none.
        """
        if not self._open:
            return () if term is self._body else None
        pending = deque(self._open[-1:])
        while pending:
            path, other = pending.popleft()
            if other is term and path not in self._claimed:
                return path
            pending.extend(((*path, k), child) for k, child in enumerate(other.children))
        return None
