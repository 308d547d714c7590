"""Models that cannot be called, that use dropout on purpose, or that compute in low precision."""

from contextlib import contextmanager, nullcontext

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch_geometric.nn import APPNP, GAT, GCN, GCNConv

import gnncal_utils as gu
from gnncal_utils.core.notes import codes_of

pytestmark = pytest.mark.filterwarnings("error::gnncal_utils.CalibrationWarning")


def module(**members):
    """A module with these methods and layers."""
    layers = {name: members.pop(name) for name in list(members) if isinstance(members[name], nn.Module)}
    model = type("Task", (nn.Module,), members)()
    for name, layer in layers.items():
        model.add_module(name, layer)
    return model


def unwritten(self, x, edge_index):
    raise NotImplementedError


def explained(self, x, edge_index):
    raise RuntimeError(f"call {type(self).__name__}.encode")


@pytest.mark.parametrize(
    "method",
    [
        {"training_step": lambda self, batch: self.gnn(batch.x, batch.edge_index)},
        {"encode": lambda self, x, edge_index: self.gnn(x, edge_index)},
        {"forward": lambda self, *args, **kwargs: nn.Module.forward(self, *args, **kwargs)},
        {"forward": unwritten},
        {"forward": explained},
    ],
    ids=["training_step", "encode", "as in Lightning", "abstract", "with a message"],
)
def test_a_module_without_forward_is_told_to_pass_the_inner_network(data, method):
    model = module(gnn=GCN(120, 8, 2, 4), loss=nn.CrossEntropyLoss(), **method)
    for attempt in (
        lambda: gu.from_model(model, data),
        lambda: gu.from_model(model, data, args=(data.x, data.edge_index)),
        lambda: gu.from_model(torch.optim.swa_utils.AveragedModel(model), data),
        lambda: gu.from_loader(model, test=[data]),
    ):
        with pytest.raises(gu.InputError, match=r"no forward.*inner network.*'gnn'\)") as error:
            attempt()
        assert "args=" not in str(error.value)


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(120, 4)

    @torch.jit.export
    def encode(self, x):
        return self.layer(x)


def test_scripted_modules_and_containers_without_forward(data):
    for model in (torch.jit.script(Encoder()), nn.ModuleDict({"layer": nn.Linear(120, 4)})):
        with pytest.raises(gu.InputError, match=r"no forward.*'layer'"):
            gu.from_model(model, data)


def test_other_faults_and_other_ways_to_be_called_are_no_missing_forward(data):
    called = module(gnn=GCN(120, 8, 2, 4), __call__=lambda self, x, edge_index: self.gnn(x, edge_index))
    assert torch.equal(gu.from_model(called, data).logits, called(data.x, data.edge_index))

    def forward(self, x, edge_index, pos=None):
        if pos is not None:
            raise NotImplementedError
        return self.gnn(x, edge_index)

    unfinished = module(gnn=called.gnn, step=unwritten, forward=lambda self, x, edge_index: self.step(x, edge_index))
    with pytest.raises(gu.InputError, match=r"failed \(NotImplementedError"):
        gu.from_model(unfinished, data)
    data.pos = torch.rand(900, 2)
    assert codes_of(gu.from_model(module(gnn=called.gnn, forward=forward), data).notes) == ["argument_dropped"]


def ten(one_pass):
    return torch.stack([one_pass() for _ in range(10)]).mean(0)


AVERAGES = {
    "the network": lambda self, x, edge_index: ten(lambda: self.head(self.gnn(x, edge_index))),
    "copies": lambda self, data: ten(lambda: self.head(self.gnn.forward(data.x.clone(), data.edge_index))),
    "the embedding": lambda self, x, edge_index: self.head(ten(lambda: self.gnn(x, edge_index))),
    "the last layer": lambda self, x, edge_index: ten(
        lambda hidden=self.gnn(x, edge_index): self.head(F.dropout(hidden, 0.5, self.training))  # noqa: B008
    ),
}


@pytest.mark.parametrize("embedding", [None, "gnn.convs.1"])
@pytest.mark.parametrize("kind", AVERAGES)
def test_an_average_of_dropout_passes_gets_a_note(data, kind, embedding):
    model = module(gnn=GCN(120, 8, 2, dropout=0.5), head=nn.Linear(8, 4), forward=AVERAGES[kind])
    pred = gu.from_model(model, data, embedding=embedding)
    assert codes_of(pred.notes) == ["dropout_turned_off"]
    assert "10 times" in pred.notes[0]
    torch.testing.assert_close(pred.logits, model.eval().head(model.gnn(data.x, data.edge_index)))


