"""HTML read back with the standard library's parser, as a browser would see it."""

from html.parser import HTMLParser
from xml.etree.ElementTree import TreeBuilder

VOID = {"meta", "input"}
OURS = VOID | {
    *("root", "html", "head", "title", "style", "body", "header", "nav", "main", "h1", "h2", "p"),
    *("a", "label", "div", "span", "pre", "code", "ins", "del", "details", "summary"),
    *("ol", "li", "dl", "dt", "dd"),
}


class _Reader(HTMLParser):
    def __init__(self):
        super().__init__()
        self.tree = TreeBuilder()

    def handle_starttag(self, tag, attrs):
        assert tag in OURS
        self.tree.start(tag, dict(attrs))
        if tag in VOID:
            self.tree.end(tag)

    def handle_endtag(self, tag):
        assert self.tree.end(tag).tag == tag

    def handle_data(self, data):
        self.tree.data(data)


def read(html):
    """It fails on tags that don't nest, and on any that Lift doesn't write, such as a script."""
    reader = _Reader()
    reader.feed(f"<root>{html}</root>")
    return reader.tree.close()


def text(element):
    return "".join(element.itertext())


def texts(element, path):
    return [text(each) for each in element.iterfind(f".//{path}")]
