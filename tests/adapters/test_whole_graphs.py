"""`from_loader` on batches of whole graphs, with MUTAG and PROTEINS as real cases."""

import re

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import SubsetRandomSampler
from torch_geometric.data import Batch, Data, HeteroData
from torch_geometric.io import read_tu_data
from torch_geometric.loader import DataListLoader, DataLoader, DenseDataLoader, ImbalancedSampler
from torch_geometric.nn import GIN, DenseSAGEConv, SAGEConv, global_add_pool, global_mean_pool, to_hetero
from torch_geometric.transforms import ToDense

import gnncal_utils as gu

pytestmark = pytest.mark.filterwarnings("error::gnncal_utils.CalibrationWarning")


class Pooled(nn.Module):
    def __init__(self, features=3, outputs=2, finish=lambda logits: logits):
        super().__init__()
        self.body, self.head, self.finish = GIN(features, 16, 2), nn.Linear(16, outputs), finish

    def forward(self, x, edge_index, batch=None):
        return self.finish(self.head(global_add_pool(self.body(x, edge_index), batch)))


def scores_of(model, graphs):
    batch = Batch.from_data_list(graphs)
    return model.eval()(batch.x, batch.edge_index, batch.batch).detach()


@pytest.fixture
def graphs():
    torch.manual_seed(0)
    sizes = torch.randint(2, 7, [41]).tolist()
    return [Data(x=torch.randn(n, 3), edge_index=torch.randint(n, (2, 5)), y=torch.randint(2, [1])) for n in sizes]


@pytest.mark.parametrize(
    "loader",
    [
        lambda graphs: DataLoader(graphs, 8, shuffle=True, drop_last=True),
        lambda graphs: DataLoader(graphs, 8, sampler=ImbalancedSampler(graphs)),
        lambda graphs: DataLoader([*graphs, graphs[0]], 8, sampler=SubsetRandomSampler(range(len(graphs)))),
        lambda graphs: DataListLoader(graphs, 8, shuffle=True),
        lambda graphs: iter(DataLoader(graphs, 8)),
        lambda graphs: graphs,
        Batch.from_data_list,
    ],
    ids=["shuffled", "resampled", "subset", "lists", "generator", "data set", "one batch"],
)
def test_each_graph_gets_one_row_in_the_order_of_its_data_set(graphs, loader):
    model = Pooled()
    pred = gu.from_loader(model, *map(loader, (graphs[:17], graphs[17:26], graphs[26:])))
    assert torch.allclose(pred.logits, scores_of(model, graphs), atol=1e-5)
    assert pred.labels.tolist() == [int(graph.y) for graph in graphs]
    assert pred.mask("val").nonzero()[:, 0].tolist() == list(range(17, 26))
    assert (pred.about, pred.edge_index, pred.features, pred.notes) == ("graphs", None, None, ())
    assert pred.reading["embedding"] == "the input of head"


@pytest.mark.parametrize("outputs", [1, 2])
def test_a_squeezed_last_batch_of_one_graph(graphs, outputs):
    model = Pooled(outputs=outputs, finish=torch.squeeze)
    pred = gu.from_loader(model, test=DataLoader(graphs, 8))
    assert torch.allclose(pred.logits[:, -outputs:], scores_of(model, graphs).reshape(41, -1), atol=1e-5)


@pytest.mark.parametrize(
    "form", [int, lambda y: y.float()[None], lambda y: F.one_hot(y, 2), lambda y: F.one_hot(y, 2)[0]]
)
def test_labels_in_other_forms_and_a_loader_without_any(graphs, form):
    labels = [int(graph.y) for graph in graphs]
    labelled = [graph.clone().update({"y": form(graph.y)}) for graph in graphs[:33]]
    unlabelled = [Data(x=graph.x, edge_index=graph.edge_index) for graph in graphs[33:]]
    pred = gu.from_loader(Pooled(), val=DataLoader(labelled, 8), test=DataLoader(unlabelled, 8))
    assert pred.labels.tolist() == labels[:33] + [-1] * 8


