"""Models with several yes/no tasks, and the positive class."""

import pytest
import torch
from torch import nn
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GCN, MLP, GraphSAGE, to_hetero

import gnncal_utils as gu
from gnncal_utils.core.notes import codes_of
from tests.adapters.test_loader import by_hand
from tests.adapters.test_whole_graphs import Pooled, scores_of

pytestmark = pytest.mark.filterwarnings("error::gnncal_utils.CalibrationWarning")

NAMES = ["toxic", "oily", "sweet"]


class Finished(nn.Module):
    def __init__(self, finish, outputs=3):
        super().__init__()
        self.gnn, self.finish = GCN(120, 8, 2, outputs), finish

    def forward(self, x, edge_index):
        return self.finish(self.gnn(x, edge_index))


def answers(rows, tasks=3):
    return torch.tensor([0, 1, torch.nan])[torch.randint(3, (rows, tasks))]


def small_graphs(labels):
    return [Data(x=torch.randn(3, 3), edge_index=torch.randint(3, (2, 4)), y=y) for y in labels]


@pytest.mark.parametrize("tasks", [1, 3])
def test_nodes_with_and_without_edges(data, tasks):
    data.y = answers(900, tasks)
    alone = Data(x=data.x, y=data.y.nan_to_num(-1).long().squeeze())
    for model, given in ((GCN(120, 8, 2, tasks), data), (MLP([120, 8, tasks]), alone)):
        found = gu.from_model(model, given, multilabel=True, class_names=NAMES[:tasks])
        arguments = (data.x, data.edge_index) if given is data else (data.x,)
        assert found.task_names == NAMES[:tasks]
        assert torch.allclose(found.logits, model.eval()(*arguments), atol=1e-6)
        assert torch.equal(found.labels, data.y.nan_to_num(-1).long())
        assert found.embedding.shape == (900, 8)
        assert (found.edge_index is None) == (given is alone)


def test_neighbour_batches_give_what_the_whole_graph_gives(data):
    data.y = answers(900)
    model = GraphSAGE(120, 8, 2, 3)
    whole = gu.from_model(model, data, multilabel=True)
    loaders = [by_hand(data, mask, batch_size=500) for mask in (data.train_mask, ~data.train_mask)]
    for given in (loaders, map(list, loaders)):
        found = gu.from_loader(model, *given, multilabel=True)
        assert torch.allclose(found.logits, whole.logits, atol=1e-5)
        assert torch.equal(found.labels, whole.labels)


def test_one_type_of_node(hetero):
    hetero["paper"].y = torch.rand(900, 3) < 0.3
    model = to_hetero(GraphSAGE((-1, -1), 8, 1, 3), hetero.metadata())
    logits = model(hetero.x_dict, hetero.edge_index_dict)["paper"]
    found = gu.from_model(model, hetero, node_type="paper", multilabel=True)
    assert torch.allclose(found.logits, logits, atol=1e-5)
    assert torch.equal(found.labels.bool(), hetero["paper"].y)


@pytest.mark.parametrize("form", [lambda y: y[None], lambda y: y], ids=["a row", "a vector"])
@pytest.mark.parametrize(("tasks", "size"), [(1, 4), (3, 4), (4, 1)])
def test_whole_graphs(form, tasks, size):
    torch.manual_seed(0)
    labels = answers(9, tasks)
    graphs = small_graphs(map(form, labels)) + small_graphs([None] * 5)
    model = Pooled(outputs=tasks, finish=torch.squeeze)
    found = gu.from_loader(model, val=DataLoader(graphs[:9], size), test=DataLoader(graphs[9:], size), multilabel=True)
    assert found.about == "graphs"
    expected = torch.cat([scores_of(model, part).reshape(-1, tasks) for part in (graphs[:9], graphs[9:])])
    assert torch.allclose(found.logits, expected, atol=1e-5)
    assert found.labels.tolist() == labels.nan_to_num(-1).tolist() + [[-1] * tasks] * 5


def test_what_the_model_returns(data):
    data.y = answers(900)
    model = Finished(lambda logits: (logits.sigmoid(), logits.repeat(1, 2), logits))
    logits = gu.from_model(model, data, multilabel=True).logits
    assert torch.allclose(logits, model.eval()(data.x, data.edge_index)[2])
    model.finish = torch.sigmoid
    assert torch.allclose(gu.from_model(model, data, multilabel=True, returns="probs").logits, logits, atol=1e-5)
    for finish, message in (
        (torch.sigmoid, "returns='probs'"),
        (lambda logits: logits.log_softmax(1), "log-softmax"),
        (lambda logits: logits[:, :2], "a column a task"),
    ):
        model.finish = finish
        with pytest.raises(gu.InputError, match=message):
            gu.from_model(model, data, multilabel=True)
    for target in (torch.randn(900, 3), torch.randint(9, (900, 3))):
        with pytest.raises(gu.InputError, match="regression"):
            gu.from_model(Finished(torch.clone), data.update({"y": target}), multilabel=True)


@pytest.mark.parametrize("finish", [torch.clone, torch.sigmoid])
def test_tasks_that_never_come_together_are_not_one_hot(data, finish):
    def never_together(rows):
        return (torch.arange(rows)[:, None] % 10 == torch.tensor([0, 1])).float()

    data.y = never_together(900)
    model = Finished(finish, outputs=2)
    graphs = small_graphs(never_together(60)[:, None])
    for attempt in (
        lambda **told: gu.from_model(model, data, **told),
        lambda **told: gu.from_model(model, Data(x=data.x, edge_index=data.edge_index, y=data.y), **told),
        lambda **told: gu.from_loader(model, test=by_hand(data, data.test_mask, batch_size=900), **told),
        lambda **told: gu.from_loader(Pooled(finish=finish), test=DataLoader(graphs, 7), **told),
    ):
        returns = "probs" if finish is torch.sigmoid else "logits"
        for told in ({}, {"returns": returns}):
            with pytest.raises(gu.InputError, match="multilabel=True"):
                attempt(**told)
        rates = attempt(multilabel=True, returns=returns).labels.float().mean(0)
        assert rates.tolist() == pytest.approx([0.1, 0.1], abs=0.03)


def test_after_a_softmax_a_row_without_a_1_is_unlabelled(data):
    labels = torch.arange(900) % 4 - 1
    data.y = (labels[:, None] == torch.arange(3)).float()
    assert torch.equal(gu.from_model(Finished(lambda logits: logits.log_softmax(1)), data).labels, labels)


def test_the_positive_class(data):
    data.y = (torch.arange(900) % 10 > 0).long()
    model, names = GCN(120, 8, 2, 2), ["fraud", "legit"]
    assert gu.from_model(model, data, class_names=names).positive == "fraud"
    for pred in (
        gu.from_model(model, data, class_names=names, positive="legit"),
        gu.from_loader(Pooled(), test=DataLoader(small_graphs([0, 1, 1])), class_names=names, positive=1),
    ):
        assert (pred.positive, pred.positive_told) == ("legit", True)
        assert "positive_guessed" not in codes_of(pred.notes)
    with pytest.raises(gu.InputError, match="positive="):
        gu.from_model(model, data, positive=1, multilabel=True)
