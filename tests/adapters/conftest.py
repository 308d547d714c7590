import pytest
import torch

import gnncal_utils as gu


@pytest.fixture
def data(graph):
    """900 nodes, 120 features and 4 classes, with masks."""
    data, split = graph.clone(), gu.public_split(graph)
    data.train_mask, data.val_mask, data.test_mask = split.train, split.val, split.test
    torch.manual_seed(0)
    return data
