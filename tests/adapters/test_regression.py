"""A regression model is refused for that cause, whatever its output looks like."""

import pytest
import torch
from torch import nn
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GCN, global_mean_pool

import gnncal_utils as gu

ROWS = 300
TARGETS = {
    "real": lambda: torch.randn(ROWS),
    "a column": lambda: torch.randn(ROWS, 1),
    "shares": lambda: torch.rand(ROWS),
    "with gaps": lambda: torch.randn(ROWS).index_fill(0, torch.arange(10), torch.nan),
    "counts": lambda: torch.randint(500, [ROWS]),
    "counts as floats": lambda: torch.randint(500, [ROWS]).float(),
    "years": lambda: torch.randint(1990, 2020, [ROWS]),
    "signed": lambda: torch.randint(-50, 50, [ROWS]),
    "three targets": lambda: torch.randn(ROWS, 3),
}
OUTPUTS = {
    "plain": lambda out: out,
    "squeezed": lambda out: out.squeeze(-1),
    "sigmoid": torch.sigmoid,
    "with the hidden layer": lambda out: (out, out.repeat(1, 8)),
}


class Regressor(nn.Module):
    def __init__(self, outputs, finish, pooled=False):
        super().__init__()
        self.gnn, self.finish, self.pooled = GCN(3, 4, 1, outputs), finish, pooled

    def forward(self, x, edge_index, batch=None):
        out = self.gnn(x, edge_index)
        return self.finish(global_mean_pool(out, batch) if self.pooled else out)


@pytest.mark.parametrize("output", OUTPUTS)
@pytest.mark.parametrize("target", TARGETS)
def test_regression_is_named(target, output):
    torch.manual_seed(0)
    y = TARGETS[target]()
    outputs = y[0].numel()
    model = Regressor(outputs, OUTPUTS[output])
    data = Data(x=torch.randn(ROWS, 3), edge_index=torch.randint(ROWS, (2, 600)), y=y)
    batch = data.clone().update({"n_id": torch.arange(ROWS), "batch_size": ROWS})
    graphs = [Data(x=torch.randn(2, 3), edge_index=torch.tensor([[0], [1]]), y=row[None]) for row in y]
    for attempt in (
        lambda: gu.from_model(model, data),
        lambda: gu.from_loader(model, test=[batch]),
        lambda: gu.from_loader(model, test=[batch], data=data),
        lambda: gu.from_loader(Regressor(outputs, OUTPUTS[output], pooled=True), test=DataLoader(graphs, 100)),
    ):
        with pytest.raises(gu.InputError, match="regression"):
            attempt()


def test_ratings_are_no_classes_for_a_model_with_one_output():
    data = Data(x=torch.randn(ROWS, 3), edge_index=torch.randint(ROWS, (2, 600)), y=1 + torch.arange(ROWS) % 5)
    with pytest.raises(gu.InputError, match=r"5 values.*regression"):
        gu.from_model(Regressor(1, OUTPUTS["plain"]), data)
