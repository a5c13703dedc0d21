"""A space's graph as text that other tools read."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from lift.ir.errors import InputError

if TYPE_CHECKING:
    from explore.spaces.result import Space

_LABEL_LINES = 24
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def graph_text(space: Space, format: str, report: Callable[[int], None] | None = None) -> str:
    """`report` is told how many programs have been printed, which is most of the work."""
    import networkx as nx

    if not isinstance(format, str) or format not in FORMATS:
        raise InputError(f"there is no format {format!r}", hint=f"Choose {', '.join(FORMATS)}.")
    graph = nx.MultiDiGraph(stopped=space.stopped)
    for node in space.programs:
        graph.add_node(node.number, source=str(node), depth=node.depth, cost=float(node.cost))
        if report:
            report(node.number + 1)
    # GraphML asks that no two edges of a graph have one id.
    for key, (source, target, move) in enumerate(space.edges):
        graph.add_edge(source.number, target.number, key, rule=move.rule, step=str(move))
    return FORMATS[format](graph)


def _graphml(graph: Any) -> str:
    import networkx as nx

    text = "\n".join(["<?xml version='1.0' encoding='utf-8'?>", *nx.generate_graphml(graph), ""])
    return _NOT_IN_XML.sub("\ufffd", text)


def _json(graph: Any) -> str:
    import networkx as nx

    return json.dumps(nx.node_link_data(graph, edges="edges"), indent=1) + "\n"


def _dot(graph: Any) -> str:
    import pydot

    dot = pydot.Dot("space", graph_type="digraph", rankdir="LR")
    dot.set_node_defaults(shape="box", fontname="monospace")
    for number, node in graph.nodes(data=True):
        lines = node["source"].splitlines()
        shown = lines if len(lines) <= _LABEL_LINES else [*lines[:_LABEL_LINES], "..."]
        label = _quoted("\n".join([f"{number}: cost {node['cost']:,.0f}", *shown, ""]), "\\l")
        attributes = {"depth": node["depth"], "cost": _quoted(str(node["cost"]))}
        dot.add_node(pydot.Node(number, label=label, tooltip=_quoted(node["source"]), **attributes))
    for source, target, edge in graph.edges(data=True):
        label, rule = _quoted(edge["step"]), _quoted(edge["rule"])
        dot.add_edge(pydot.Edge(source, target, label=label, rule=rule))
    return dot.to_string()


def _quoted(text: str, line_end: str = "\\n") -> str:
    """Graphviz reads escapes and HTML's entities in a label, and pydot escapes neither."""
    plain = _NOT_IN_XML.sub("\ufffd", text).replace("\\", "\\\\").replace('"', '\\"')
    return '"' + re.sub(r"&(?=#?\w+;)", "&amp;", plain).replace("\n", line_end) + '"'


FORMATS: dict[str, Callable[[Any], str]] = {"graphml": _graphml, "dot": _dot, "json": _json}
