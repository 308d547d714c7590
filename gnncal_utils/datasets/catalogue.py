"""The graphs that load by name, with the counts that a download must have."""

from typing import NamedTuple


class Entry(NamedTuple):
    loader: str  # a class of torch_geometric.datasets, or "ogb"
    argument: str
    nodes: int
    edges: int  # as the loader lists them: both directions for PyG, one for OGB
    features: int
    classes: int
    homophily: float | None = None  # percent, quoted from Hsu et al., Table 1


CATALOGUE = {
    "cora": Entry("Planetoid", "Cora", 2708, 10556, 1433, 7, 82.52),
    "citeseer": Entry("Planetoid", "CiteSeer", 3327, 9104, 3703, 6, 70.62),
    "pubmed": Entry("Planetoid", "PubMed", 19717, 88648, 500, 3, 79.24),
    "photo": Entry("Amazon", "Photo", 7650, 238162, 745, 8, 83.65),
    "computers": Entry("Amazon", "Computers", 13752, 491722, 767, 10, 78.53),
    "cs": Entry("Coauthor", "CS", 18333, 163788, 6805, 15, 83.20),
    "physics": Entry("Coauthor", "Physics", 34493, 495924, 8415, 5, 91.53),
    "corafull": Entry("CitationFull", "Cora", 19793, 126842, 8710, 70, 58.61),
    "roman_empire": Entry("HeterophilousGraphDataset", "Roman-empire", 22662, 65854, 300, 18),
    "amazon_ratings": Entry("HeterophilousGraphDataset", "Amazon-ratings", 24492, 186100, 300, 5),
    "minesweeper": Entry("HeterophilousGraphDataset", "Minesweeper", 10000, 78804, 7, 2),
    "tolokers": Entry("HeterophilousGraphDataset", "Tolokers", 11758, 1038000, 10, 2),
    "questions": Entry("HeterophilousGraphDataset", "Questions", 48921, 307080, 301, 2),
    "ogbn_arxiv": Entry("ogb", "arxiv", 169343, 1166243, 128, 40),
    "ogbn_products": Entry("ogb", "products", 2449029, 61859140, 100, 47),
}
