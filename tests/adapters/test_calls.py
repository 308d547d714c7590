"""However a model takes its input, `from_model` gives exactly its own logits, or says how to call it."""

from types import SimpleNamespace

import pytest
import torch
import torch_geometric.transforms as T
from torch import nn
from torch_geometric import EdgeIndex
from torch_geometric import nn as pyg
from torch_geometric.data import Data
from torch_geometric.utils import to_dense_adj, to_torch_coo_tensor, to_torch_csr_tensor

import gnncal_utils as gu
from gnncal_utils.core.notes import codes_of

pytestmark = [
    pytest.mark.filterwarnings("error::gnncal_utils.CalibrationWarning"),
    pytest.mark.filterwarnings("ignore:Sparse"),
]


@pytest.fixture
def weighted(data):
    data.edge_weight = 3 * torch.rand(data.num_edges)
    return data


def model_with(forward):
    """A two-layer GCN with this `forward`, in which `self.net(x, edges, weights)` does the work."""
    model = type("Net", (nn.Module,), {"forward": forward})()
    model.net, model.head = pyg.GCN(120, 8, 2, 4), nn.Identity()
    return model.eval()


def assert_own(pred, logits, data):
    """The logits are equal to the last bit, and the graph is that of `data`."""
    assert torch.equal(pred.logits, logits.reshape(900, 4))
    assert set(map(tuple, pred.edge_index.T.tolist())) == set(map(tuple, data.edge_index.T.tolist()))


FORWARDS = {
    "optional": lambda self, x, edge_index, edge_weight=None: self.net(x, edge_index, edge_weight),
    "required": lambda self, x, edge_index, edge_weight: self.net(x, edge_index, edge_weight),
    "keyword only": lambda self, *, edge_weight=None, edge_index, x: self.net(x, edge_index, edge_weight),
    "positional only": lambda self, x, edge_index, edge_weight=None, /: self.net(x, edge_index, edge_weight),
    "after a gap": lambda self, x, edge_index, flag=False, edge_weight=None: self.net(x, edge_index, edge_weight),
    "all optional": lambda self, x=None, edge_index=None, edge_weight=None: self.net(x, edge_index, edge_weight),
    "other order": lambda self, edge_weight, edge_index, x: self.net(x, edge_index, edge_weight),
    "other names": lambda self, feats, edges, weights=None: self.net(feats, edges, weights),
    "capitals": lambda self, A, X, edgeWeight=None: self.net(X, A, edgeWeight),
    "unknown names": lambda self, p, q, r: self.net(p, q, r),
    "a and b": lambda self, a, b, c: self.net(a, b, c),
    "graph as edges": lambda self, h, graph, w=None: self.net(h, graph, w),
    "graph as data": lambda self, g, features: self.net(features, g.edge_index, g.edge_weight),
    "data": lambda self, data: self.net(data.x, data.edge_index, data.edge_weight),
    "data as batch": lambda self, batch: self.net(batch.x, batch.edge_index, batch.edge_weight),
    "data as x": lambda self, x: self.net(x.x, x.edge_index, x.edge_weight),
    "optional data": lambda self, data=None: self.net(data.x, data.edge_index, data.edge_weight),
    "kwargs": lambda self, x, edge_index, **kwargs: self.net(x, edge_index, kwargs.get("edge_weight")),
    "only kwargs": lambda self, **kwargs: self.net(**kwargs),
    "args and kwargs": lambda self, *args, **kwargs: self.net(*args, **kwargs),
    "x and the rest": lambda self, x, *args, **kwargs: self.net(x, *args, **kwargs),
    "a state": lambda self, feats, edges, edge_weight=None, h=None: self.net(h or feats, edges, edge_weight),
    "optional labels": lambda self, x, edge_index, edge_weight=None, y=None, train_mask=None: (
        self.net(x, edge_index, edge_weight) if y is None and train_mask is None else None
    ),
}


@pytest.mark.parametrize("style", FORWARDS)
def test_edge_weights_reach_every_style_of_forward(style, weighted):
    model = model_with(FORWARDS[style])
    pred = gu.from_model(model, weighted)
    assert_own(pred, model.net(weighted.x, weighted.edge_index, weighted.edge_weight), weighted)
    assert pred.embedding.shape == (900, 8)


