import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch_geometric.nn import GAT, GCN, GCNConv, GraphSAGE, Sequential

import gnncal_utils as gu


class Handwritten(nn.Module):
    def __init__(self, outputs=4, finish=lambda logits: logits):
        super().__init__()
        self.last, self.first = GCNConv(8, outputs), GCNConv(120, 8, cached=True)  # not in the order of use
        self.norm, self.finish = nn.BatchNorm1d(8), finish

    def hidden(self, x, edge_index):
        return F.dropout(self.norm(self.first(x, edge_index)).relu(), 0.5, self.training)

    def forward(self, x, edge_index):
        return self.finish(self.last(self.hidden(x, edge_index), edge_index))


class TakesData(Handwritten):
    def forward(self, data):
        return super().forward(data.x, data.edge_index).log_softmax(1)


@pytest.fixture
def data(graph):
    data, split = graph.clone(), gu.public_split(graph)
    data.train_mask, data.val_mask, data.test_mask = split.train, split.val, split.test
    torch.manual_seed(0)
    return data


@pytest.mark.parametrize("kind", [GCN, GAT, GraphSAGE])
def test_pygs_own_models_are_audited(kind, data):
    model = kind(120, 16, 3, 4, dropout=0.5)
    pred = gu.from_model(model, data)
    torch.testing.assert_close(pred.logits, model.eval()(data.x, data.edge_index))
    torch.testing.assert_close(model.convs[-1](pred.embedding, data.edge_index), pred.logits)
    assert gu.audit(pred).to_dict()["nodes"] == data.test_mask.sum()


@pytest.mark.parametrize("kind", [Handwritten, TakesData])
def test_a_model_in_training_mode_is_left_as_it_was(kind, data):
    model = kind()
    model.last.eval()
    state, modes = (
        {name: value.clone() for name, value in model.state_dict().items()},
        [m.training for m in model.modules()],
    )
    first, second = gu.from_model(model, data), gu.from_model(model, data)
    assert torch.equal(first.logits, second.logits)
    assert [module.training for module in model.modules()] == modes
    assert all(torch.equal(value, state[name]) for name, value in model.state_dict().items())
    assert model.first._cached_edge_index is None
    assert not any(module._forward_hooks or module._forward_pre_hooks for module in model.modules())
    torch.testing.assert_close(first.embedding, model.eval().hidden(data.x, data.edge_index))


def test_other_shapes_of_model(data):
    chain = Sequential("x, edge_index", [(GCNConv(120, 8), "x, edge_index -> x"), nn.ReLU(), nn.Linear(8, 4)])
    assert gu.from_model(chain, data).embedding.shape == (900, 8)
    assert gu.from_model(nn.Sequential(nn.Linear(120, 6), nn.Linear(6, 4)), data, args=[data.x]).embedding.shape == (
        900,
        6,
    )
    single = gu.from_model(GCNConv(120, 4), data)
    assert torch.equal(single.embedding, single.logits)


@pytest.mark.parametrize("finish", [lambda z: z, torch.squeeze])
def test_one_output_is_the_logit_of_class_one(data, finish):
    data.y, model = (data.y > 1).float()[:, None], Handwritten(1, finish).eval()
    torch.testing.assert_close(
        gu.from_model(model, data).probs[:, 1], model(data.x, data.edge_index).flatten().sigmoid()
    )


def test_a_named_embedding(data):
    model = Handwritten()
    for name in ("first", model.first):
        torch.testing.assert_close(
            gu.from_model(model, data, embedding=name).embedding, model.first(data.x, data.edge_index)
        )
    with pytest.raises(gu.InputError, match=r"last.*first"):
        gu.from_model(model, data, embedding="second")


def test_probabilities_are_never_guessed(data):
    model = Handwritten(finish=lambda logits: logits.softmax(1)).eval()
    with pytest.raises(gu.InputError, match="returns='probs'"):
        gu.from_model(model, data)
    torch.testing.assert_close(gu.from_model(model, data, returns="probs").probs, model(data.x, data.edge_index))


def test_index_lists_and_several_splits(data):
    expected = data.val_mask
    data.valid_idx = data.pop("val_mask").nonzero()[:, 0].tolist()
    assert torch.equal(gu.from_model(Handwritten(), data).split.val, expected)
    data.train_mask = data.train_mask[:, None].repeat(1, 10)
    with pytest.raises(gu.InputError, match="several splits"):
        gu.from_model(Handwritten(), data)
