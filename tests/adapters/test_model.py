"""What `from_model` makes of a model's output and of the data, and what it leaves untouched."""

import re
import warnings
from collections import namedtuple
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch_geometric.data import HeteroData
from torch_geometric.nn import APPNP, GAT, GCN, GCNConv, GraphSAGE, Sequential, SGConv

import gnncal_utils as gu
from gnncal_utils.core.notes import codes_of

pytestmark = pytest.mark.filterwarnings("error::gnncal_utils.CalibrationWarning")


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


@pytest.mark.parametrize("kind", [GCN, GAT, GraphSAGE])
@pytest.mark.slow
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


def test_what_was_read_is_said(data):
    country = ["de", "fr", "it"] * 300
    pred = gu.from_model(GCN(120, 16, 2, 4), data, groups={"country": country}, node_ids=range(1000, 1900))
    assert pred.reading == {
        "model": "GCN(x=data.x, edge_index=data.edge_index)",
        "embedding": "the input of convs.1",
        "parts": "from data.train_mask, data.val_mask, data.test_mask",
        "edges": "from data.edge_index",
        "features": "from data.x",
    }
    assert (pred.name, pred.notes, pred.node_ids[1], list(pred.groups["country"])) == ("GCN", (), "1001", country)
    assert gu.from_model(Handwritten(), data, name="fraud 3").name == "fraud 3"


def test_a_split_under_other_names_or_none(data):
    expected = [data.pop(f"{part}_mask") for part in ("train", "val", "test")]
    data.train_mask_0 = expected[0]
    (note,) = gu.from_model(Handwritten(), data).notes
    assert (note.code, "data.train_mask_0" in note) == ("no_split", True)
    data.idx_train, data.idx_val, data.idx_test = (mask.nonzero()[:, 0] for mask in expected)
    for given in (None, {"train": data.idx_train, "valid": data.idx_val, "test": data.idx_test}):
        split = gu.from_model(Handwritten(), data, split=given).split
        assert all(map(torch.equal, (split.train, split.val, split.test), expected))


def test_what_could_not_be_kept_is_noted(data):
    class OfRelations(Handwritten):
        def forward(self, x, adj):
            return super().forward(x.nan_to_num(), torch.cat(adj, dim=1))

    held = {"x": data.x.index_fill(1, torch.tensor(0), torch.nan), "labels": data.y, "test_mask": data.test_mask}
    pred = gu.from_model(OfRelations(), held, args=(held["x"], data.edge_index.chunk(3, dim=1)))
    assert codes_of(pred.notes) == ["labels_guessed", "graph_not_read", "features_not_kept"]
    assert (pred.edge_index, pred.features) == (None, None)


def test_labels_may_be_absent_partial_or_one_hot(data):
    model, labels = Handwritten(), data.pop("y")
    pred = gu.from_model(model, data)
    assert (pred.labels == -1).all()
    assert pred.embedding.shape == (900, 8)
    assert codes_of(pred.notes) == ["no_labels"]
    known = data.train_mask
    for given in (torch.where(known, labels, torch.nan), F.one_hot(labels) * known[:, None]):
        data.y = given
        assert torch.equal(gu.from_model(model, data).labels, torch.where(known, labels, -1))
    assert codes_of(gu.from_model(model, data).notes) == ["one_hot_labels"]
    data.y = torch.ones(900, 4)
    with pytest.raises(gu.InputError, match="each node must have one class"):
        gu.from_model(model, data)


@pytest.mark.parametrize("outputs", [1, 2])
def test_labels_of_minus_and_plus_one_are_refused(data, outputs):
    data.y = torch.where(data.y > 1, 1.0, -1.0)
    with pytest.raises(gu.InputError, match="labels are -1 and 1"):
        gu.from_model(Handwritten(outputs), data)


def test_an_encoder_is_warned_of_and_a_missing_class_is_noted(data, warns):
    with warns("more_columns_than_classes"):
        (note,) = gu.from_model(Handwritten(16), data).notes
    assert re.search("16 columns.*0 to 3", note)
    assert gu.from_model(Handwritten(6), data, class_names=list("abcdef")).notes == ()
    rare = Handwritten(5, lambda logits: logits - 5 * torch.eye(5)[4])
    assert codes_of(gu.from_model(rare, data).notes) == ["class_without_nodes"]


@pytest.mark.parametrize("low", [-torch.inf, torch.finfo(torch.float32).min, -1e9])
def test_masked_logits_are_kept_and_make_a_usable_embedding(data, low):
    ruled_out = F.one_hot((data.y + 1) % 4).bool() & (torch.arange(900) % 2 == 0)[:, None]

    class Masked(GCNConv):
        def forward(self, x, edge_index):
            return super().forward(x, edge_index).masked_fill(ruled_out, low)

    pred = gu.from_model(Masked(120, 4), data)
    assert (pred.logits[ruled_out] == low).all()
    assert (pred.probs[ruled_out] == 0).all()
    assert torch.equal(pred.embedding[~ruled_out], pred.logits[~ruled_out])
    assert (pred.embedding[ruled_out] == pred.logits[~ruled_out].min()).all()


