"""The titles under which a table holds the two ends of its edges."""

import re

from .node_ids import Nodes
from .table_columns import plain

HEADERS: tuple[tuple[str, str], ...] = (("source", "target"), ("src", "dst"), ("from", "to"))
HEADERS += (("start", "end"), ("source", "destination"))
HEADERS += (("src", "dest"), ("src", "tgt"), ("head", "tail"), ("row", "col"))
# Titles of what else an edge list may hold.
NO_END = re.compile(r"w|weights?|value|count|score|time(stamp)?|ts|date|year|type|rel(ation)?|label|(edge)?id|key")


def named_ends(cells: list[str]) -> list[int]:
    """The places of source and target. `source_id`, `FromNodeId` and Neo4j's `:START_ID(Paper)` count too."""
    exact = [cell.lower() for cell in cells]
    loose = [re.sub(r"^node|(node)?(id|idx|index)?$", "", plain(re.sub(r"\(.*\)", "", cell))) for cell in cells]
    neo4j = [title if ":" in cell else "" for cell, title in zip(cells, loose, strict=True)]
    for titles, pairs in ((exact, HEADERS[:3]), (neo4j, HEADERS), (loose, HEADERS)):
        for pair in pairs:
            if set(pair) <= set(titles):
                return [titles.index(end) for end in pair]
    return []


def is_edge_header(cells: list[str], nodes: Nodes) -> bool:
    """In a graph of words, `head,tail` may be an edge."""
    ends = [cells[place] for place in named_ends(cells)]
    return ends == list(HEADERS[0]) or not all(map(nodes.is_node, ends))
