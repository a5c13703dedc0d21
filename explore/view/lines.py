"""Highlighted code as data. The page builds its elements from that, and never parses HTML."""

from __future__ import annotations

from html.parser import HTMLParser

Line = list[tuple[str, str]]
"""Pieces of text, each with its classes."""


def lines_of(html: str) -> list[Line]:
    """From what `lift.display.markup` writes. `<ins>` and `<del>` become classes too."""
    reader = _Reader()
    reader.feed(html)
    reader.close()
    return reader.lines if reader.lines[-1] else reader.lines[:-1]


class _Reader(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.lines: list[Line] = [[]]
        self._classes: list[str] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._classes.append(dict(attrs).get("class") or tag)

    def handle_endtag(self, tag: str) -> None:
        self._classes.pop()

    def handle_data(self, data: str) -> None:
        for k, text in enumerate(data.split("\n")):
            if k:
                self.lines.append([])
            if text:
                self.lines[-1].append((text, " ".join(self._classes)))