def test_passes_with_dropout_forced_on_are_one_draw(data, warns):
    model = module(
        gnn=GCN(120, 8, 2, 4, dropout=0.5), forward=lambda self, x, edges: ten(lambda: self.gnn.train()(x, edges))
    )
    with warns("random_scores"):
        gu.from_model(model, data)


def test_dropout_that_was_left_on_by_hand_gets_a_note(data):
    model = GCN(120, 8, 2, 4, dropout=0.5).eval()
    model.dropout.train()
    assert codes_of(gu.from_model(model, data).notes) == ["dropout_turned_off"]
    assert model.dropout.training


def recurrent(self, x, edge_index):
    hidden = self.first(x)
    for _ in range(60):  # long enough to reach a fixed point
        hidden = self.drop(self.conv(hidden, edge_index)).softmax(1)
    return self.head(hidden)


def restarting(self, x, edge_index):
    hidden = 0
    for _ in range(5):
        hidden = self.spread(hidden + self.first(x), edge_index)
    return self.head(self.drop(hidden))


def by_relation(self, x, edge_index):
    return self.head(self.drop(sum(self.conv(self.first(x), edge_index[:, start::4]) for start in range(4))))


@pytest.mark.parametrize("forward", [recurrent, restarting, by_relation])
def test_ordinary_models_with_dropout_and_shared_layers_get_no_note(data, forward):
    layers = {"first": nn.Linear(120, 8), "conv": GCNConv(8, 8), "spread": APPNP(1, 0), "head": nn.Linear(8, 4)}
    for model in (module(drop=nn.Dropout(), forward=forward, **layers), GAT(120, 8, 3, 4, dropout=0.5)):
        assert gu.from_model(model, data).notes == gu.from_model(model.eval(), data).notes == ()


def test_smoothing_that_keeps_the_columns_sums_is_no_repeat(data):
    def forward(self, x, edge_index):
        hidden = self.head(x)
        for _ in range(3):
            hidden = self.spread(hidden, edge_index)
        return hidden

    data.edge_index = torch.stack([torch.arange(900), torch.arange(900).roll(1)])  # a ring
    model = module(head=nn.Linear(120, 4), spread=APPNP(1, 0), forward=forward)
    assert codes_of(gu.from_model(model, data).notes) == ["logits_as_embedding"]


@contextmanager
def matmul_precision(setting):
    torch.set_float32_matmul_precision(setting)
    try:
        yield
    finally:
        torch.set_float32_matmul_precision("highest")


@contextmanager
def allowing_tf32():
    torch.backends.cuda.matmul.allow_tf32 = True
    try:
        yield
    finally:
        torch.backends.cuda.matmul.allow_tf32 = False


class Rounding(nn.Module):
    """A cached GCN whose every pass is off by another `error` of its largest logit, as on a GPU in low precision."""

    def __init__(self, error, inside=nullcontext):
        super().__init__()
        self.gnn, self.error, self.inside = GCN(120, 8, 2, 4, cached=True), error, inside
        self.generator = torch.Generator().manual_seed(0)

    def forward(self, x, edge_index):
        with self.inside():
            logits = self.gnn(x, edge_index).float()
        return logits + self.error * logits.abs().max() * torch.rand(logits.shape, generator=self.generator)


def autocast():
    return torch.autocast("cpu", torch.bfloat16)


@pytest.mark.parametrize(
    ("error", "outside", "inside", "dtype"),
    [
        (1e-3, lambda: matmul_precision("high"), nullcontext, torch.float32),
        (1e-3, allowing_tf32, nullcontext, torch.float32),
        (8e-3, autocast, nullcontext, torch.float32),
        (8e-3, nullcontext, autocast, torch.float32),
        (1e-3, nullcontext, nullcontext, torch.float16),
        (8e-3, nullcontext, nullcontext, torch.bfloat16),
    ],
    ids=["TF32", "allow_tf32", "autocast", "autocast in forward", "float16", "bfloat16"],
)
def test_rounding_is_no_difference_in_low_precision_but_another_graph_is(data, warns, error, outside, inside, dtype):
    exact = Rounding(error)
    exact(data.x, data.edge_index)
    with warns("stale_cache"):
        gu.from_model(exact, data)

    data.x = data.x.to(dtype)
    model = Rounding(error, inside).to(dtype)
    with outside():
        model(data.x, data.edge_index)
        assert gu.from_model(model, data).notes == ()
        data.edge_index = data.edge_index[:, ::2]
        with warns("stale_cache"):
            gu.from_model(model, data)
