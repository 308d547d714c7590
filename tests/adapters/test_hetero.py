"""`from_model` on a heterogeneous graph."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch_geometric.nn import GraphConv, GraphSAGE, HANConv, HeteroConv, HGTConv, Linear, SAGEConv, to_hetero

import gnncal_utils as gu
from gnncal_utils.core.notes import codes_of

pytestmark = pytest.mark.filterwarnings("error::gnncal_utils.CalibrationWarning")


class Sage(nn.Module):
    def __init__(self, classes=4):
        super().__init__()
        self.first, self.last = SAGEConv((-1, -1), 16), SAGEConv((-1, -1), classes)

    def forward(self, x, edge_index):
        return self.last(self.first(x, edge_index).relu(), edge_index)


class WithHead(nn.Module):
    """One heterogeneous layer and a head for the papers, as in PyG's examples on DBLP and IMDB."""

    def __init__(self, conv, finish=lambda logits, hidden: logits):
        super().__init__()
        self.conv, self.head, self.finish = conv, Linear(-1, 4), finish

    def forward(self, x_dict, edge_index_dict):
        hidden = self.conv(x_dict, edge_index_dict)
        return self.finish(self.head(hidden["paper"]), hidden)


def by_edge_type(graph):
    return HeteroConv({edge_type: SAGEConv((-1, -1), 8) for edge_type in graph.edge_types})


def ready(model, graph):
    """The model with its lazy weights made, and its output."""
    return model, model.eval()(graph.x_dict, graph.edge_index_dict)


def test_to_hetero_gives_the_rows_split_and_edges_of_one_type(hetero):
    model, out = ready(to_hetero(Sage(), hetero.metadata()), hetero)
    pred = gu.from_model(model.train(), hetero, node_type="paper")
    assert model.training
    assert torch.equal(pred.logits, out["paper"])
    assert torch.equal(pred.labels, hetero["paper"].y)
    assert torch.equal(pred.split.val, hetero["paper"].val_mask)
    assert torch.equal(pred.features, hetero["paper"].x)
    assert torch.equal(pred.edge_index, hetero["cites"].edge_index)
    assert pred.embedding.shape == (900, 16)
    assert "data['paper', 'cites', 'paper'].edge_index, without the edges to other" in pred.reading["edges"]
    assert pred.notes == ()


def test_to_hetero_of_a_ready_made_model(hetero):
    model, out = ready(to_hetero(GraphSAGE((-1, -1), 8, 2, 4), hetero.metadata()), hetero)
    assert torch.equal(gu.from_model(model, hetero, node_type="paper").logits, out["paper"])


@pytest.mark.parametrize(
    "conv",
    [by_edge_type, lambda graph: HGTConv(-1, 8, graph.metadata()), lambda graph: HANConv(-1, 8, graph.metadata())],
    ids=["HeteroConv", "HGT", "HAN"],
)
def test_a_model_that_returns_one_tensor(hetero, conv):
    model, out = ready(WithHead(conv(hetero)), hetero)
    pred = gu.from_model(model, hetero, node_type="paper")
    assert torch.equal(pred.logits, out)
    assert torch.equal(pred.embedding, model.conv(hetero.x_dict, hetero.edge_index_dict)["paper"])
    assert torch.equal(gu.from_model(model, hetero, node_type="paper", embedding="conv").embedding, pred.embedding)


def test_dicts_inside_a_tuple_and_a_model_of_the_whole_graph(hetero):
    class OfData(WithHead):
        def forward(self, data):
            return super().forward(data.x_dict, data.edge_index_dict)

    model = OfData(by_edge_type(hetero), lambda logits, hidden: (hidden, {"paper": logits}))
    logits = model(hetero)[1]["paper"]
    assert torch.equal(gu.from_model(model, hetero, node_type="paper").logits, logits)


