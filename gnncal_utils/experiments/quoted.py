"""Figures quoted from the two papers."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..data.catalogue import CATALOGUE
from ..data.graph_file import graph_parts
from ..graph import adjacency, degrees
from ..metrics.factors import same_neighbours

FERRINI_EDGES = {"cora": 5429, "citeseer": 4732, "pubmed": 44338}  # their Table 4


def published(**where: object) -> pd.DataFrame:
    """The papers' table cells, in percent (ESS as a count), filtered by column: `published(dataset="cora")`."""
    table = pd.read_csv(Path(__file__).with_name("quoted.csv"))
    for column, value in where.items():
        table = table[table[column] == value]
    return table.reset_index(drop=True)


def graph_statistics(graph: Any) -> pd.DataFrame:
    """The graph's size and homophily (Pei et al., in percent), beside the papers' tables where they list it."""
    x, edges, labels = graph_parts(graph)
    matrix, name = adjacency(edges, len(labels)), getattr(graph, "name", "")
    homophily = 100 * np.mean(same_neighbours(matrix, labels.numpy(), labels.numpy()) / np.maximum(degrees(matrix), 1))
    columns: dict[str, list[Any]] = {
        "ours": [len(labels), matrix.nnz, x.shape[1], int(labels.max()) + 1, round(homophily, 2)]
    }
    if (entry := CATALOGUE.get(name)) and entry.homophily:
        columns["Hsu (quoted)"] = [entry.nodes, entry.edges, entry.features, entry.classes, entry.homophily]
        if name in FERRINI_EDGES:
            columns["Ferrini (quoted)"] = [entry.nodes, FERRINI_EDGES[name], entry.features, entry.classes, ""]
    return pd.DataFrame(columns, index=["nodes", "edges", "features", "classes", "homophily (%)"], dtype=object)