PYG = {
    "GCN": (lambda: pyg.GCN(120, 8, 2, 4, dropout=0.5), "x edge_index edge_weight"),
    "GAT": (lambda: pyg.GAT(120, 8, 2, 4, edge_dim=3), "x edge_index edge_attr"),
    "GATv2": (lambda: pyg.GAT(120, 8, 2, 4, v2=True, edge_dim=3, jk="cat"), "x edge_index edge_attr"),
    "GATv2 without": (lambda: pyg.GAT(120, 8, 2, 4, v2=True), "x edge_index"),
    "GIN": (lambda: pyg.GIN(120, 8, 2, 4, norm="batch_norm"), "x edge_index"),
    "MLP": (lambda: pyg.MLP([120, 8, 4]), "x"),
    "LINKX": (lambda: pyg.models.LINKX(900, 120, 8, 4, 1), "x edge_index edge_weight"),
    "PMLP": (lambda: pyg.models.PMLP(120, 8, 4, 2), "x edge_index"),
    "Cheb": (lambda: pyg.ChebConv(120, 4, 2), "x edge_index edge_weight"),
    "RGCN": (lambda: pyg.RGCNConv(120, 4, 2), "x edge_index edge_type"),
    "Sequential": (
        lambda: pyg.Sequential(
            "x, edge_index, edge_weight", [(pyg.GCNConv(120, 4), "x, edge_index, edge_weight -> x")]
        ),
        "x edge_index edge_weight",
    ),
}


@pytest.mark.parametrize("kind", PYG)
def test_pygs_models_get_what_they_use(kind, weighted):
    weighted.edge_attr = torch.randn(weighted.num_edges, 3)
    weighted.edge_type = torch.randint(2, [weighted.num_edges])
    make, names = PYG[kind]
    model = make()
    pred = gu.from_model(model, weighted)
    assert_own(pred, model.eval()(**{name: weighted[name] for name in names.split()}), weighted)


@pytest.mark.parametrize(
    "wrap",
    [pytest.param(torch.compile, marks=pytest.mark.slow), nn.DataParallel, torch.optim.swa_utils.AveragedModel],
    ids=lambda wrap: wrap.__name__,
)
def test_wrappers_are_seen_through(wrap, weighted):
    model = pyg.GCN(120, 8, 2, 4, dropout=0.5)
    pred = gu.from_model(wrap(model), weighted)
    assert model.training
    assert_own(pred, model.eval()(weighted.x, weighted.edge_index, weighted.edge_weight), weighted)
    assert pred.embedding.shape == (900, 8)


class Convolution(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(inputs, outputs))

    def forward(self, adj, h):
        return adj @ (h @ self.weight)