Result = namedtuple("Result", ["hidden", "logits"])


@pytest.mark.parametrize(
    "pack",
    [
        lambda z: (z, z.repeat(1, 2)),
        lambda z: [z.repeat(1, 2), z],
        lambda z: (z.sum(), z, None, (z, z)),
        lambda z: {"emb": -z, "logits": z},
        lambda z: Result(-z, z),
        lambda z: SimpleNamespace(hidden=-z, logits=z),
        lambda z: (z.log_softmax(1), z),
        lambda z: (z, z.softmax(1)),
    ],
)
def test_the_scores_are_found_among_several_results(data, pack):
    model = Handwritten()
    expected = gu.from_model(model, data).logits
    model.finish = pack
    pred = gu.from_model(model, data)
    assert torch.equal(pred.logits, expected)
    assert codes_of(pred.notes) == ["scores_chosen"]


def test_two_results_that_could_be_the_scores_need_output(data):
    model = Handwritten(finish=lambda z: (z, -z))
    with pytest.raises(gu.InputError, match=r"0 of shape \(900, 4\).*output="):
        gu.from_model(model, data)
    assert torch.equal(gu.from_model(model, data, output=0).logits, -gu.from_model(model, data, output=-1).logits)


@pytest.mark.parametrize(
    ("finish", "message"), [(lambda z: z.mean(0, True), "each of the 900 nodes"), (lambda z: z.argmax(1), "scores")]
)
def test_other_output_is_refused(data, finish, message):
    with pytest.raises(gu.InputError, match=message):
        gu.from_model(Handwritten(finish=finish), data)


@pytest.mark.parametrize(
    "make",
    [
        Handwritten,
        lambda: SGConv(120, 4, cached=True),
        lambda: Sequential("x, e", [(nn.Linear(120, 4), "x -> x"), (APPNP(2, 0.1, cached=True), "x, e -> x")]),
    ],
)
def test_a_cache_of_other_edges_is_warned_of_and_not_scored(data, make, warns):
    model, other = make().eval(), data.clone()
    other.edge_index = data.edge_index[:, ::2]
    expected = gu.from_model(model, other).logits
    own, stale = model(data.x, data.edge_index), model(other.x, other.edge_index)
    assert torch.equal(gu.from_model(model, data).logits, own)
    with warns("stale_cache"):
        assert torch.equal(gu.from_model(model, other).logits, expected)
    with warns("stale_cache"):
        gu.from_model(model, data.subgraph(torch.arange(500)))
    assert torch.equal(model(other.x, other.edge_index), stale)


@pytest.mark.slow
def test_torchscript_gets_its_mode_back_and_a_note(data):
    data.edge_weight = torch.rand(data.num_edges)
    model = torch.jit.script(GCN(120, 16, 2, 4, dropout=0.5, cached=True))
    pred = gu.from_model(model, data)
    assert all(module.training for module in model.modules())
    assert model.convs[0]._cached_edge_index is None
    assert (pred.name, codes_of(pred.notes), "TorchScript" in pred.notes[0]) == ("GCN", ["logits_as_embedding"], True)
    assert torch.equal(pred.logits, model.eval()(data.x, data.edge_index, data.edge_weight))
    with pytest.raises(gu.InputError, match="TorchScript"):
        gu.from_model(model, data, embedding="convs.0")


def test_dropout_that_stays_on_is_warned_of(data, warns):
    with warnings.catch_warnings(action="ignore"):
        traced = torch.jit.trace(nn.Sequential(nn.Dropout(), nn.Linear(120, 4)), data.x, check_trace=False)
    for model in (Handwritten(finish=F.dropout), traced):
        state = torch.get_rng_state()
        with warns("random_scores"):
            gu.from_model(model, data)
        assert torch.equal(torch.get_rng_state(), state)


def test_a_model_that_writes_to_its_input_leaves_the_data_as_it_was(data):
    class Writes(Handwritten):
        def forward(self, data):
            data.x = super().forward(data.x.mul_(2), data.edge_index)
            return data.x

    before = data.x.clone()
    assert torch.equal(gu.from_model(Writes(), data).features, before)
    assert torch.equal(data.x, before)


def test_one_node_type_of_a_heterogeneous_graph(data):
    class ByType(Handwritten):
        def forward(self, x_dict, edge_index_dict):
            return {"paper": super().forward(x_dict["paper"], edge_index_dict["paper", "to", "paper"])}

    graph, model = HeteroData(paper={"x": data.x, "y": data.y, "test_mask": data.test_mask}), ByType().eval()
    graph["paper", "paper"].edge_index = data.edge_index
    with pytest.raises(gu.InputError, match="HeteroData"):
        gu.from_model(model, graph)
    args = (graph.x_dict, graph.edge_index_dict)
    assert torch.equal(gu.from_model(model, graph["paper"], args=args, output="paper").logits, model(*args)["paper"])
