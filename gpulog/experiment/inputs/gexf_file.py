"""Reads GEXF 1.1 to 1.3, gzipped or not, within limits."""

import collections
import gzip
import io
import re
import zlib
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import networkx

from gpulog.text import as_text

MOST_BYTES, MOST_DEPTH = 512 << 20, 64
_NAMESPACE = "http://www.gexf.net/1.2draft"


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


def read_gexf(path: Path) -> tuple[dict[str, dict[str, Any]], list[tuple[str, str]]]:
    """Each node's attributes as text, with the defaults filled in, and the edges."""
    try:
        root = _parse(path)
        if root.tag != "gexf" or root.find("graph") is None:
            raise ValueError("it has no <gexf> element with a <graph> in it")
        ids = [node.get("id", "") for node in root.iter("node")]
        for node, count in collections.Counter(ids).most_common(1):
            if count > 1:
                raise ValueError(f"node {node} is repeated")
        for attribute in root.iter("attribute"):
            attribute.set("type", "string")  # networkx refuses TRUE, and names no node if it fails
        for element in (*root.iter("graph"), *root.iter("edge")):
            element.attrib.pop("type", None)
            element.set("defaultedgetype", "directed")
        root.attrib = {"xmlns": _NAMESPACE, "version": "1.2"}
        graph = networkx.read_gexf(io.BytesIO(ElementTree.tostring(root)))
    except (
        ElementTree.ParseError,
        networkx.NetworkXError,
        gzip.BadGzipFile,
        zlib.error,
        EOFError,
        LookupError,
        TypeError,
        ValueError,
    ) as error:
        raise ValueError(f"{path} cannot be read as GEXF: {error}") from None
    defaults = graph.graph.get("node_default", {})
    return {node: defaults | graph.nodes[node] for node in ids}, list(graph.edges())