class TakesAdjacency(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = Convolution(120, 8), Convolution(8, 4)

    def forward(self, x, adj):
        return self.last(adj, self.first(adj, x).relu())


def dense(edges, weights, size):
    return to_dense_adj(edges, edge_attr=weights, max_num_nodes=size)[0]


@pytest.mark.parametrize("layout", [to_torch_coo_tensor, to_torch_csr_tensor, dense])
def test_an_adjacency_matrix_is_passed_and_kept_as_the_graph(layout, weighted):
    model, matrix = TakesAdjacency(), layout(weighted.edge_index, weighted.edge_weight, 900)
    expected, known = model(weighted.x, matrix), {"x": weighted.x, "y": weighted.y}
    for name in ("adj", "adj_t", "norm_adj", "edge_index"):
        pred = gu.from_model(model, Data(**known, **{name: matrix}))
        assert_own(pred, expected, weighted)
        assert torch.equal(pred.embedding, model.first(matrix, weighted.x).relu())
    assert_own(gu.from_model(model, Data(**known), args=(weighted.x, matrix)), expected, weighted)
    assert_own(gu.from_model(model, Data(**known, adj=matrix, edge_index=weighted.edge_index)), expected, weighted)
    with pytest.raises(gu.InputError, match=r"TakesAdjacency\(x=data.x, adj=data.edge_index\) failed.*args="):
        gu.from_model(model, weighted)


def test_pygs_sparse_dense_and_typed_graphs(weighted):
    model, sparse = pyg.GCN(120, 8, 2, 4), T.ToSparseTensor(layout=torch.sparse_csr)(weighted)
    assert_own(gu.from_model(model, sparse), model(sparse.x, sparse.adj_t), weighted)
    typed = Data(weighted.x, EdgeIndex(weighted.edge_index), y=weighted.y)
    assert_own(gu.from_model(model, typed), model(typed.x, typed.edge_index), weighted)
    model, batch = pyg.DenseGCNConv(120, 4), Data(weighted.x, y=weighted.y, adj=to_dense_adj(weighted.edge_index))
    assert_own(gu.from_model(model, batch), model(batch.x, batch.adj), weighted)


def test_models_that_take_less(data):
    expected = {
        (lambda self: self.net(data.x, data.edge_index)): ["model_holds_graph"],
        (lambda self, edge_index: self.net(data.x, edge_index)): [],
        (lambda self, x, edge_index, batch: self.net(x + batch[:, None], edge_index)): ["argument_guessed"],
    }
    for forward, codes in expected.items():
        pred = gu.from_model(model := model_with(forward), data)
        assert_own(pred, model.net(data.x, data.edge_index), data)
        assert codes_of(pred.notes) == codes
    assert pred.reading["model"].endswith("batch=zeros, for one graph)")
    model = nn.Sequential(nn.Linear(120, 6), nn.ReLU(), nn.Linear(6, 4))
    assert_own(gu.from_model(model, data), model(data.x), data)


def test_data_may_be_a_dict_or_any_object(weighted):
    model = pyg.GCN(120, 8, 2, 4)
    held = {"features": weighted.x, "edges": weighted.edge_index, "weights": weighted.edge_weight}
    held |= {"labels": weighted.y, "idx_test": [4, 5, 6]}
    for holder in (held, SimpleNamespace(**held)):
        pred = gu.from_model(model, holder)
        assert_own(pred, model(weighted.x, weighted.edge_index, weighted.edge_weight), weighted)
        assert torch.equal(pred.scored()[1], weighted.y[4:7])


@pytest.mark.parametrize(
    "forward",
    [
        FORWARDS["optional"],
        lambda self, x, edge_index, strength=None: self.net(x, edge_index, strength),
        lambda self, *inputs: self.net(*inputs),
    ],
)
def test_weights_that_training_may_or_may_not_have_used_are_asked_about(forward, data):
    data.edge_attr, model = torch.rand(data.num_edges), model_with(forward)
    with pytest.raises(gu.InputError, match=r"data\.edge_attr.*args=\(data\.x, data\.edge_index\)"):
        gu.from_model(model, data)
    for args in ((data.x, data.edge_index), (data.x, data.edge_index, data.edge_attr)):
        assert_own(gu.from_model(model, data, args=args), model(*args), data)


def test_other_values_for_each_edge_are_warned_of_if_they_could_be_weights(data, warns):
    data.amount = torch.rand(data.num_edges)
    model = pyg.GCN(120, 8, 2, 4)
    with warns("possible_edge_weights"):
        pred = gu.from_model(model, data)
    assert "kwargs={'edge_weight': data.amount}" in pred.notes[0]
    assert_own(pred, model(data.x, data.edge_index), data)


def test_what_forward_looks_for_in_kwargs_is_passed(data):
    data.pos = torch.rand(900, 4)
    model = model_with(lambda self, x, edge_index, **kwargs: self.net(x, edge_index) + kwargs.get("pos", 0))
    assert_own(gu.from_model(model, data), model(data.x, data.edge_index, pos=data.pos), data)


def test_kwargs_add_to_what_is_found_or_overrule_it(weighted):
    model = model_with(lambda self, x, edge_index, edge_weight=None, *, k: k * self.net(x, edge_index, edge_weight))
    with pytest.raises(gu.InputError, match=r"needs k.*args=.*kwargs="):
        gu.from_model(model, weighted)
    pred = gu.from_model(model, weighted, kwargs={"k": 2, "edge_weight": None})
    assert_own(pred, 2 * model.net(weighted.x, weighted.edge_index), weighted)
    assert pred.reading["model"] == "Net(x=data.x, edge_index=data.edge_index, edge_weight=None, k=2)"


def test_weights_are_never_dropped_in_silence(weighted):
    (note,) = gu.from_model(pyg.GraphSAGE(120, 8, 2, 4), weighted).notes
    assert (note.code, "data.edge_weight" in note) == ("input_not_passed", True)
    weighted.edge_weight = weighted.edge_weight.double()
    for model in (pyg.GCN(120, 8, 2, 4), model_with(FORWARDS["kwargs"]), model_with(FORWARDS["other names"])):
        with pytest.raises(gu.InputError, match=r"data\.edge_weight\) failed.*args="):
            gu.from_model(model, weighted)


def test_what_a_model_cannot_take_is_left_out_with_a_note(weighted):
    model = model_with(lambda self, x, edge_index, **kwargs: self.net(x, edge_index, **kwargs))
    model.net = pyg.SAGEConv(120, 4)
    note = gu.from_model(model, weighted).notes[0]
    assert (note.code, "edge_weight" in note) == ("argument_dropped", True)
    weighted.weight = weighted.pop("edge_weight")[:900]  # of nodes
    assert gu.from_model(pyg.GCN(120, 8, 2, 4), weighted).notes == ()


def test_the_edges_in_args_are_the_graph(data):
    fewer = Data(edge_index=data.edge_index[:, :500])
    model = pyg.GCN(120, 8, 2, 4)
    pred = gu.from_model(model, data, args=(data.x, fewer.edge_index))
    assert_own(pred, model(data.x, fewer.edge_index), fewer)
    assert codes_of(pred.notes) == ["several_graphs"]


def test_a_model_that_needs_the_labels_is_warned_of(data, warns):
    model = model_with(lambda self, x, y, edge_index: self.net(x, edge_index))
    with warns("labels_passed"):
        gu.from_model(model, data)
