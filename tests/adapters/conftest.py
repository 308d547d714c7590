import pytest
import torch
from torch_geometric.data import HeteroData

import gnncal_utils as gu


@pytest.fixture
def data(graph):
    """900 nodes, 120 features and 4 classes, with masks."""
    data, split = graph.clone(), gu.public_split(graph)
    data.train_mask, data.val_mask, data.test_mask = split.train, split.val, split.test
    torch.manual_seed(0)
    return data


@pytest.fixture(scope="session")
def with_words():
    """A graph's nodes as papers, beside its features as words, each joined to the papers that have it."""

    def made(data):
        graph = HeteroData()
        graph["word"].x = torch.randn(data.num_features, 8, generator=torch.Generator().manual_seed(0))
        graph["paper"].update({key: data[key] for key in ("x", "y", "train_mask", "val_mask", "test_mask")})
        graph["paper", "cites", "paper"].edge_index = data.edge_index
        graph["word", "in", "paper"].edge_index = data.x.nonzero().T.flip(0).contiguous()
        graph["paper", "has", "word"].edge_index = data.x.nonzero().T.contiguous()
        return graph

    return made


@pytest.fixture
def hetero(data, with_words):
    return with_words(data)