def test_another_type_of_the_same_size_is_not_taken_for_ours(hetero):
    hetero["word"].x = torch.randn(900, 8)
    model, out = ready(to_hetero(Sage(), hetero.metadata()), hetero)
    seen = []
    model.last["paper__cites__paper"].register_forward_pre_hook(lambda _, args: seen.append(args[0]))
    pred = gu.from_model(model, hetero, node_type="paper")
    assert torch.equal(pred.logits, out["paper"])
    assert torch.equal(pred.embedding, seen[0])
    assert codes_of(pred.notes) == ["node_types_of_equal_size"]
    words_only = ready(WithHead(by_edge_type(hetero), lambda _, hidden: {"word": hidden["word"]}), hetero)[0]
    with pytest.raises(gu.InputError, match="no tensor for the nodes to classify"):
        gu.from_model(words_only, hetero, node_type="paper")


def test_optional_weights_by_type_are_passed(hetero):
    class Weighted(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = GraphConv((-1, -1), 4)

        def forward(self, x, edge_index, edge_weight=None):
            return self.conv(x, edge_index, edge_weight)

    for store in hetero.edge_stores:
        store.edge_weight = torch.rand(store.num_edges)
    model = to_hetero(Weighted(), hetero.metadata())
    out = model(hetero.x_dict, hetero.edge_index_dict, hetero.edge_weight_dict)
    assert torch.equal(gu.from_model(model, hetero, node_type="paper").logits, out["paper"])


def test_optional_labels_are_withheld(hetero):
    class Peeking(WithHead):
        def forward(self, x_dict, edge_index_dict, y=None, y_dict=None):
            assert y is None
            assert y_dict is None
            return super().forward(x_dict, edge_index_dict)

    model, out = ready(Peeking(by_edge_type(hetero)), hetero)
    pred = gu.from_model(model, hetero, node_type="paper")
    assert torch.equal(pred.logits, out)
    assert codes_of(pred.notes) == ["argument_withheld"] * 2


def test_the_graph_is_every_edge_type_within_the_node_type_or_none(hetero):
    hetero["paper", "answers", "paper"].edge_index = torch.tensor([[0], [899]])
    pred = gu.from_model(ready(WithHead(by_edge_type(hetero)), hetero)[0], hetero, node_type="paper")
    assert pred.edge_index.shape[1] == hetero["cites"].num_edges + 1
    del hetero["paper", "answers", "paper"], hetero["paper", "cites", "paper"]
    pred = gu.from_model(ready(WithHead(by_edge_type(hetero)), hetero)[0], hetero, node_type="paper")
    assert pred.edge_index is None
    assert codes_of(pred.notes) == ["no_edges_within_type"]


def test_refusals(hetero, data):
    model = ready(WithHead(by_edge_type(hetero)), hetero)[0]
    for node_type in (None, "author"):
        with pytest.raises(gu.InputError, match=r"'word', 'paper'.*node_type='paper'"):
            gu.from_model(model, hetero, node_type=node_type)
    with pytest.raises(gu.InputError, match="one row for each of the 120 nodes"):
        gu.from_model(model, hetero, node_type="word")
    with pytest.raises(gu.InputError, match="is for a HeteroData"):
        gu.from_model(model, data, node_type="paper")
    hetero["paper"].y = (torch.rand(900, 4) < 0.5).float()
    with pytest.raises(gu.InputError, match="multilabel=True"):
        gu.from_model(model, hetero, node_type="paper")


@pytest.mark.slow
def test_coras_papers_and_words_from_training_to_a_calibrator(real_graph, with_words):
    graph = with_words(real_graph("cora"))
    papers = graph["paper"]
    papers.x = papers.x @ torch.randn(1433, 64, generator=torch.Generator().manual_seed(0)) / 4  # for speed
    torch.manual_seed(0)
    model = ready(to_hetero(Sage(7), graph.metadata()), graph)[0]
    optimiser = torch.optim.Adam(model.parameters(), lr=0.03)
    for _ in range(20):
        optimiser.zero_grad()
        logits = model(graph.x_dict, graph.edge_index_dict)["paper"]
        F.cross_entropy(logits[papers.train_mask], papers.y[papers.train_mask]).backward()
        optimiser.step()
    report = gu.audit(gu.from_model(model, graph, node_type="paper"), device="cpu")
    assert report.findings[0] == "over_confident"
    assert report.reading["edges"] == 5278
    assert report.recommendation["after"]["ece"] < report.metrics["ece"] / 2
