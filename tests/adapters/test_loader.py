"""`from_loader` on neighbour batches.

PyG's sampler needs the package pyg-lib. So these tests give PyG's own `NodeLoader` a sampler that is written here, and
some tests, which run where pyg-lib is installed, hold that to the real `NeighborLoader`.
"""

import pandas as pd
import pytest
import torch
import torch_geometric.typing
from torch import nn
from torch_geometric.data import Batch, HeteroData
from torch_geometric.loader import NeighborLoader, NodeLoader
from torch_geometric.nn import GraphSAGE, global_mean_pool, to_hetero
from torch_geometric.sampler import BaseSampler, HeteroSamplerOutput, SamplerOutput

import gnncal_utils as gu
from gnncal_utils.core.notes import codes_of

pytestmark = [
    pytest.mark.filterwarnings("error::gnncal_utils.CalibrationWarning"),
    pytest.mark.filterwarnings("ignore:Using 'NeighborSampler' without"),
]
PARTS = ("train", "val", "test")
needs_sampler = pytest.mark.skipif(
    not (torch_geometric.typing.WITH_PYG_LIB or torch_geometric.typing.WITH_TORCH_SPARSE), reason="needs pyg-lib"
)


class EveryNeighbour(BaseSampler):
    """What `num_neighbors=[-1] * hops` samples: the seeds first, then hop by hop, with the edges that led there."""

    def __init__(self, data, hops):
        self.hops = hops
        self.typed = isinstance(data, HeteroData)
        self.edges = data.edge_index_dict if self.typed else {(None, None, None): data.edge_index}

    def sample_from_edges(self, *args):
        raise NotImplementedError

    def sample_from_nodes(self, seeds):
        empty = torch.empty(0, dtype=torch.long)
        hops = {end: [empty] for kind in self.edges for end in kind[::2]} | {seeds.input_type: [seeds.node]}
        taken = {kind: [] for kind in self.edges}
        for _ in range(self.hops):
            reached = {name: [empty] for name in hops}
            for kind, (source, target) in self.edges.items():
                taken[kind].append(torch.isin(target, hops[kind[2]][-1]).nonzero()[:, 0])
                reached[kind[0]].append(source[taken[kind][-1]])
            for name, found in reached.items():
                found = torch.cat(found).unique()
                hops[name].append(found[~torch.isin(found, torch.cat(hops[name]))])
        node = {name: torch.cat(found) for name, found in hops.items()}
        edge = {kind: torch.cat(found) for kind, found in taken.items()}

        def places(kind, side):
            ordered, order = node[kind[2 * side]].sort()
            return order[torch.searchsorted(ordered, self.edges[kind][side, edge[kind]])]

        fields = {
            "node": node,
            "row": {kind: places(kind, 0) for kind in edge},
            "col": {kind: places(kind, 1) for kind in edge},
            "edge": edge,
            "num_sampled_nodes": {name: list(map(len, found)) for name, found in hops.items()},
            "num_sampled_edges": {kind: list(map(len, found)) for kind, found in taken.items()},
        }
        if self.typed:
            return HeteroSamplerOutput(**fields, metadata=(seeds.input_id, None))
        return SamplerOutput(**{key: by.popitem()[1] for key, by in fields.items()}, metadata=(seeds.input_id, None))


class EachSeedApart(EveryNeighbour):
    """What `disjoint=True` samples: each seed has its own copy of its neighbours, and `batch` says whose they are."""

    def sample_from_nodes(self, seeds):
        sample = super().sample_from_nodes
        apart = [sample(seeds[[place]]) for place in range(len(seeds.node))]
        sizes = torch.tensor([len(one.node) for one in apart])
        starts = sizes.cumsum(0) - sizes
        order = torch.ones(int(sizes.sum())).index_fill(0, starts, 0).argsort(stable=True)  # the seeds first
        row, col = (
            order.argsort()[torch.cat([getattr(one, end) + start for one, start in zip(apart, starts, strict=True)])]
            for end in ("row", "col")
        )
        node, edge = (torch.cat([getattr(one, field) for one in apart]) for field in ("node", "edge"))
        batch = torch.repeat_interleave(sizes)[order]
        return SamplerOutput(node[order], row, col, edge, batch, metadata=(seeds.input_id, None))


def by_hand(data, seeds, hops=2, disjoint=False, **options):
    sampler = EachSeedApart if disjoint else EveryNeighbour
    return NodeLoader(data, sampler(data, hops), seeds, **{"batch_size": 128} | options)


