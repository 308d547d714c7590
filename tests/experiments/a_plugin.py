"""A user's file for `--plugin`."""

import torch
from torch_geometric.nn import SAGEConv

import gnncal_utils as gu


@gu.register_calibrator
class Own(gu.Calibrator):
    name = "own_ts"

    def learn(self, pred):
        return {"temperature": 2.0 * gu.make_calibrator("ts").fit(pred).temperature}

    def apply(self, pred, state):
        return pred.logits / state["temperature"]


class Conv(SAGEConv):
    def message(self, x_j):
        return x_j.relu()


class Net(torch.nn.Module):
    def __init__(self, features, classes, config):
        super().__init__()
        self.conv = Conv(-1, 8)
        self.last = torch.nn.Sequential(torch.nn.Dropout(config.dropout), torch.nn.Linear(8, classes))

    def forward(self, x, edge_index):
        return self.last(self.conv(10 * x, edge_index))


gu.register_backbone("own-net", Net)
