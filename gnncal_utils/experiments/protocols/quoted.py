"""Figures quoted from the two papers."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ...core.errors import check_choice
from ...core.graph import adjacency, degrees
from ...datasets.catalogue import CATALOGUE
from ...datasets.graph_file import graph_parts
from ...metrics.factors import same_neighbours

FERRINI_EDGES = {"cora": 5429, "citeseer": 4732, "pubmed": 44338}  # their Table 4


def published(**where: object) -> pd.DataFrame:
    """The table cells of Ferrini et al. and of Hsu et al., as printed.

    Args:
        where: a value for any of the columns, such as `dataset="cora"`; only the rows that have it are kept.

    Returns:
        A row a cell, named by `paper`, `dataset`, `backbone`, `method`, `metric`, `bins` and `gamma`. Its `mean`
        and `sd` are in percent (the effective sample size, `ess`, is a count).

    >>> cell = gu.experiments.published(dataset="cora", backbone="gat", method="uncalibrated", metric="ece")
    >>> cell["mean"].tolist()
    [23.31]
    """
    table = pd.read_csv(Path(__file__).with_name("quoted.csv"))
    for column, value in where.items():
        check_choice("a column's name", column, list(table))
        table = table[table[column] == value]
    return table.reset_index(drop=True)


def graph_statistics(graph: Any) -> pd.DataFrame:
    """The graph's size and homophily, beside the papers' tables where they list it.

    Homophily is the share of a node's neighbours that have its label, averaged over the nodes (Pei et al. 2020).
    Unlabelled nodes are left out of it.

    Args:
        graph: a PyG `Data` with `x`, `edge_index` and `y`. Its `name` finds it in the papers.

    Returns:
        The rows nodes, edges (each counted in both directions), features, classes and homophily (in percent), in
        the column `ours` and in one for each paper that lists the graph.

    >>> gu.experiments.graph_statistics(gu.load_graph("synthetic")).loc["classes", "ours"]
    6
    """
    x, edges, labels = graph_parts(graph)
    matrix = adjacency(edges, len(labels))
    name = getattr(graph, "name", "")
    known = np.flatnonzero(labels >= 0)
    classes = labels.numpy()[known]
    labelled = matrix[known][:, known]
    homophily = 100 * np.mean(same_neighbours(labelled, classes, classes) / np.maximum(degrees(labelled), 1))
    columns: dict[str, list[Any]] = {
        "ours": [len(labels), matrix.nnz, x.shape[1], int(labels.max()) + 1, round(homophily, 2)]
    }
    if (entry := CATALOGUE.get(name)) and entry.homophily:
        columns["Hsu (quoted)"] = [entry.nodes, entry.edges, entry.features, entry.classes, entry.homophily]
        if name in FERRINI_EDGES:
            columns["Ferrini (quoted)"] = [entry.nodes, FERRINI_EDGES[name], entry.features, entry.classes, ""]
    return pd.DataFrame(columns, index=["nodes", "edges", "features", "classes", "homophily (%)"], dtype=object)