def real(data, seeds, hops=2, **options):
    return NeighborLoader(data, [-1] * hops, seeds, **{"batch_size": 128} | options)


samplers = pytest.mark.parametrize("make", [by_hand, pytest.param(real, marks=needs_sampler)])


def loaders(data, make=by_hand, **options):
    if isinstance(data, HeteroData):
        return [make(data, ("paper", data["paper"][f"{part}_mask"]), **options) for part in PARTS]
    return [make(data, data[f"{part}_mask"], **options) for part in PARTS]


def sage(data):
    if not isinstance(data, HeteroData):
        return GraphSAGE(120, 8, 2, 4)
    model = to_hetero(GraphSAGE((-1, -1), 8, 2, 4), data.metadata())
    model(data.x_dict, data.edge_index_dict)
    return model


def assert_same(pred, whole):
    assert torch.allclose(pred.logits, whole.logits, atol=1e-5)
    assert torch.allclose(pred.embedding, whole.embedding, atol=1e-5)
    assert torch.equal(pred.labels, whole.labels)
    assert torch.equal(pred.features, whole.features)
    assert all(torch.equal(pred.mask(part), whole.mask(part)) for part in PARTS)
    assert (pred.adjacency != whole.adjacency).nnz == 0


@pytest.fixture
def data(data):
    """Some nodes are in no part."""
    data.test_mask[::4] = False
    return data


@pytest.fixture(params=["data", "hetero"])
def either(request):
    data = request.getfixturevalue(request.param)
    model = sage(data)
    return data, model, gu.from_model(model, data, node_type="paper" if request.param == "hetero" else None)


@samplers
def test_shuffled_batches_give_what_the_whole_graph_gives(either, make):
    data, model, whole = either
    state = torch.get_rng_state()
    pred = gu.from_loader(model, *loaders(data, make, batch_size=50, shuffle=True, drop_last=True))
    assert_same(pred, whole)
    assert pred.notes == ()
    assert pred.node_ids is None
    assert torch.equal(torch.get_rng_state(), state)


@needs_sampler
def test_the_batches_made_here_have_the_layout_of_real_ones(either):
    ours, theirs = (next(iter(loaders(either[0], make)[1])) for make in (by_hand, real))
    for mine, other in zip(ours.stores, theirs.stores, strict=True):
        assert set(mine) == set(other)
        for key in {"batch_size", "num_sampled_nodes", "num_sampled_edges", "input_id"} & set(mine):
            assert torch.equal(torch.as_tensor(mine[key]), torch.as_tensor(other[key]))
        for key in {"n_id", "e_id"} & set(mine):
            assert sorted(mine[key].tolist()) == sorted(other[key].tolist())
        if "batch_size" in mine:
            assert torch.equal(mine.n_id[: mine.batch_size], other.n_id[: mine.batch_size])


@needs_sampler
def test_the_seed_fixes_the_sampled_neighbours(data):
    model = sage(data)
    loader = NeighborLoader(data, [1, 1], data.test_mask, batch_size=64, num_workers=1, disjoint=True)
    first, again, other = (gu.from_loader(model, test=loader, seed=seed).logits for seed in (0, 0, 1))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


def test_lists_of_batches_give_the_graph_of_their_edges(either):
    data, model, whole = either
    everyone = ("paper", None) if isinstance(data, HeteroData) else None
    batches = [list(loader) for loader in loaders(data, shuffle=True)]
    pred = gu.from_loader(model, *batches, rest=iter(by_hand(data, everyone, batch_size=500)))
    assert_same(pred, whole)
    assert codes_of(pred.notes) == ["sampled_edges_only"]


@pytest.mark.parametrize("listed", [False, True])
def test_without_the_other_nodes_the_rows_keep_their_numbers(data, listed):
    model = sage(data)
    whole = gu.from_model(model, data)
    _, val, test = (list(loader) if listed else loader for loader in loaders(data, shuffle=True))
    pred = gu.from_loader(model, val=val, test=test, rest=False)
    nodes = (data.val_mask | data.test_mask).nonzero()[:, 0].numpy()
    assert pred.node_ids.tolist() == nodes.astype(str).tolist()
    assert torch.allclose(pred.logits, whole.logits[nodes], atol=1e-5)
    assert torch.equal(pred.features, data.x[nodes])
    assert torch.equal(pred.scored()[1], whole.scored()[1])
    assert (pred.adjacency != whole.adjacency[nodes][:, nodes]).nnz == 0
    assert "seed_nodes_only" in codes_of(pred.notes)