def test_dense_batches(graphs):
    class Dense(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.head = DenseSAGEConv(3, 8), nn.Linear(8, 2)

        def forward(self, x, adj, mask=None):
            return self.head(self.conv(x, adj, mask).mean(1)).log_softmax(-1), x.sum(), adj.sum()

    model = Dense()
    dense = [ToDense(6)(graph) for graph in graphs]
    whole = next(iter(DenseDataLoader(dense, 41)))
    pred = gu.from_loader(model, test=DenseDataLoader(dense, 8, shuffle=True))
    assert torch.allclose(pred.logits, model(whole.x, whole.adj, whole.mask)[0], atol=1e-5)
    assert pred.about == "graphs"
    with pytest.raises(gu.InputError, match="from_loader"):
        gu.from_model(model, whole)


def test_heterogeneous_graphs(graphs):
    class Body(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = SAGEConv((3, 3), 8)

        def forward(self, x, edge_index):
            return self.conv(x, edge_index)

    class ByType(nn.Module):
        def __init__(self, metadata):
            super().__init__()
            self.body, self.head = to_hetero(Body(), metadata), nn.Linear(8, 2)

        def forward(self, x_dict, edge_index_dict, batch_dict):
            return self.head(global_mean_pool(self.body(x_dict, edge_index_dict)["atom"], batch_dict["atom"]))

    typed = [HeteroData(atom={"x": g.x}, atom__to__atom={"edge_index": g.edge_index}, y=g.y) for g in graphs]
    model = ByType(typed[0].metadata())
    whole = Batch.from_data_list(typed)
    pred = gu.from_loader(model, test=DataLoader(typed, 8, shuffle=True))
    assert torch.allclose(pred.logits, model(whole.x_dict, whole.edge_index_dict, whole.batch_dict), atol=1e-5)
    assert torch.equal(pred.labels, whole.y)


def test_the_nodes_of_many_graphs_keep_their_edges(graphs):
    graphs = [graph.update({"y": torch.randint(2, [graph.num_nodes])}) for graph in graphs]
    model = GIN(3, 8, 2, 2)
    pred = gu.from_loader(model, val=DataLoader(graphs[:9], 4), test=DataLoader(graphs[9:], 4, shuffle=True))
    whole = gu.from_model(model, Batch.from_data_list(graphs))
    assert pred.about == "nodes"
    assert torch.allclose(pred.logits, whole.logits, atol=1e-5)
    assert torch.equal(pred.edge_index, whole.edge_index)
    assert torch.equal(pred.labels, whole.labels)


def test_refusals(graphs):
    with pytest.raises(gu.InputError, match="from_loader"):
        gu.from_model(Pooled(), Batch.from_data_list(graphs))
    with pytest.raises(gu.InputError, match="a row for each label"):
        gu.from_loader(GIN(3, 8, 2, 2), test=DataLoader(graphs, 8))
    for size in (1, 8):
        tasks = [graph.clone().update({"y": torch.randint(2, (1, 3))}) for graph in graphs]
        with pytest.raises(gu.InputError, match="multilabel=True"):
            gu.from_loader(Pooled(outputs=3), test=DataLoader(tasks, size))
    pred = gu.from_loader(Pooled(), val=DataLoader(graphs[:30], 8), test=DataLoader(graphs[30:], 8))
    with pytest.raises(gu.InputError, match="these rows are graphs"):
        pred.edge_index = graphs[0].edge_index


def mutag(folder):
    whole, slices, _ = read_tu_data(str(next((folder / "MUTAG").rglob("MUTAG_A.txt")).parent), "MUTAG")
    nodes, edges = (slices[key].diff().tolist() for key in ("x", "edge_index"))
    parts = zip(whole.x.split(nodes), whole.edge_index.split(edges, dim=1), whole.y.split(1), strict=True)
    return [Data(x=x, edge_index=edge_index, y=y) for x, edge_index, y in parts]


def proteins(folder):
    lines = (list(map(int, line.split())) for line in (folder / "PROTEINS.txt").read_text().splitlines()[1:])
    graphs = []
    for nodes, label in lines:
        rows = [next(lines) for _ in range(nodes)]
        edges = torch.tensor([[node, other] for node, row in enumerate(rows) for other in row[2:]]).T
        graphs.append(Data(x=torch.eye(3)[[row[0] for row in rows]], edge_index=edges, y=torch.tensor([label])))
    return graphs


@pytest.mark.parametrize(("read", "count"), [(mutag, 188), (proteins, 1113)])
@pytest.mark.slow
def test_real_graphs_from_training_to_a_report(read, count, folder, tmp_path):
    graphs = read(folder("GNNCAL_AS_PUBLISHED"))
    torch.manual_seed(0)
    graphs = [graphs[place] for place in torch.randperm(count)]
    train, val, test = (DataLoader(graphs[start::3], 128, shuffle=True) for start in range(3))
    model = Pooled(graphs[0].num_features)
    optimiser = torch.optim.Adam(model.parameters(), lr=0.01)
    for batch in list(train) * 10:
        optimiser.zero_grad()
        F.cross_entropy(model(batch.x, batch.edge_index, batch.batch), batch.y).backward()
        optimiser.step()
    gu.from_loader(model, train, val, test).save(tmp_path / "graphs.npz")
    pred = gu.load_predictions(tmp_path / "graphs.npz")
    report = gu.audit(pred, device="cpu")
    text = " ".join(str(report).split())
    assert f"Scores on {len(test.dataset)} graphs" in text
    assert not re.search(r"(?<![-.\w])[Nn]odes?\b", text)
    assert "graph factors" not in report.left_out
    assert report.calibrator.transform(pred).about == "graphs"
    with pytest.raises(gu.InputError, match="gats needs"):
        gu.make_calibrator("gats").fit(pred)


def test_graphs_that_were_once_neighbour_batches_are_whole_graphs(graphs):
    model = Pooled()
    cut_out = [graph.clone().update({"n_id": torch.arange(graph.num_nodes), "batch_size": 1}) for graph in graphs]
    pred = gu.from_loader(model, test=DataLoader(cut_out, 8))
    assert pred.about == "graphs"
    assert torch.allclose(pred.logits, scores_of(model, graphs), atol=1e-5)
