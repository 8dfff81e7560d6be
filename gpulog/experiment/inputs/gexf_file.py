"""Reads GEXF 1.1 to 1.3, gzipped or not, within limits."""

import gzip
import re
import zlib
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from gpulog.text import as_text

MOST_BYTES, MOST_DEPTH = 512 << 20, 64
_DAMAGE = (ElementTree.ParseError, gzip.BadGzipFile, zlib.error, EOFError)
_TIMES = {"start", "end", "startopen", "endopen", "timestamp"}  # of a dynamic value


class _Builder(ElementTree.TreeBuilder):
    """Drops namespaces, which are all that differs between the versions in what we read."""

    depth = 0

    def doctype(self, *_: Any) -> None:
        raise ValueError("it has a DOCTYPE, whose entities could expand without limit")

    def start(self, tag: str, attrs: Any, /) -> Any:
        self.depth += 1
        if self.depth > MOST_DEPTH:
            raise ValueError(f"it is nested more than {MOST_DEPTH} deep")
        return super().start(tag.rpartition("}")[2], attrs)

    def end(self, tag: str, /) -> Any:
        self.depth -= 1
        return super().end(tag.rpartition("}")[2])


def _parse(path: Path) -> ElementTree.Element:
    with path.open("rb") as file:
        zipped = file.read(2) == b"\x1f\x8b"
    content = bytearray()
    with gzip.open(path) if zipped else path.open("rb") as file:
        while piece := file.read(1 << 20):
            content += piece
            if len(content) > MOST_BYTES:
                raise ValueError(f"it is over the {MOST_BYTES >> 20} MiB that a circuit may have")
    declared = re.match(rb"\s*<\?xml[^>]*encoding=.(?!utf)([\w-]+)", content, re.I)
    code_page = declared[1].decode() if declared else "cp1252"
    text = str(as_text(bytes(content), [code_page])).lstrip()
    parser = ElementTree.XMLParser(target=_Builder())
    for first in range(0, len(text), 4096):  # small pieces, since a refusal takes effect after one
        parser.feed(text[first : first + 4096])
    return parser.close()


def _nodes(graph: ElementTree.Element) -> dict[str, dict[str, str]]:
    declared = graph.findall("attributes[@class='node']/attribute")
    titles = {each.get("id"): each.get("title") or each.get("id", "") for each in declared}
    defaults = {titles[a.get("id")]: d.text or "" for a in declared for d in a.findall("default")}
    nodes: dict[str, dict[str, str]] = {}
    for node in graph.iter("node"):
        if (name := node.get("id")) is None or name in nodes:
            raise ValueError("a node has no id" if name is None else f"node {name} is repeated")
        nodes[name] = dict(defaults)
        for given in node.iterfind("attvalues/attvalue"):
            if (key := given.get("for")) not in titles:
                raise ValueError(f"node {name} has a value for {key}, which is no attribute's id")
            if _TIMES.intersection(given.attrib):
                raise ValueError(f"node {name}: {titles[key]} changes over time")
            nodes[name][titles[key]] = given.get("value", "")
    return nodes


def read_gexf(path: Path) -> tuple[dict[str, dict[str, str]], list[tuple[str, str]]]:
    """Each node's attributes as text, with the defaults filled in, and the edges."""
    try:
        root = _parse(path)
        if root.tag != "gexf" or (graph := root.find("graph")) is None:
            raise ValueError("it has no <gexf> element with a <graph> in it")
        edges = [(edge.get("source", ""), edge.get("target", "")) for edge in graph.iter("edge")]
        if not all(map(all, edges)):
            raise ValueError("an edge has no source or no target")
        return _nodes(graph), edges
    except (*_DAMAGE, LookupError, ValueError) as error:
        raise ValueError(f"{path} cannot be read as GEXF: {error}") from None