@pytest.mark.filterwarnings("error::gnncal_utils.ShiftWarning")
def test_a_consensus_judges_the_seed_nodes_of_a_loader_by_their_own_inputs(data):
    model = sage(data)
    whole = gu.from_model(model, data)
    whole.labels = torch.where(torch.arange(900) % 4 > 0, whole.probs.argmax(1), data.y)  # the model is untrained
    calibrator = gu.make_calibrator("consensus").fit(whole)
    seeds = gu.from_loader(model, test=loaders(data)[2], rest=False)
    expected = calibrator.transform(whole.replace(edge_index=None), rows=data.test_mask)
    assert torch.allclose(calibrator.transform(seeds).probs, expected.probs, atol=1e-3)
    assert not torch.allclose(calibrator.transform(whole, rows=data.test_mask).probs, expected.probs, atol=1e-3)


class Styled(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner


class SeedsOnly(Styled):
    def forward(self, x, edge_index, batch_size):
        return self.inner(x, edge_index)[:batch_size]


class OfBatch(Styled):
    def forward(self, batch):
        return self.inner(batch.x, batch.edge_index), batch.x


class Trimmed(Styled):
    def forward(self, x, edge_index, nodes, edges):
        return self.inner(x, edge_index, num_sampled_nodes_per_hop=nodes, num_sampled_edges_per_hop=edges)


@pytest.mark.parametrize("style", [SeedsOnly, OfBatch, Trimmed])
def test_call_styles(data, style):
    def spelt_out(batch):
        return batch.x, batch.edge_index, batch.num_sampled_nodes, batch.num_sampled_edges

    model = sage(data)
    pred = gu.from_loader(style(model), *loaders(data), args=spelt_out if style is Trimmed else None)
    assert torch.allclose(pred.logits, gu.from_model(model, data).logits, atol=1e-5)


def test_a_graphs_own_n_id_does_not_misplace_the_rows(data):
    model = sage(data)
    whole = gu.from_model(model, data)
    data.n_id = torch.randperm(900)
    assert_same(gu.from_loader(model, *loaders(data)), whole)


def test_a_graphs_names_and_notes_reach_the_predictions(data):
    model = sage(data)
    ids = pd.Index([f"paper {node}" for node in range(900)])
    data.update({"node_ids": ids, "class_names": list("abcd"), "notes": ["A guess."]})
    for pred in (gu.from_model(model, data), gu.from_loader(model, *loaders(data))):
        assert (pred.node_ids.tolist(), pred.class_names, pred.notes) == (ids.tolist(), list("abcd"), ("A guess.",))
    pred = gu.from_loader(model, val=loaders(data)[1], rest=False)
    assert pred.node_ids.tolist() == ids[data.val_mask.numpy()].tolist()
    data.class_names = ["a", "b"]
    assert codes_of(gu.from_model(model, data).notes) == ["names_unused", "other"]


def test_one_loader_of_all_nodes(data, warns):
    model = sage(data)
    loader = by_hand(data, None, batch_size=500)
    whole = gu.from_model(model, data)
    assert_same(pred := gu.from_loader(model, loader), whole)
    assert codes_of(pred.notes) == ["split_from_data"]
    assert_same(gu.from_loader(model, test=loader, split=whole.split), whole)
    with warns("training_nodes_held_out"):
        assert gu.from_loader(model, test=loader).mask().all()


def test_a_seed_that_comes_twice_gets_one_row(data):
    pred = gu.from_loader(sage(data), test=[*by_hand(data, data.test_mask)] * 2, data=data)
    assert len(pred.labels) == data.test_mask.sum()
    assert codes_of(pred.notes) == ["repeated_seeds", "seed_nodes_only"]


def test_warnings_and_refusals(data, warns):
    model = sage(data)
    train, val, test = loaders(data)
    with warns("too_few_hops") as caught:
        gu.from_loader(model, test=by_hand(data, data.test_mask, hops=1), rest=False)
    assert len(caught) == 1
    assert "hop 1, but the model has 2" in str(caught[0].message)
    with warns("one_neighbour_batch"):
        gu.from_model(model, next(iter(val)))
    nameless = next(iter(val))
    del nameless.n_id
    multilabel = data.clone().update({"y": (torch.rand(900, 4) < 0.5).float()})
    for message, options in {
        "at least one loader": {},
        "gave no batch": {"val": val, "test": iter([])},
        "seeds of both val and test": {"val": val, "test": val},
        "different numbers of nodes": {"train": by_hand(data.subgraph(data.train_mask), None), "test": test},
        "needs n_id": {"test": [nameless]},
        "must yield neighbour batches": {"test": [(data.x, data.y)]},
        "use from_links": {"test": [data.clone().update({"edge_label_index": data.edge_index})]},
        "parts of one graph": {"test": [data]},
        "a function of the batch": {"train": train, "args": (data.x, data.edge_index)},
        "multilabel=True": {"test": by_hand(multilabel, data.test_mask)},
    }.items():
        with pytest.raises(gu.InputError, match=message):
            gu.from_loader(model, **options)


@samplers
def test_neighbours_sampled_from_a_batch_of_snapshots(either, make):
    data, model, _ = either
    typed = isinstance(data, HeteroData)
    snapshots = Batch.from_data_list([data.clone().apply(lambda x, step=step: x + step, "x") for step in range(3)])
    whole = gu.from_model(model, snapshots, node_type="paper" if typed else None)
    pred = gu.from_loader(model, *loaders(snapshots, make, batch_size=1000))
    assert_same(pred, whole)
    assert (pred.about, len(pred.labels), pred.notes) == ("nodes", 2700, ())


@samplers
def test_a_snapshot_for_each_loader_is_refused_but_other_edges_and_hidden_labels_are_not(data, make):
    model = sage(data)
    test = make(data, data.test_mask)
    earlier = data.clone().update({"y": data.y.roll(1)})
    with pytest.raises(gu.InputError, match=r"Batch\.from_data_list"):
        gu.from_loader(model, make(earlier, data.train_mask), test=test)
    assert torch.equal(gu.from_loader(model, make(earlier, data.train_mask), test=test, data=data).labels, data.y)
    inductive = data.edge_subgraph(torch.arange(0, data.num_edges, 2)).update({"y": data.y * data.train_mask})
    assert torch.equal(gu.from_loader(model, make(inductive, data.train_mask), test=test).labels, data.y)


def test_snapshots_with_the_same_ids_are_refused(data):
    data.n_id = torch.arange(900)
    with pytest.raises(gu.InputError, match="n_id repeats"):
        gu.from_loader(sage(data), *loaders(Batch.from_data_list([data, data])))


class NeedsBatch(Styled):
    def forward(self, x, edge_index, batch):
        return self.inner(x, edge_index, batch=batch)


class PassesOn(Styled):
    def forward(self, x, edge_index, **kwargs):
        return self.inner(x, edge_index, batch=kwargs.get("batch"))


class PoolsEachSeed(Styled):
    def forward(self, x, edge_index, batch=None):
        return global_mean_pool(self.inner(x, edge_index), batch)


@samplers
def test_a_disjoint_samplers_batch_vector_is_passed_only_where_it_is_needed(data, make, warns):
    loader = make(data, data.val_mask.nonzero()[:40, 0], batch_size=16, disjoint=True)
    normed = GraphSAGE(120, 8, 2, 4, norm="graph_norm")

    def check(model, expected, codes, **options):
        pred = gu.from_loader(model, val=loader, rest=False, **options)
        assert torch.allclose(pred.logits, torch.cat([expected(one)[: one.batch_size] for one in loader]), atol=1e-5)
        assert codes_of(pred.notes) == [*codes, "seed_nodes_only"]

    def plain(model):
        return lambda batch: model(batch.x, batch.edge_index)

    def by_seed(model):
        return lambda batch: model(batch.x, batch.edge_index, batch=batch.batch)

    for model in (normed, PassesOn(normed), GraphSAGE(120, 8, 2, 4, norm="instance_norm")):
        with warns("sampler_batch_withheld"):
            check(model, plain(model), ["sampler_batch_withheld"])
    check(normed, plain(normed), [], kwargs={"batch": None})
    check(normed, by_seed(normed), [], args=lambda batch: (batch.x, batch.edge_index, None, None, batch.batch))
    check(NeedsBatch(normed), by_seed(normed), ["sampler_batch_passed"])
    model = sage(data)
    check(model, plain(model), [])
    check(PoolsEachSeed(model), by_seed(PoolsEachSeed(model)), ["sampler_batch_passed"])
